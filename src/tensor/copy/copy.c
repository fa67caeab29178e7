#include "tensor/copy/copy.h"
#include "base/thresholds.h"
#include "tensor/copy/tile.h"
#include "tensor/tracer.h"

#define TINY_BYTES (32 * SP_TINY_COPY_COUNT)

static int64_t byte_count(const SpCopyPlan *plan) { return plan->elements.count * plan->width; }

static bool is_tiny(const SpCopyPlan *plan) {
  return plan->elements.count <= SP_TINY_COPY_COUNT && byte_count(plan) <= TINY_BYTES;
}

/* Tiles are for a source whose order is not the destination's, and for short rows. Long stacks of very short
 * rows go faster by columns, unless each repeats the next element of a dense run, which vectors can do. */
static bool needs_tiles(const SpCopyPlan *plan) {
  const SpIterator *elements = &plan->elements;
  if (elements->rank == 1 || plan->width >= SP_WIDE_ELEMENT_BYTES) return false;
  if (sp_iterator_is_transposed(elements, SP_FROM)) return true;
  bool is_narrow = elements->shape[0] * plan->width < SP_CACHE_LINE;
  if (is_narrow && elements->shape[1] >= 64)
    return sp_iterator_stride(elements, 0, SP_FROM) == 0 &&
           sp_iterator_stride(elements, 1, SP_FROM) == plan->width;
  return is_narrow || elements->shape[0] < 16;
}

void sp_plan_copy(SpRuntime *rt, SpCopyPlan *plan, int rank, const int64_t *shape, int size,
                  const int64_t *to_strides, const int64_t *from_strides) {
  SpIterator *elements = &plan->elements;
  sp_iterator_init(elements, 2);
  for (int d = rank - 1; d >= 0; d--) {
    int64_t to_stride = to_strides ? to_strides[d] : elements->count;
    sp_iterator_add_axis(elements, shape[d], (int64_t[]){to_stride * size, from_strides[d] * size});
  }
  sp_iterator_sort(elements, SP_TO);
  plan->width = sp_widen_elements(elements, size);
  plan->scratch_bytes = 0;
  plan->tiling = NULL;
  if (is_tiny(plan))
    sp_longest_axis_first(elements);
  else if (needs_tiles(plan))
    plan->tiling = sp_plan_tiles(rt, elements, plan->width, &plan->scratch_bytes);
}

void sp_release_copy(SpRuntime *rt, void *plan) {
  SpCopyPlan *copy = plan;
  if (copy->tiling) sp_free_tiles(rt, copy->tiling);
  copy->tiling = NULL;
}

typedef struct {
  const SpCopyPlan *plan;
  const SpCopyEnds *ends;
} RowCopy;

/* Bytes `first` to `end`, which are all in one element. */
static void copy_part(const RowCopy *copy, int64_t first, int64_t end) {
  if (first == end) return;
  const SpIterator *elements = &copy->plan->elements;
  int64_t element = first / copy->plan->width, skipped = first % copy->plan->width;
  sp_copy_row(copy->ends, &(SpRow){.count = 1, .width = end - first},
              sp_iterator_offset_of(elements, element, SP_TO) + skipped,
              sp_iterator_offset_of(elements, element, SP_FROM) + skipped);
}

/* The loop counts bytes, so that threads can share even a single wide element. */
static void copy_bytes(void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const RowCopy *copy = context;
  int64_t width = copy->plan->width;
  int64_t whole_first = sp_min(sp_ceil_div(first, width) * width, end);
  int64_t whole_end = sp_max(end / width * width, whole_first);
  copy_part(copy, first, whole_first);
  sp_copy_elements(copy->ends, &copy->plan->elements, width, whole_first / width, whole_end / width, NULL);
  copy_part(copy, whole_end, end);
  sp_finish_copying(copy->ends);
}

bool sp_run_copy(SpRuntime *rt, const SpCopyPlan *plan, char *to, const char *from, char *scratch) {
  int64_t bytes = byte_count(plan);
  SpCopyEnds ends = {SP_KERNELS(rt->isa, sp_copy_kernels), bytes >= SP_STREAMED_COPY_BYTES, to, from};
  if (plan->tiling) return sp_copy_tiles(rt, plan->tiling, &ends, scratch);
  if (is_tiny(plan) && !ends.stream) {
    if (!sp_ran_before(rt))
      sp_copy_elements(&ends, &plan->elements, plan->width, 0, plan->elements.count, NULL);
    return true;
  }
  SpParallelLoop loop = {.count = bytes, .cost = 2 * bytes, .grain = SP_CACHE_LINE};
  return sp_parallel_for(rt, &loop, NULL, copy_bytes, &(RowCopy){plan, &ends});
}

static bool plan_and_run(SpRuntime *rt, const SpTensor *to, const SpTensor *from) {
  SpCopyPlan plan;
  sp_plan_copy(rt, &plan, to->rank, to->shape, sp_dtype_size(to->dtype), to->strides, from->strides);
  char *block = plan.scratch_bytes ? sp_alloc(rt, plan.scratch_bytes + SP_CACHE_LINE, 1) : NULL;
  if (plan.scratch_bytes && !block) sp_release_copy(rt, &plan); /* which leaves a plan without tiles */
  bool ok = sp_run_copy(rt, &plan, sp_data(to), sp_data(from),
                        block ? block + -(uintptr_t)block % SP_CACHE_LINE : NULL);
  sp_free(rt, block);
  sp_release_copy(rt, &plan);
  return ok;
}

bool sp_copy(SpRuntime *rt, const SpTensor *to, const SpTensor *from) {
  if (to->count == 0) return true;
  if (rt->tracer) return rt->tracer->copy(rt, to, from);
  if (!to->contiguous || !from->contiguous || sp_byte_count(to) > TINY_BYTES)
    return plan_and_run(rt, to, from);
  memcpy(sp_data(to), sp_data(from), (size_t)sp_byte_count(to));
  return true;
}

bool sp_copy_by_plan(SpRuntime *rt, const SpCopyPlan *plan, const SpTensor *to, const SpTensor *from) {
  return rt->tracer ? rt->tracer->copy(rt, to, from)
                    : sp_run_copy(rt, plan, sp_data(to), sp_data(from), NULL);
}

SpTensor *sp_clone(SpRuntime *rt, const SpTensor *tensor) {
  SpTensor *clone = sp_tensor_new(rt, tensor->dtype, tensor->rank, tensor->shape);
  return sp_keep_if(rt, clone && sp_copy(rt, clone, tensor), clone);
}

SpTensor *sp_contiguous(SpRuntime *rt, SpTensor *tensor) {
  return tensor->contiguous ? sp_tensor_retain(tensor) : sp_clone(rt, tensor);
}
