#include "ops/join/take.h"
#include "tensor/copy/copy.h"
#include "tensor/view.h"

/* The source is [groups, length] slices of `width` bytes, and the result is [groups, picks]. */
typedef struct {
  char *to;
  const char *from;
  const int64_t *indices; /* NULL to reverse */
  int64_t length, picks, width;
  int64_t slices, slices_per_task;
} Job;

static inline void pick(const Job *job, int64_t group, int64_t first, int64_t end, int64_t width) {
  char *to = job->to + group * job->picks * width;
  const char *from = job->from + group * job->length * width;
  const int64_t *indices = job->indices, last = job->length - 1;
  if (indices)
    for (int64_t i = first; i < end; i++) memcpy(to + i * width, from + indices[i] * width, (size_t)width);
  else
    for (int64_t i = first; i < end; i++) memcpy(to + i * width, from + (last - i) * width, (size_t)width);
}

static void pick_part(void *context, int64_t index) {
  const Job *job = context;
  int64_t slice = index * job->slices_per_task, left = sp_min(job->slices_per_task, job->slices - slice);
  for (int64_t group = slice / job->picks, first = slice % job->picks; left > 0; group++, first = 0) {
    int64_t end = sp_min(first + left, job->picks);
    switch (job->width) { /* a constant width is a plain move, not a call */
    case 1: pick(job, group, first, end, 1); break;
    case 2: pick(job, group, first, end, 2); break;
    case 4: pick(job, group, first, end, 4); break;
    case 8: pick(job, group, first, end, 8); break;
    default: pick(job, group, first, end, job->width);
    }
    left -= end - first;
  }
}

static bool pick_from_dense(SpRuntime *rt, const SpTensor *out, SpTensor *tensor, int d,
                            const int64_t *indices) {
  SpTensor *dense = sp_contiguous(rt, tensor);
  if (!dense) return false;
  Job job = {.to = sp_data(out),
             .from = sp_data(dense),
             .indices = indices,
             .length = tensor->shape[d],
             .picks = out->shape[d],
             .width = out->strides[d] * sp_dtype_size(out->dtype),
             .slices = out->count / out->strides[d]};
  int64_t cost = 2 * sp_byte_count(out);
  job.slices_per_task = sp_ceil_div(job.slices, sp_task_count(rt, cost));
  sp_parallel(rt, sp_ceil_div(job.slices, job.slices_per_task), cost, pick_part, &job);
  sp_tensor_release(rt, dense);
  return true;
}

static bool pick_one_by_one(SpRuntime *rt, const SpTensor *out, const SpTensor *tensor, int d,
                            const int64_t *indices) {
  bool ok = true;
  for (int64_t i = 0; ok && i < out->shape[d]; i++) {
    SpTensor *to = sp_select(rt, out, d, i), *from = to ? sp_select(rt, tensor, d, indices[i]) : NULL;
    ok = from != NULL;
    if (ok) sp_copy(rt, to, from);
    sp_tensor_release(rt, to);
    sp_tensor_release(rt, from);
  }
  return ok;
}

static SpTensor *pick_slices(SpRuntime *rt, SpTensor *tensor, int d, const int64_t *indices, int64_t picks) {
  int64_t shape[SP_MAX_RANK];
  for (int e = 0; e < tensor->rank; e++) shape[e] = e == d ? picks : tensor->shape[e];
  SpTensor *out = sp_tensor_new(rt, tensor->dtype, tensor->rank, shape);
  if (!out || out->count == 0) return out;
  /* A few slices of a large view are not worth making all of it dense. */
  bool few = indices && !tensor->contiguous && picks < tensor->shape[d] / 8;
  if (few ? pick_one_by_one(rt, out, tensor, d, indices) : pick_from_dense(rt, out, tensor, d, indices))
    return out;
  sp_tensor_release(rt, out);
  return NULL;
}

SpTensor *sp_take(SpRuntime *rt, SpTensor *tensor, int d, const int64_t *indices, int rank,
                  const int64_t *shape) {
  int64_t sizes[2 * SP_MAX_RANK], picks = 0, count = 0;
  int total = 0;
  for (int e = 0; e < d; e++) sizes[total++] = tensor->shape[e];
  for (int e = 0; e < rank; e++) sizes[total++] = shape[e];
  for (int e = d + 1; e < tensor->rank; e++) sizes[total++] = tensor->shape[e];
  if (!sp_count_elements(rt, rank, shape, &picks) || !sp_count_elements(rt, total, sizes, &count))
    return NULL;
  SpTensor *picked = pick_slices(rt, tensor, d, indices, picks);
  SpTensor *result = picked ? sp_view(rt, picked, total, sizes) : NULL;
  sp_tensor_release(rt, picked);
  return result;
}

SpTensor *sp_flip(SpRuntime *rt, SpTensor *tensor, int d) {
  return pick_slices(rt, tensor, d, NULL, tensor->shape[d]);
}
