/* Inputs whose rows are dense and evenly spaced are all copied in one parallel loop, however many and small
 * they are. Any other has a strided copy of its own: to its band, or to scratch memory if it must be
 * converted, from where the loop takes it. */
#include "ops/join/bands.h"
#include "base/thresholds.h"
#include "kernel/convert.h"
#include "tensor/copy/copy.h"
#include "tensor/copy/rows.h"

typedef struct {
  int64_t column, length; /* in the result's rows */
  int64_t before;         /* how many columns the loop copies for earlier bands */
  int64_t pitch;          /* bytes from row to row where the loop reads */
  int64_t staged_at;      /* in the scratch memory, or -1 */
  SpLoop convert;         /* NULL if the input has the result's type */
  SpCopyPlan *copy;       /* NULL if the loop reads the input itself; shared by like neighbours */
} Band;

typedef struct {
  int64_t rows, columns, loop_columns;
  int64_t tile_rows;    /* all the bands are written for so many rows before any goes on to the next */
  int64_t staged_bytes; /* the copies' own scratch memory follows */
  bool interleaves;     /* whether a row is one short piece from each of a few dense inputs */
  int64_t count;
  Band *bands;
} JoinPlan;

static bool is_in_loop(const Band *band) { return band->length > 0 && (!band->copy || band->convert); }

static bool has_even_rows(const SpTensor *input, int d, int64_t *stride) {
  uint64_t outer = ((uint64_t)1 << d) - 1;
  SpIterator it;
  sp_iterate_tensor(&it, input, ~outer);
  if (!sp_iterator_is_dense(&it, 0)) return false;
  sp_iterate_tensor(&it, input, outer);
  *stride = sp_iterator_stride(&it, 0, 0);
  return it.rank == 1;
}

static bool same_layout(const SpTensor *a, const SpTensor *b) {
  return a->dtype == b->dtype && sp_same_shape(a, b) &&
         memcmp(a->strides, b->strides, sizeof *a->strides * (size_t)a->rank) == 0;
}

/* To dense rows that are `row_stride` apart. */
static SpCopyPlan *plan_own_copy(SpRuntime *rt, const SpTensor *input, int d, int64_t row_stride) {
  SpCopyPlan *copy = sp_alloc(rt, 1, sizeof *copy);
  if (!copy) return NULL;
  int64_t strides[SP_MAX_RANK], stride = 1;
  for (int e = input->rank - 1; e >= 0; e--) {
    strides[e] = e == d - 1 ? row_stride : stride;
    stride = strides[e] * input->shape[e];
  }
  sp_plan_copy(rt, copy, input->rank, input->shape, sp_dtype_size(input->dtype), strides, input->strides);
  return copy;
}

static bool plan_band(SpRuntime *rt, SpCall *call, int64_t i) {
  JoinPlan *plan = call->plan;
  Band *band = &plan->bands[i];
  const SpTensor *input = call->inputs[i];
  SpDtype dtype = call->results[0]->dtype;
  int d = *(const int *)call->attributes, size = sp_dtype_size(input->dtype);
  band->pitch = band->length * size;
  if (input->dtype != dtype) band->convert = sp_convert_loop(rt->isa, input->dtype, dtype);
  if (input->contiguous) return true;
  int64_t stride = 0;
  if (!band->convert && has_even_rows(input, d, &stride)) {
    band->pitch = stride * size;
    return true;
  }
  band->copy = i > 0 && same_layout(input, call->inputs[i - 1])
                   ? band[-1].copy
                   : plan_own_copy(rt, input, d, band->convert ? band->length : plan->columns);
  if (!band->copy) return false;
  call->scratch_bytes = sp_max(call->scratch_bytes, band->copy->scratch_bytes);
  if (band->convert) {
    band->staged_at = plan->staged_bytes;
    plan->staged_bytes += sp_ceil_div(sp_byte_count(input), SP_CACHE_LINE) * SP_CACHE_LINE;
  }
  return true;
}

static bool can_interleave(const JoinPlan *plan, int64_t size, const SpTransposeKernels *kernels) {
  int64_t width = plan->bands[0].length * size;
  bool can = plan->count >= 2 && plan->count <= SP_MAX_INTERLEAVED &&
             (plan->count != 3 || kernels->interleaves_three) &&
             (width == 1 || width == 2 || width == 4 || width == 8);
  for (const Band *band = plan->bands; can && band < plan->bands + plan->count; band++)
    can = !band->copy && !band->convert && band->length * size == width && band->pitch == width;
  return can;
}

bool sp_plan_bands(SpRuntime *rt, SpCall *call) {
  const SpTensor *out = call->results[0];
  JoinPlan *plan = sp_new_plan(rt, call, sizeof *plan);
  if (!plan || !(plan->bands = sp_alloc(rt, call->input_count, sizeof(Band)))) return false;
  plan->rows = 1;
  for (int d = 0; d < *(const int *)call->attributes; d++) plan->rows *= out->shape[d];
  plan->columns = out->count / plan->rows;
  for (int64_t i = 0, column = 0; i < call->input_count; column += plan->bands[i++].length) {
    Band *band = &plan->bands[plan->count++];
    *band = (Band){.column = column,
                   .length = call->inputs[i]->count / plan->rows,
                   .before = plan->loop_columns,
                   .staged_at = -1};
    if (!plan_band(rt, call, i)) return false;
    if (is_in_loop(band)) plan->loop_columns += band->length;
  }
  int64_t size = sp_dtype_size(out->dtype);
  bool narrow = plan->columns * size < plan->count * 4 * SP_CACHE_LINE;
  plan->tile_rows =
      sp_min(sp_max(SP_BAND_TILE_BYTES / (plan->columns * size), narrow ? SP_BAND_TILE_ROWS : 1), plan->rows);
  plan->interleaves = can_interleave(plan, size, SP_KERNELS(rt->isa, sp_transpose_kernels));
  call->scratch_bytes += plan->staged_bytes;
  return true;
}

void sp_release_bands(SpRuntime *rt, void *memory) {
  JoinPlan *plan = memory;
  for (int64_t i = 0; i < plan->count; i++) {
    SpCopyPlan *copy = plan->bands[i].copy;
    if (!copy || (i + 1 < plan->count && copy == plan->bands[i + 1].copy)) continue;
    sp_release_copy(rt, copy);
    sp_free(rt, copy);
  }
  sp_free(rt, plan->bands);
}

typedef struct {
  const SpCall *call;
  const JoinPlan *plan;
  const SpTransposeKernels *transpose;
  SpCopyEnds ends; /* without a source */
  int64_t size;    /* of the result's elements */
} Joining;

static void convert_rows(const Joining *j, const Band *band, SpRow row, char *to, const char *from) {
  int64_t length = row.width / j->size;
  if (row.count == 1 || length >= SP_NARROW_BAND) {
    for (int64_t i = 0; i < row.count; i++)
      band->convert(to + i * row.to_step, from + i * row.from_step, NULL, NULL, length);
    return;
  }
  int64_t buffer[SP_BAND_BUFFER_COUNT];
  for (int64_t done = 0, rows = 0; done < row.count; done += rows) {
    rows = sp_min(row.count - done, SP_BAND_BUFFER_COUNT / length);
    band->convert(buffer, from + done * row.from_step, NULL, NULL, rows * length);
    j->ends.kernels->move(&(SpRow){rows, row.width, row.to_step, row.width, NULL}, to + done * row.to_step,
                          (const char *)buffer);
  }
}

/* The last band that starts at or before this column of the loop. */
static int64_t band_at(const JoinPlan *plan, int64_t column) {
  int64_t low = 0, high = plan->count - 1;
  while (low < high) {
    int64_t middle = (low + high + 1) / 2;
    if (plan->bands[middle].before <= column)
      low = middle;
    else
      high = middle - 1;
  }
  return low;
}

/* Copies the loop's columns `first` to `end` of some rows. If there are several, they are whole. */
static void copy_block(const Joining *j, int64_t row, int64_t rows, int64_t first, int64_t end) {
  const JoinPlan *plan = j->plan;
  SpCopyEnds ends = j->ends;
  for (int64_t i = band_at(plan, first); i < plan->count && plan->bands[i].before < end; i++) {
    const Band *band = &plan->bands[i];
    if (!is_in_loop(band)) continue;
    const SpTensor *input = j->call->inputs[i];
    int64_t skipped = sp_max(first - band->before, 0);
    int64_t length = sp_min(end - band->before, band->length) - skipped;
    int64_t to = (row * plan->columns + band->column + skipped) * j->size;
    int64_t from = row * band->pitch + skipped * sp_dtype_size(input->dtype);
    SpRow part = {rows, length * j->size, plan->columns * j->size, band->pitch, NULL};
    ends.from = band->staged_at < 0 ? sp_data(input) : j->call->scratch + band->staged_at;
    if (band->convert)
      convert_rows(j, band, part, ends.to + to, ends.from + from);
    else
      sp_copy_row(&ends, &part, to, from);
  }
}

/* The inputs serve as the rows of one matrix, however far apart they lie. */
static void interleave_rows(const Joining *j, int64_t row, int64_t rows) {
  const char *first = sp_data(j->call->inputs[0]);
  int64_t width = j->plan->bands[0].pitch, origin = 0, offsets[SP_MAX_INTERLEAVED];
  for (int64_t i = 0; i < j->plan->count; i++)
    offsets[i] = (intptr_t)((uintptr_t)sp_data(j->call->inputs[i]) - (uintptr_t)first);
  SpPass pass = {.width = width,
                 .layers = 1,
                 .from_run = rows,
                 .to_run = j->plan->count,
                 .from_layers = &origin,
                 .to_layers = &origin,
                 .from_rows = offsets};
  j->transpose->interleave(&pass, j->ends.to + row * j->plan->count * width, first + row * width,
                           (SpPrefetch){0});
}

/* The loop counts its elements in row-major order, so a range may start and end within a row. */
static void copy_range(void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const Joining *j = context;
  int64_t columns = j->plan->loop_columns;
  while (first < end) {
    int64_t column = first % columns, length = sp_min(columns - column, end - first);
    int64_t rows = length < columns ? 1 : sp_min((end - first) / columns, j->plan->tile_rows);
    if (j->plan->interleaves && rows * j->plan->bands[0].pitch >= j->transpose->vector_bytes)
      interleave_rows(j, first / columns, rows);
    else
      copy_block(j, first / columns, rows, column, column + length);
    first += rows * length;
  }
  sp_finish_copying(&j->ends);
}

bool sp_run_bands(SpRuntime *rt, const SpCall *call) {
  const JoinPlan *plan = call->plan;
  const SpTensor *out = call->results[0];
  SpCopyEnds ends = {SP_KERNELS(rt->isa, sp_copy_kernels), sp_byte_count(out) >= SP_STREAMING_BYTES,
                     sp_data(out), NULL};
  Joining j = {call, plan, SP_KERNELS(rt->isa, sp_transpose_kernels), ends, sp_dtype_size(out->dtype)};
  for (int64_t i = 0; i < plan->count; i++) {
    const Band *band = &plan->bands[i];
    if (band->copy &&
        !sp_run_copy(rt, band->copy,
                     band->convert ? call->scratch + band->staged_at : ends.to + band->column * j.size,
                     sp_data(call->inputs[i]), call->scratch ? call->scratch + plan->staged_bytes : NULL))
      return false;
  }
  int64_t count = plan->rows * plan->loop_columns;
  SpParallelLoop loop = {.count = count,
                         .cost = 2 * count * j.size,
                         .grain = plan->tile_rows > 1 ? plan->tile_rows * plan->loop_columns : SP_CACHE_LINE};
  return sp_parallel_for(rt, &loop, NULL, copy_range, &j);
}
