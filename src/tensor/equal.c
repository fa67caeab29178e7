#include "tensor/equal.h"

bool sp_tensors_equal(const SpTensor *a, const SpTensor *b) {
  if (a->dtype != b->dtype || !sp_same_shape(a, b)) return false;
  if (a == b || a->count == 0 || !a->storage) return true;
  /* The trailing dimensions that are dense in both are compared as one. */
  SpTensor rows_a = *a, rows_b = *b;
  int64_t length = 1;
  for (int d = a->rank - 1;
       d >= 0 && (a->shape[d] == 1 || (a->strides[d] == length && b->strides[d] == length)); d--) {
    length *= a->shape[d];
    rows_a.rank = rows_b.rank = d;
  }
  SpCursor in_a, in_b;
  sp_cursor_start(&in_a, &rows_a);
  sp_cursor_start(&in_b, &rows_b);
  size_t bytes = (size_t)(length * sp_dtype_size(a->dtype));
  for (int64_t done = 0; done < a->count; done += length)
    if (memcmp(sp_cursor_next(&in_a), sp_cursor_next(&in_b), bytes) != 0) return false;
  return true;
}

bool sp_check_comparable(SpRuntime *rt, const SpTensor *a, const SpTensor *b) {
  if (!sp_check_usable(rt, a) || !sp_check_usable(rt, b)) return false;
  return a == b || a->dtype != b->dtype || !sp_same_shape(a, b) || sp_check_repeats(rt, a);
}
