/* Cuts a reduction into units of work: one span of each line in a tile of neighbouring lines. */
#include "ops/reduce/reduce.h"

#include "ops/reduce/columns.h"
#include "ops/reduce/crew.h"
#include "ops/reduce/slabs.h"
#include "tensor/write.h"

#include <inttypes.h>

#define FEWEST_COLUMNS 8
#define MAX_COLUMNS 1024

/* Lines that are read with a stride are read again for each row, so a tile of them must stay in cache. */
#define STRIDED_TILE_BYTES 16384

/* Where results go, with a stride for each dimension that is kept. */
typedef struct {
  char *data;
  SpDtype dtype;
  const int64_t *strides;
} Target;

/* A dimension that is kept. Strides are in bytes. */
typedef struct {
  int64_t size, stride, target_stride;
} Axis;

typedef struct {
  SpIsa isa;
  SpReducer reducer;
  const char *data;
  Target target;
  SpRoute line;
  int outer_rank;
  Axis outer[SP_MAX_RANK];
  Axis across; /* the one that tiles lie along */
  bool by_columns;
  int64_t width, tiles_across, tiles, span, spans;
  SpCell *partials; /* of every unit, if lines have several spans */
} Job;

typedef struct {
  SpColumns columns;
  char *target;
} Tile;

static bool is_exact(const SpReducer *reducer) {
  return sp_fold_has_keys(reducer->fold) ? !sp_fold_has_position(reducer->fold)
                                         : !sp_is_float(reducer->working);
}

static void keep_axis(Job *job, Axis axis) {
  if (axis.size == 1) return;
  if (job->outer_rank > 0) {
    Axis last = job->outer[job->outer_rank - 1];
    if (last.stride == axis.size * axis.stride && last.target_stride == axis.size * axis.target_stride) {
      axis.size *= last.size;
      job->outer_rank--;
    }
  }
  job->outer[job->outer_rank++] = axis;
}

static void split_dimensions(Job *job, const SpTensor *tensor, SpDimensions reduced) {
  const int64_t *target_stride = job->target.strides;
  int size = tensor->count > 0 ? sp_dtype_size(tensor->dtype) : 0;
  sp_route_start(&job->line);
  job->outer_rank = 0;
  for (int d = 0; d < tensor->rank; d++) {
    if (reduced >> d & 1)
      sp_route_add(&job->line, tensor->shape[d], tensor->strides[d] * size);
    else
      keep_axis(job, (Axis){tensor->shape[d], tensor->strides[d] * size,
                            *target_stride++ * sp_dtype_size(job->target.dtype)});
  }
  if (is_exact(&job->reducer)) sp_route_sort(&job->line);
}

static bool suits_tiles_better(Axis a, Axis b) {
  if (a.size < FEWEST_COLUMNS || b.size < FEWEST_COLUMNS) return a.size >= b.size;
  return b.stride == 0 || (a.stride != 0 && a.stride <= b.stride);
}

static void choose_across(Job *job) {
  job->across = (Axis){1, 0, 0};
  if (job->outer_rank == 0) return;
  int best = 0;
  for (int d = 1; d < job->outer_rank; d++)
    if (suits_tiles_better(job->outer[d], job->outer[best])) best = d;
  job->across = job->outer[best];
  job->outer_rank--;
  for (int d = best; d < job->outer_rank; d++) job->outer[d] = job->outer[d + 1];
}

static bool suits_columns(const Job *job) {
  const SpRoute *line = &job->line;
  Axis across = job->across;
  if (line->count == 0 || across.size == 1) return false;
  if (across.size < FEWEST_COLUMNS)
    return sp_columns_interleave(&(SpColumns){&job->reducer, line, job->data, across.stride, across.size});
  return line->count < SP_SHORT_LINE || across.stride < line->strides[line->rank - 1] ||
         line->strides[line->rank - 1] == 0;
}

static void choose_tiles(Job *job, int64_t tasks) {
  int64_t outer = 1, size = job->across.size, most;
  for (int d = 0; d < job->outer_rank; d++) outer *= job->outer[d].size;
  job->span = sp_span_length(job->line.count);
  job->spans = sp_span_count(job->line.count);
  job->by_columns = suits_columns(job);
  if (job->by_columns) {
    most = sp_min(STRIDED_TILE_BYTES / sp_max(job->across.stride, 1), MAX_COLUMNS);
    most = sp_max(sp_min(most, size / sp_ceil_div(tasks, outer * job->spans)), 64);
  } else {
    most = sp_max(sp_min(job->span / sp_max(job->line.count, 1), MAX_COLUMNS), 1);
  }
  job->width = sp_min(size, most);
  job->tiles_across = sp_ceil_div(size, job->width);
  job->tiles = outer * job->tiles_across;
}

static Tile tile_at(const Job *job, int64_t index) {
  int64_t first = index % job->tiles_across * job->width;
  Tile tile = {{&job->reducer, &job->line, job->data + first * job->across.stride, job->across.stride,
                sp_min(job->width, job->across.size - first)},
               job->target.data + first * job->across.target_stride};
  index /= job->tiles_across;
  for (int d = job->outer_rank - 1; d >= 0; index /= job->outer[d--].size) {
    tile.columns.base += index % job->outer[d].size * job->outer[d].stride;
    tile.target += index % job->outer[d].size * job->outer[d].target_stride;
  }
  return tile;
}

static void store(const Job *job, const Tile *tile, SpPartials totals) {
  SpDtype dtype = job->target.dtype,
          finished = sp_finish_partials(&job->reducer, totals, tile->columns.width, job->line.count);
  SpLoop narrow = sp_convert_loop(job->isa, finished, dtype);
  SpPatch patch = {
      .rows = 1, .length = tile->columns.width, .stride = job->across.target_stride >> sp_size_index(dtype)};
  if (patch.stride == 1 || patch.length == 1) {
    narrow(tile->target, totals.value, NULL, NULL, patch.length);
  } else {
    narrow(totals.extra, totals.value, NULL, NULL, patch.length);
    SP_KERNELS(job->isa, sp_move_kernels)->scatter[sp_size_index(dtype)](tile->target, totals.extra, &patch);
  }
}

static SpPartials partials_in(const Job *job, SpCell *cells, int64_t unit) {
  return (SpPartials){cells + 2 * unit * job->width, cells + (2 * unit + 1) * job->width};
}

static int64_t span_length(const Job *job, int64_t span) {
  return sp_min(job->span, job->line.count - span * job->span);
}

static void reduce_unit(void *context, int64_t unit, SpCell *scratch) {
  const Job *job = context;
  Tile tile = tile_at(job, unit / job->spans);
  int64_t first = unit % job->spans * job->span, count = span_length(job, unit % job->spans);
  SpPartials results = job->partials ? partials_in(job, job->partials, unit) : partials_in(job, scratch, 0);
  scratch += 2 * job->width;
  if (job->by_columns)
    sp_reduce_columns(&tile.columns, first, count, scratch, results);
  else
    for (int64_t j = 0; j < tile.columns.width; j++)
      sp_reduce_span(&job->reducer, &job->line, tile.columns.base + j * tile.columns.stride, first, count,
                     scratch, sp_partials_at(results, j));
  if (!job->partials) store(job, &tile, results);
}

static void merge_spans(void *context, int64_t index) {
  const Job *job = context;
  Tile tile = tile_at(job, index);
  SpPartials totals = partials_in(job, job->partials, index * job->spans);
  for (int64_t span = 1; span < job->spans; span++)
    sp_merge_partials(&job->reducer, totals, partials_in(job, job->partials, index * job->spans + span),
                      tile.columns.width, span * job->span, span_length(job, span));
  store(job, &tile, totals);
}

/* There must be at least one result. */
static bool run(SpRuntime *rt, SpReduction op, const SpTensor *tensor, SpDimensions reduced, Target target) {
  Job job; /* not zeroed, which would be much of a small reduction's time */
  job.isa = rt->isa;
  job.reducer = sp_reducer(rt->isa, op, tensor->dtype);
  job.data = sp_data(tensor);
  job.target = target;
  split_dimensions(&job, tensor, reduced);
  choose_across(&job);
  int64_t cost = tensor->count * sp_max(sp_dtype_size(tensor->dtype), 4);
  choose_tiles(&job, sp_min(sp_task_count(rt, cost), 2 * (int64_t)rt->threads));

  SpColumns widest = {&job.reducer, &job.line, job.data, job.across.stride, job.width};
  int64_t cells = job.by_columns ? sp_columns_cells(&widest) : sp_buffer_cells(job.line.count);
  SpCrew crew = {.units = job.tiles * job.spans, .cost = cost, .cells = 2 * job.width + cells};
  int64_t partial_cells = 2 * job.width * crew.units;
  job.partials = job.spans > 1 ? sp_alloc(rt, partial_cells, sizeof(SpCell)) : NULL;
  if (job.spans > 1 && !job.partials) return false;
  bool done = job.across.size == 1 && sp_suits_slabs(&job.reducer, &job.line)
                  ? sp_reduce_slabs(rt, &job.reducer, &job.line, job.data, job.partials)
                  : sp_share_work(rt, crew, reduce_unit, &job);
  if (done && job.partials)
    sp_parallel(rt, job.tiles, partial_cells * (int64_t)sizeof(SpCell), merge_spans, &job);
  sp_free(rt, job.partials);
  return done;
}

static bool check_reducible(SpRuntime *rt, SpReduction op, const SpTensor *tensor, SpDimensions reduced) {
  if (!sp_check_computes(rt, tensor->dtype) || !sp_check_repeats(rt, tensor)) return false;
  if (tensor->count > 0 || (op != SP_MIN && op != SP_MAX && op != SP_ARGMIN && op != SP_ARGMAX)) return true;
  for (int d = 0; d < tensor->rank; d++)
    if (reduced >> d & 1 && tensor->shape[d] == 0)
      return sp_fail(rt, "expected at least one value, but dimension %d of %s is empty", d + 1,
                     sp_shape_of(tensor).text);
  return true;
}

static SpDtype result_type(SpReduction op, SpDtype dtype) {
  if (op == SP_ANY || op == SP_ALL) return SP_BOOL;
  if (op == SP_MIN || op == SP_MAX) return dtype;
  if (sp_is_statistic(op) && !sp_is_float(dtype)) return SP_F32;
  return op == SP_ARGMIN || op == SP_ARGMAX || !sp_is_float(dtype) ? SP_I64 : dtype;
}

static void kept_shape(const SpTensor *tensor, SpDimensions reduced, SpShape *shape) {
  shape->rank = 0;
  for (int d = 0; d < tensor->rank; d++)
    if (!(reduced >> d & 1)) shape->sizes[shape->rank++] = tensor->shape[d];
}

static bool run_into(SpRuntime *rt, SpReduction op, const SpTensor *tensor, SpDimensions reduced,
                     const SpTensor *out) {
  return out->count == 0 || run(rt, op, tensor, reduced, (Target){sp_data(out), out->dtype, out->strides});
}

SpTensor *sp_reduce(SpRuntime *rt, SpReduction op, const SpTensor *tensor, SpDimensions reduced) {
  if (!check_reducible(rt, op, tensor, reduced)) return NULL;
  SpShape shape;
  kept_shape(tensor, reduced, &shape);
  SpTensor *out =
      sp_tensor_new_on(rt, tensor->storage->device, result_type(op, tensor->dtype), shape.rank, shape.sizes);
  if (!out || run_into(rt, op, tensor, reduced, out)) return out;
  sp_tensor_release(rt, out);
  return NULL;
}

bool sp_reduce_whole(SpRuntime *rt, SpReduction op, const SpTensor *tensor, SpScalar *result) {
  SpKind kind = sp_kind(result_type(op, tensor->dtype));
  SpCell cell = {0};
  Target target = {(char *)&cell, kind == SP_FLOATING ? SP_F64 : SP_I64, tensor->strides};
  if (!check_reducible(rt, op, tensor, UINT64_MAX) || !run(rt, op, tensor, UINT64_MAX, target)) return false;
  *result = kind == SP_FLOATING  ? sp_real(cell.real)
            : kind == SP_INTEGER ? sp_integer(cell.integer)
                                 : sp_boolean(cell.integer != 0);
  return true;
}

/* The type holds every integer from 1 to this. */
static int64_t last_position(SpDtype dtype) {
  switch (dtype) {
  case SP_F64: return (int64_t)1 << 53;
  case SP_F32: return 1 << 24;
  case SP_F16: return 1 << 11;
  case SP_BF16: return 1 << 8;
  case SP_BOOL: return 0;
  default: return sp_dtypes[dtype].most;
  }
}

bool sp_argmax_into(SpRuntime *rt, SpTensor *out, SpTensor *tensor, int d) {
  SpDimensions reduced = (SpDimensions)1 << d;
  SpShape shape;
  kept_shape(tensor, reduced, &shape);
  if (!check_reducible(rt, SP_ARGMAX, tensor, reduced) || !sp_check_computes(rt, out->dtype)) return false;
  if (!sp_check_shape(rt, out, shape.rank, shape.sizes)) return sp_context(rt, "destination");
  if (tensor->shape[d] > last_position(out->dtype))
    return sp_fail(rt, "destination: %s cannot hold every index up to %" PRId64, sp_dtype_name(out->dtype),
                   tensor->shape[d]);
  SpTensor *input = sp_will_overwrite(rt, out) ? sp_apart_from(rt, tensor, out) : NULL;
  bool done = input && run_into(rt, SP_ARGMAX, input, reduced, out);
  sp_tensor_release(rt, input);
  return done;
}
