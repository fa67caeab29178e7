#include "tensor/iterator.h"

#include "tensor/view.h"

#include <stdlib.h>

static int64_t *strides_at(SpIterator *it, int axis) { return (int64_t *)sp_iterator_strides(it, axis); }

static void reset(SpIterator *it, int64_t count) {
  it->rank = 1;
  it->count = it->shape[0] = count;
  for (int i = 0; i < it->operands; i++) strides_at(it, 0)[i] = 0;
}

SpIterator *sp_iterator_new(SpRuntime *rt, int operands, int max_rank) {
  size_t strides = (size_t)operands * (size_t)sp_max(max_rank, 1);
  bool fits = strides <= (size_t)SP_MAX_RANK * SP_INLINE_OPERANDS;
  SpIterator *it = sp_alloc(rt, 1, sizeof *it + (fits ? 0 : strides * sizeof(int64_t)));
  if (!it) return NULL;
  it->operands = operands;
  it->allocated_strides = fits ? NULL : (int64_t *)(it + 1);
  reset(it, 1);
  return it;
}

/* Where the strides of the next axis go. The first takes the place of the single element's. */
static int64_t *next_strides(SpIterator *it) { return strides_at(it, it->count > 1 ? it->rank : 0); }

static bool continues_last_axis(const SpIterator *it, const int64_t *strides) {
  const int64_t *last = sp_iterator_strides(it, it->rank - 1);
  for (int i = 0; i < it->operands; i++)
    if (strides[i] != last[i] * it->shape[it->rank - 1]) return false;
  return true;
}

static inline void add_axis(SpIterator *it, int64_t size, const int64_t *strides) {
  if (size == 1 || it->count == 0) return;
  if (size == 0) {
    reset(it, 0);
    return;
  }
  if (it->count == 1 || !continues_last_axis(it, strides)) {
    int64_t *own = next_strides(it);
    for (int i = 0; i < it->operands; i++) own[i] = strides[i];
    if (it->count > 1) it->shape[it->rank++] = 1;
  }
  it->shape[it->rank - 1] *= size;
  it->count *= size;
}

void sp_iterator_add_axis(SpIterator *it, int64_t size, const int64_t *strides) {
  add_axis(it, size, strides);
}

void sp_iterator_add_tensors(SpIterator *it, const SpTensor *const *tensors, int rank, const int64_t *shape,
                             uint64_t dimensions) {
  for (int d = rank - 1; d >= 0 && it->count > 0; d--) {
    if (!(dimensions >> d & 1) || shape[d] == 1) continue;
    int64_t *strides = next_strides(it);
    for (int i = 0; i < it->operands; i++)
      strides[i] = tensors[i] ? sp_broadcast_stride(tensors[i], rank, d) : 0;
    add_axis(it, shape[d], strides);
  }
}

void sp_iterate_tensor(SpIterator *it, const SpTensor *tensor, uint64_t dimensions) {
  sp_iterator_init(it, 1);
  if (tensor->contiguous && dimensions == SP_ALL_DIMENSIONS) {
    add_axis(it, tensor->count, &(int64_t){1});
    return;
  }
  for (int d = tensor->rank - 1; d >= 0; d--)
    if (dimensions >> d & 1) add_axis(it, tensor->shape[d], &tensor->strides[d]);
}

static void swap(int64_t *a, int64_t *b) {
  int64_t first = *a;
  *a = *b;
  *b = first;
}

/* Swaps an axis with the one inside it. */
static void move_inward(SpIterator *it, int axis) {
  swap(&it->shape[axis], &it->shape[axis - 1]);
  int64_t *outer = strides_at(it, axis), *inner = strides_at(it, axis - 1);
  for (int i = 0; i < it->operands; i++) swap(&outer[i], &inner[i]);
}

/* Less one and unsigned, a stride of 0 is the greatest. */
static uint64_t sort_key(const SpIterator *it, int axis, int operand) {
  return (uint64_t)sp_iterator_strides(it, axis)[operand] - 1;
}

void sp_iterator_sort(SpIterator *it, int operand) {
  int rank = it->rank;
  bool moved = false;
  for (int next = 1; next < rank; next++) {
    for (int axis = next; axis > 0 && sort_key(it, axis, operand) < sort_key(it, axis - 1, operand); axis--) {
      move_inward(it, axis);
      moved = true;
    }
  }
  if (!moved) return;
  it->rank = 1;
  it->count = it->shape[0];
  for (int axis = 1; axis < rank; axis++) add_axis(it, it->shape[axis], strides_at(it, axis));
}

void sp_iterator_move_innermost(SpIterator *it, int axis) {
  for (; axis > 0; axis--) move_inward(it, axis);
}

void sp_iterator_remove_axis(SpIterator *it, int axis) {
  if (it->rank == 1) {
    reset(it, 1);
    return;
  }
  it->count /= it->shape[axis];
  while (++axis < it->rank) move_inward(it, axis);
  it->rank--;
}

bool sp_iterator_is_dense(const SpIterator *it, int operand) {
  int64_t stride = 1;
  for (int axis = 0; axis < it->rank && it->count > 1; stride *= it->shape[axis++])
    if (sp_iterator_strides(it, axis)[operand] != stride) return false;
  return true;
}

bool sp_iterator_is_transposed(const SpIterator *it, int operand) {
  for (int axis = 1; axis < it->rank; axis++) {
    int64_t distance = llabs(sp_iterator_strides(it, axis)[operand]);
    if (distance != 0 && distance < llabs(sp_iterator_strides(it, 0)[operand])) return true;
  }
  return false;
}

void sp_cursor_start(SpCursor *cursor, const SpTensor *tensor) {
  cursor->tensor = tensor;
  sp_iterate_tensor(&cursor->it, tensor, SP_ALL_DIMENSIONS);
  sp_iterator_seek(&cursor->it, &cursor->at, 0);
}

char *sp_cursor_next(SpCursor *cursor) {
  int64_t offset = sp_iterator_offset(&cursor->it, &cursor->at, 0);
  sp_iterator_step(&cursor->it, &cursor->at);
  return sp_data(cursor->tensor) + offset * sp_dtype_size(cursor->tensor->dtype);
}
