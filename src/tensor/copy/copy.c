#include "tensor/copy/copy.h"
#include "tensor/copy/tile.h"

/* Up to here, any planning takes longer than the copy. */
#define TINY_COUNT 512

/* An output this large would not stay in cache, so reading its lines before writing them is a waste. */
#define STREAMED_BYTES ((int64_t)8 << 20)

/* An element or row of this many bytes is read and written well in any order. */
#define LONG_RUN 1024

/* A copy that goes straight from source to destination, in the destination's order. */
typedef struct {
  const SpCopyKernels *kernels;
  bool stream;
  const SpBox *box;
  char *to;
  const char *from;
  int64_t count;
  int64_t ranges, parts; /* a task has one range of the elements, and one part of each of them */
} Job;

static void copy_range(void *context, int64_t task) {
  const Job *job = context;
  int64_t range = task / job->parts, part = task % job->parts;
  int64_t share = job->count / job->ranges, spare = job->count % job->ranges;
  int64_t part_bytes = sp_ceil_div(sp_ceil_div(job->box->width, job->parts), SP_CACHE_LINE) * SP_CACHE_LINE;
  int64_t skipped = part * part_bytes;
  SpBox box = *job->box;
  box.width = sp_min(part_bytes, box.width - skipped);
  if (box.width <= 0) return;
  sp_box_walk(&box, job->stream ? job->kernels->stream : job->kernels->move, job->to + skipped,
              job->from + skipped, range * share + sp_min(range, spare), share + (range < spare), NULL);
  if (job->stream) job->kernels->fence();
}

static void copy_straight(SpRuntime *rt, const SpBox *box, bool stream, char *to, const char *from) {
  Job job = {SP_KERNELS(rt->isa, sp_copy_kernels),
             stream && box->width >= SP_STREAMED_WIDTH,
             box,
             to,
             from,
             sp_box_count(box),
             1,
             1};
  int64_t cost = 2 * job.count * box->width, tasks = sp_task_count(rt, cost);
  job.ranges = sp_min(tasks, job.count);
  job.parts = sp_ceil_div(tasks, job.ranges);
  sp_parallel(rt, job.ranges * job.parts, cost, copy_range, &job);
}

/* Not if the destination's order is also a good one in which to read, and its rows are long. */
static bool needs_tiles(const SpBox *box) {
  if (box->rank <= 1 || box->width >= LONG_RUN) return false;
  const SpBoxAxis *inner = &box->axes[0];
  if (inner->size < 16) return true;
  for (int k = 1; k < box->rank; k++)
    if (box->axes[k].step[SP_FROM] != 0 && box->axes[k].step[SP_FROM] < inner->step[SP_FROM]) return true;
  return inner->size * box->width < SP_CACHE_LINE;
}

void sp_copy_strided(SpRuntime *rt, int rank, const int64_t *shape, int size, char *to,
                     const int64_t *to_strides, const char *from, const int64_t *from_strides) {
  SpBox box;
  box.rank = 0;
  box.width = size;
  for (int d = rank - 1; d >= 0; d--) {
    if (shape[d] == 0) return;
    sp_box_add(&box, (SpBoxAxis){.size = shape[d], .step = {to_strides[d] * size, from_strides[d] * size}});
  }
  sp_box_simplify(&box);

  int64_t count = sp_box_count(&box), bytes = count * box.width;
  if (count <= TINY_COUNT && bytes <= 32 * TINY_COUNT) {
    sp_box_longest_first(&box);
    sp_box_walk(&box, SP_KERNELS(rt->isa, sp_copy_kernels)->move, to, from, 0, count, NULL);
    return;
  }
  bool stream = bytes >= STREAMED_BYTES;
  if (!needs_tiles(&box) || !sp_copy_tiles(rt, &box, stream, to, from))
    copy_straight(rt, &box, stream, to, from);
}

void sp_copy(SpRuntime *rt, const SpTensor *to, const SpTensor *from) {
  if (to->count == 0) return;
  sp_copy_strided(rt, to->rank, to->shape, sp_dtype_size(to->dtype), sp_data(to), to->strides, sp_data(from),
                  from->strides);
}

SpTensor *sp_clone(SpRuntime *rt, const SpTensor *tensor) {
  SpTensor *clone = sp_tensor_new(rt, tensor->dtype, tensor->rank, tensor->shape);
  if (clone) sp_copy(rt, clone, tensor);
  return clone;
}

SpTensor *sp_contiguous(SpRuntime *rt, SpTensor *tensor) {
  return tensor->contiguous ? sp_tensor_retain(tensor) : sp_clone(rt, tensor);
}
