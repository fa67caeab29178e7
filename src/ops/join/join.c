/* Every join is the same job: the result is a matrix, and each piece fills a band of its columns. */
#include "ops/join/join.h"
#include "ops/elementwise/eager.h"
#include "tensor/copy/copy.h"

#include <inttypes.h>

#define LARGE_PIECE (16 << 10) /* bytes that repay a job in a batch, which may write past the caches */
#define HUGE_PIECE (8 << 20)   /* bytes that repay a parallel copy of their own */
#define NARROW_BAND 256        /* bytes; bands that share cache lines are best written together */
#define TILE_BYTES (16 << 10)
#define TILE_ROWS 16

/* A dense piece of the result's type. Offsets and widths are in bytes. */
typedef struct {
  const char *from;
  int64_t offset, width;
  int64_t before; /* the widths of the earlier bands */
} Band;

typedef struct {
  char *to;
  int64_t rows, pitch;
  Band *bands;
  int64_t count, width;
  int64_t rows_per_task, width_per_task, width_parts;
} Job;

static inline void copy_rows(char *to, int64_t pitch, const char *from, int64_t width, int64_t rows) {
  for (int64_t i = 0; i < rows; i++) memcpy(to + i * pitch, from + i * width, (size_t)width);
}

static void copy_band(const Job *job, const Band *band, int64_t row, int64_t rows) {
  char *to = job->to + row * job->pitch + band->offset;
  const char *from = band->from + row * band->width;
  switch (band->width) { /* a constant width is a plain move, not a call */
  case 1: copy_rows(to, job->pitch, from, 1, rows); break;
  case 2: copy_rows(to, job->pitch, from, 2, rows); break;
  case 4: copy_rows(to, job->pitch, from, 4, rows); break;
  case 8: copy_rows(to, job->pitch, from, 8, rows); break;
  case 12: copy_rows(to, job->pitch, from, 12, rows); break;
  case 16: copy_rows(to, job->pitch, from, 16, rows); break;
  default: copy_rows(to, job->pitch, from, band->width, rows);
  }
}

static const Band *first_band_from(const Job *job, int64_t width) {
  int64_t low = 0, high = job->count;
  while (low < high) {
    int64_t middle = low + (high - low) / 2;
    if (job->bands[middle].before < width)
      low = middle + 1;
    else
      high = middle;
  }
  return job->bands + low;
}

static void copy_part(void *context, int64_t index) {
  const Job *job = context;
  int64_t from = index % job->width_parts * job->width_per_task;
  const Band *first = first_band_from(job, from), *last = first_band_from(job, from + job->width_per_task);
  int64_t row = index / job->width_parts * job->rows_per_task;
  int64_t end = sp_min(row + job->rows_per_task, job->rows);
  for (int64_t tile = sp_max(TILE_BYTES / job->pitch, TILE_ROWS); row < end; row += tile)
    for (const Band *band = first; band < last; band++) copy_band(job, band, row, sp_min(tile, end - row));
}

static void copy_bands(SpRuntime *rt, Job *job) {
  int64_t cost = job->rows * job->width, tasks = sp_task_count(rt, cost);
  job->rows_per_task = sp_max(sp_ceil_div(job->rows, tasks), TILE_ROWS);
  int64_t row_parts = sp_ceil_div(job->rows, job->rows_per_task);
  job->width_parts = sp_max(tasks / row_parts, 1);
  job->width_per_task = sp_ceil_div(job->width, job->width_parts);
  sp_parallel(rt, row_parts * job->width_parts, cost, copy_part, job);
}

/* The piece's dimensions before d count the rows. `offset` and `pitch` are in elements. */
static bool place(SpBatch *batch, SpTensor *out, SpTensor *piece, int d, int64_t offset, int64_t pitch) {
  SpRuntime *rt = batch->rt;
  SpGeometry band;
  if (!sp_dense_geometry(rt, piece->rank, piece->shape, &band)) return false;
  band.offset = offset;
  for (int e = d - 1; e >= 0; pitch *= piece->shape[e--]) band.strides[e] = pitch;
  SpTensor *to = sp_tensor_view(rt, out, &band);
  bool ok = to != NULL;
  if (ok && to->dtype == piece->dtype && !(to->contiguous && piece->contiguous))
    sp_copy(rt, to, piece);
  else
    ok = ok && sp_batch_add_copy(batch, to, piece, 0);
  sp_tensor_release(rt, to);
  return ok;
}

static bool fill(SpRuntime *rt, SpTensor *out, SpTensor *const *pieces, int64_t count, int d) {
  int64_t size = sp_dtype_size(out->dtype), offset = 0;
  Job job = {.to = sp_data(out), .rows = 1, .bands = sp_alloc(rt, count, sizeof(Band))};
  for (int e = 0; e < d; e++) job.rows *= out->shape[e];
  job.pitch = sp_byte_count(out) / job.rows;
  SpBatch batch = {.rt = rt};
  bool ok = job.bands != NULL;
  for (int64_t i = 0; ok && i < count; i++) {
    SpTensor *piece = pieces[i];
    int64_t width = piece->count / job.rows * size;
    if (width == 0) continue;
    bool large = width >= NARROW_BAND && sp_byte_count(piece) >= (job.rows == 1 ? LARGE_PIECE : HUGE_PIECE);
    if (large || !piece->contiguous || piece->dtype != out->dtype) {
      ok = place(&batch, out, piece, d, offset / size, job.pitch / size);
    } else {
      job.bands[job.count++] = (Band){sp_data(piece), offset, width, job.width};
      job.width += width;
    }
    offset += width;
  }
  ok = ok && sp_batch_run(&batch);
  if (ok && job.count > 0) copy_bands(rt, &job);
  sp_batch_clear(&batch);
  sp_free(rt, job.bands);
  return ok;
}

static bool find_type(SpRuntime *rt, SpTensor *const *pieces, int64_t count, SpDtype *dtype) {
  *dtype = count ? pieces[0]->dtype : SP_F32;
  for (int64_t i = 1; i < count; i++) {
    SpDtype next = pieces[i]->dtype;
    if (next == *dtype) continue;
    if (!sp_check_computes(rt, *dtype) || !sp_check_computes(rt, next))
      return sp_context(rt, "cannot join %s and %s", sp_dtype_name(*dtype), sp_dtype_name(next));
    *dtype = sp_promote(*dtype, next);
  }
  return true;
}

static SpTensor *join(SpRuntime *rt, SpTensor *const *pieces, int64_t count, int d, const SpShape *shape) {
  SpDtype dtype;
  if (!find_type(rt, pieces, count, &dtype)) return NULL;
  SpTensor *out = sp_tensor_new(rt, dtype, shape->rank, shape->sizes);
  if (!out || out->count == 0 || fill(rt, out, pieces, count, d)) return out;
  sp_tensor_release(rt, out);
  return NULL;
}

/* Stops just past the limit, which making the result then reports. */
static int64_t add_sizes(int64_t total, int64_t size) { return sp_min(total + size, SP_MAX_ELEMENTS + 1); }

static bool is_placeholder(const SpTensor *tensor) { return tensor->rank == 1 && tensor->count == 0; }

const SpTensor *sp_cat_model(SpTensor *const *pieces, int64_t count) {
  int64_t i = 0;
  while (i < count - 1 && is_placeholder(pieces[i])) i++;
  return pieces[i];
}

static bool agrees_apart_from(const SpTensor *piece, const SpTensor *model, int d) {
  bool agrees = piece->rank == model->rank;
  for (int e = 0; agrees && e < model->rank; e++) agrees = e == d || piece->shape[e] == model->shape[e];
  return agrees;
}

SpTensor *sp_cat(SpRuntime *rt, SpTensor *const *pieces, int64_t count, int d) {
  const SpTensor *model = sp_cat_model(pieces, count);
  SpShape shape = {.rank = model->rank};
  for (int e = 0; e < model->rank; e++) shape.sizes[e] = e == d ? 0 : model->shape[e];
  for (int64_t i = 0; i < count; i++) {
    if (is_placeholder(pieces[i])) continue;
    if (!agrees_apart_from(pieces[i], model, d)) {
      sp_fail(rt, "tensor %" PRId64 ": expected %s apart from dimension %d, got %s", i + 1,
              sp_shape_of(model).text, d + 1, sp_shape_of(pieces[i]).text);
      return NULL;
    }
    shape.sizes[d] = add_sizes(shape.sizes[d], pieces[i]->shape[d]);
  }
  return join(rt, pieces, count, d, &shape);
}

SpTensor *sp_stack(SpRuntime *rt, SpTensor *const *pieces, int64_t count, int d) {
  const SpTensor *model = pieces[0];
  if (!sp_check_rank(rt, model->rank + 1)) return NULL;
  for (int64_t i = 1; i < count; i++) {
    if (sp_check_shape(rt, pieces[i], model->rank, model->shape)) continue;
    sp_context(rt, "tensor %" PRId64, i + 1);
    return NULL;
  }
  SpShape shape = {.rank = model->rank + 1};
  for (int e = 0; e < shape.rank; e++) shape.sizes[e] = e == d ? count : model->shape[e - (e > d)];
  return join(rt, pieces, count, d, &shape);
}

SpTensor *sp_join_flat(SpRuntime *rt, SpTensor *const *pieces, int64_t count) {
  SpShape shape = {.rank = 1};
  for (int64_t i = 0; i < count; i++) shape.sizes[0] = add_sizes(shape.sizes[0], pieces[i]->count);
  return join(rt, pieces, count, 0, &shape);
}
