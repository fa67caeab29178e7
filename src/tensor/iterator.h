/* The strided iterator: an order in which to visit the elements of any number of operands together, with
 * as few axes as their strides allow.
 *
 * Strides and offsets are in elements, and axis 0 is the innermost. An iterator holds no address of values,
 * so a plan can keep one, and threads can share it. Each has a position of its own:
 *
 *   SpIterator it;
 *   sp_iterator_init(&it, 2);
 *   sp_iterator_add_tensors(&it, (const SpTensor *[]){out, in}, out->rank, out->shape, SP_ALL_DIMENSIONS);
 *   sp_iterator_sort(&it, 0);  // only if the order does not matter
 *
 *   SpPosition at;
 *   for (sp_iterator_seek(&it, &at, first); at.element < end;) {
 *     SpRuns runs = sp_iterator_run(&it, &at, end - at.element);
 *     negate(y + sp_iterator_offset(&it, &at, 0), sp_iterator_stride(&it, 0, 0),
 *            x + sp_iterator_offset(&it, &at, 1), sp_iterator_stride(&it, 0, 1), runs.length);
 *     sp_iterator_advance(&it, &at, runs);
 *   }
 */
#ifndef SP_TENSOR_ITERATOR_H
#define SP_TENSOR_ITERATOR_H

#include "tensor/tensor.h"

#define SP_INLINE_OPERANDS 3

/* Bit d stands for dimension d of a shape. */
#define SP_ALL_DIMENSIONS UINT64_MAX

typedef struct {
  int operands;
  int rank;                   /* at least 1 */
  int64_t count;              /* of elements */
  int64_t shape[SP_MAX_RANK]; /* every size is 2 or more, unless `count` is 0 or 1 */
  int64_t *allocated_strides; /* NULL if the inline ones serve */
  int64_t inline_strides[SP_MAX_RANK * SP_INLINE_OPERANDS];
} SpIterator;

/* Building */

/* Starts as a single element, for at most SP_INLINE_OPERANDS. Such an iterator may be copied. */
static inline void sp_iterator_init(SpIterator *it, int operands) {
  it->operands = operands;
  it->rank = 1;
  it->count = it->shape[0] = 1;
  it->allocated_strides = NULL;
  for (int i = 0; i < SP_INLINE_OPERANDS; i++) it->inline_strides[i] = 0;
}

/* The same for any number of operands, and at most `max_rank` axes. Free it with sp_free. NULL on failure. */
SpIterator *sp_iterator_new(SpRuntime *rt, int operands, int max_rank);

/* Adds an axis outside the others, with a stride for each operand. It is merged with its neighbour if every
 * operand steps through the two as through one. */
void sp_iterator_add_axis(SpIterator *it, int64_t size, const int64_t *strides);

/* Adds the chosen dimensions of a shape, in row-major order. There is a tensor for each operand, which must
 * broadcast to the shape. One that is NULL gets strides of 0. */
void sp_iterator_add_tensors(SpIterator *it, const SpTensor *const *tensors, int rank, const int64_t *shape,
                             uint64_t dimensions);

/* Starts an iterator over the chosen dimensions of one tensor, in row-major order. */
void sp_iterate_tensor(SpIterator *it, const SpTensor *tensor, uint64_t dimensions);

/* Changes the order to that of one operand's memory, and merges again. Its strides of 0 go outermost. */
void sp_iterator_sort(SpIterator *it, int operand);

/* Makes an axis the innermost. The others keep their order. */
void sp_iterator_move_innermost(SpIterator *it, int axis);

/* Takes out an axis that the caller will loop over itself. The others keep their order, and are not merged.
 */
void sp_iterator_remove_axis(SpIterator *it, int axis);

/* Asking */

/* One for each operand. */
static inline const int64_t *sp_iterator_strides(const SpIterator *it, int axis) {
  return (it->allocated_strides ? it->allocated_strides : it->inline_strides) +
         (ptrdiff_t)axis * it->operands;
}

/* 0 along an axis past the rank. */
static inline int64_t sp_iterator_stride(const SpIterator *it, int axis, int operand) {
  return axis < it->rank ? sp_iterator_strides(it, axis)[operand] : 0;
}

/* Whether element number i of this operand is at offset i, for every i. */
bool sp_iterator_is_dense(const SpIterator *it, int operand);

/* Whether some outer axis has a shorter stride than axis 0, other than 0, so that its runs are read badly. */
bool sp_iterator_is_transposed(const SpIterator *it, int operand);

/* Whether it is dense, and `data`, its first element, starts a cache line: what streaming stores need. */
static inline bool sp_iterator_is_dense_and_aligned(const SpIterator *it, int operand, const void *data) {
  return (uintptr_t)data % SP_CACHE_LINE == 0 && sp_iterator_is_dense(it, operand);
}

/* The offset of one element, by its number. It divides, so a loop should keep a position instead. */
static inline int64_t sp_iterator_offset_of(const SpIterator *it, int64_t element, int operand) {
  int64_t offset = 0;
  int axis = 0;
  for (; axis < it->rank - 1; element /= it->shape[axis++])
    offset += element % it->shape[axis] * sp_iterator_strides(it, axis)[operand];
  return offset + element * sp_iterator_strides(it, axis)[operand];
}

/* Moving */

typedef struct {
  int64_t element; /* its number, in the iterator's order */
  int64_t index[SP_MAX_RANK];
} SpPosition;

/* `rows` runs along axis 0, of `length` elements each, which follow each other along axis 1. */
typedef struct {
  int64_t rows, length;
} SpRuns;

/* `element` is from 0 to the count. */
static inline void sp_iterator_seek(const SpIterator *it, SpPosition *at, int64_t element) {
  at->element = element;
  int axis = 0;
  for (; axis < it->rank - 1; axis++) {
    bool carries = element >= it->shape[axis];
    at->index[axis] = carries ? element % it->shape[axis] : element;
    element = carries ? element / it->shape[axis] : 0;
  }
  at->index[axis] = element;
}

static inline int64_t sp_iterator_offset(const SpIterator *it, const SpPosition *at, int operand) {
  int64_t offset = 0;
  for (int axis = 0; axis < it->rank; axis++)
    offset += at->index[axis] * sp_iterator_strides(it, axis)[operand];
  return offset;
}

/* The rest of the run that `at` is in, up to `max_count` elements. */
static inline SpRuns sp_iterator_run(const SpIterator *it, const SpPosition *at, int64_t max_count) {
  return (SpRuns){1, sp_min(max_count, it->shape[0] - at->index[0])};
}

/* The same, but at the start of a run, as many whole runs as `max_count` and axis 1 allow. */
static inline SpRuns sp_iterator_runs(const SpIterator *it, const SpPosition *at, int64_t max_count) {
  int64_t length = it->shape[0];
  if (it->rank == 1 || at->index[0] > 0 || max_count < length) return sp_iterator_run(it, at, max_count);
  int64_t rows = it->shape[1] - at->index[1];
  return (SpRuns){rows * length <= max_count ? rows : max_count / length, length};
}

/* Moves past what one of those two returned. */
static inline void sp_iterator_advance(const SpIterator *it, SpPosition *at, SpRuns runs) {
  at->element += runs.rows * runs.length;
  int axis = runs.rows > 1;
  at->index[axis] += axis ? runs.rows : runs.length;
  for (; axis < it->rank - 1 && at->index[axis] == it->shape[axis]; axis++) {
    at->index[axis] = 0;
    at->index[axis + 1]++;
  }
}

/* Moves to the next element. */
static inline void sp_iterator_step(const SpIterator *it, SpPosition *at) {
  sp_iterator_advance(it, at, (SpRuns){1, 1});
}

/* One tensor's elements, one by one in row-major order, for work that is too irregular for a kernel. */
typedef struct {
  const SpTensor *tensor;
  SpIterator it;
  SpPosition at;
} SpCursor;

void sp_cursor_start(SpCursor *cursor, const SpTensor *tensor);

/* Returns the element under the cursor, and moves on. Call it at most `count` times. */
char *sp_cursor_next(SpCursor *cursor);

#endif
