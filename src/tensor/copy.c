#include "tensor/copy.h"

void sp_copy(SpRuntime *rt, const SpTensor *to, const SpTensor *from) {
  (void)rt;
  SpCursor out, in;
  sp_cursor_start(&out, to);
  sp_cursor_start(&in, from);
  for (int64_t i = 0; i < to->count; i++)
    memcpy(sp_cursor_next(&out), sp_cursor_next(&in), (size_t)sp_dtype_size(to->dtype));
}

SpTensor *sp_clone(SpRuntime *rt, const SpTensor *tensor) {
  SpTensor *clone = sp_tensor_new(rt, tensor->dtype, tensor->rank, tensor->shape);
  if (clone) sp_copy(rt, clone, tensor);
  return clone;
}

SpTensor *sp_contiguous(SpRuntime *rt, SpTensor *tensor) {
  return tensor->contiguous ? sp_tensor_retain(tensor) : sp_clone(rt, tensor);
}
