#include "tensor/equal.h"
#include "tensor/iterator.h"

/* Views that repeat elements can be far larger than memory, so we look at the time after this many. */
#define STRETCH (1 << 16)

static bool same_bytes(const char *a, const char *b, int64_t bytes) {
  return memcmp(a, b, (size_t)bytes) == 0;
}

static bool same_run(const char *a, int64_t a_step, const char *b, int64_t b_step, int64_t count,
                     int64_t size) {
  if (a_step == size && b_step == size) return same_bytes(a, b, count * size);
  for (int64_t i = 0; i < count; i++)
    if (!same_bytes(a + i * a_step, b + i * b_step, size)) return false;
  return true;
}

bool sp_tensors_equal(SpRuntime *rt, const SpTensor *a, const SpTensor *b) {
  if (a->dtype != b->dtype || !sp_same_shape(a, b)) return false;
  if (a == b || a->count == 0 || !a->storage) return true;
  int64_t size = sp_dtype_size(a->dtype);
  if (a->contiguous && b->contiguous) return same_bytes(sp_data(a), sp_data(b), sp_byte_count(a));

  SpIterator it;
  sp_iterator_init(&it, 2);
  sp_iterator_add_tensors(&it, (const SpTensor *[]){a, b}, a->rank, a->shape, SP_ALL_DIMENSIONS);
  sp_iterator_sort(&it, 0);
  int64_t a_step = sp_iterator_stride(&it, 0, 0) * size, b_step = sp_iterator_stride(&it, 0, 1) * size;
  SpPosition at;
  for (sp_iterator_seek(&it, &at, 0); at.element < it.count;) {
    SpRuns run = sp_iterator_run(&it, &at, STRETCH);
    if (at.element / STRETCH != (at.element + run.length) / STRETCH && !sp_keep_going(rt)) return false;
    if (!same_run(sp_data(a) + sp_iterator_offset(&it, &at, 0) * size, a_step,
                  sp_data(b) + sp_iterator_offset(&it, &at, 1) * size, b_step, run.length, size))
      return false;
    sp_iterator_advance(&it, &at, run);
  }
  return true;
}

bool sp_check_comparable(SpRuntime *rt, const SpTensor *a, const SpTensor *b) {
  if (!sp_check_has_values(rt) || !sp_check_usable(rt, a) || !sp_check_usable(rt, b)) return false;
  return a == b || a->dtype != b->dtype || !sp_same_shape(a, b) || sp_check_repeats(rt, a);
}
