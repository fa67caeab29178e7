#include "tensor/write.h"
#include "tensor/copy/copy.h"
#include "tensor/overlap.h"
#include "tensor/view.h"

bool sp_check_writable(SpRuntime *rt, const SpTensor *tensor) {
  if (sp_is_readonly(tensor)) return sp_fail(rt, "the destination is read-only");
  if (rt->open_kernels) return sp_refuse_values(rt);
  return sp_check_usable(rt, tensor);
}

SpTensor *sp_snapshot(SpRuntime *rt, const SpTensor *tensor) {
  SpGeometry once;
  sp_geometry_of(tensor, &once);
  bool repeats = false;
  for (int d = 0; d < once.rank; d++) {
    if (once.strides[d] != 0 || once.shape[d] <= 1) continue;
    once.shape[d] = 1;
    repeats = true;
  }
  if (!repeats) return sp_clone(rt, tensor);
  SpTensor *distinct = sp_tensor_view(rt, tensor, &once);
  SpTensor *copy = distinct ? sp_clone(rt, distinct) : NULL;
  SpTensor *snapshot = copy ? sp_expand(rt, copy, tensor->rank, tensor->shape) : NULL;
  sp_tensor_release(rt, distinct);
  sp_tensor_release(rt, copy);
  return snapshot;
}

/* Looking at a reader takes about as long as copying this many bytes. */
#define BYTES_PER_LOOK 128

/* A reader that writes keep passing gets a copy too, once looking at it has cost as much. Otherwise n writes
 * beside n readers of one storage would take n * n steps. */
static bool needs_copy(SpPendingRead *reader, const SpTensor *written) {
  if (reader->tensor->storage->revoked) return false;
  return sp_may_overlap(reader->tensor, written) ||
         reader->writes_passed++ > sp_byte_count(reader->tensor) / BYTES_PER_LOOK;
}

bool sp_will_write(SpRuntime *rt, const SpTensor *tensor) {
  if (!sp_check_writable(rt, tensor)) return false;
  for (SpPendingRead *reader = *sp_readers(rt, tensor->storage), *next = NULL; reader; reader = next) {
    next = reader->next;
    /* A write that is being traced reaches the readers outside the trace only when it runs. */
    if (reader->tracer != rt->tracer || !needs_copy(reader, tensor)) continue;
    /* One copy of what is read serves however many values are pending on it. */
    SpTensor *copy = sp_snapshot(rt, reader->tensor);
    if (!copy) return false;
    sp_set_reader(rt, reader, copy);
  }
  return true;
}

static bool trace_element(SpRuntime *rt, const SpTensor *tensor, int64_t offset, const void *bytes) {
  void *value = NULL;
  SpTensor *from = sp_literal_new(rt, tensor->dtype, 0, NULL, &value);
  SpTensor *to = from ? sp_tensor_view(rt, tensor, &(SpGeometry){.offset = tensor->offset + offset}) : NULL;
  if (to) memcpy(value, bytes, (size_t)sp_byte_count(from));
  bool ok = to && sp_copy(rt, to, from);
  sp_tensor_release(rt, from);
  sp_tensor_release(rt, to);
  return ok;
}

bool sp_write_element(SpRuntime *rt, const SpTensor *tensor, int64_t offset, const void *bytes) {
  if (!sp_will_write(rt, tensor)) return false;
  if (rt->tracer) return trace_element(rt, tensor, offset, bytes);
  int size = sp_dtype_size(tensor->dtype);
  memcpy(sp_data(tensor) + offset * size, bytes, (size_t)size);
  return true;
}

bool sp_overlap_error(SpRuntime *rt, bool several) {
  return sp_fail(rt, "the destination overlaps itself%s; clone it first",
                 several ? " or another destination" : "");
}

bool sp_will_overwrite(SpRuntime *rt, SpTensor *tensor) {
  int64_t culprit = -1;
  if (!tensor->contiguous && !sp_find_overlap(rt, &tensor, 1, &culprit)) return false;
  return culprit < 0 ? sp_will_write(rt, tensor) : sp_overlap_error(rt, false);
}

SpTensor *sp_apart_from(SpRuntime *rt, SpTensor *input, const SpTensor *out) {
  return sp_may_overlap(input, out) ? sp_snapshot(rt, input) : sp_tensor_retain(input);
}
