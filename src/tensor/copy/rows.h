/* Copying row by row, in an iterator's order. A copy sees its operands as arrays of bytes, so here the
 * iterator's strides are in bytes, and each of its positions is an element of `width` bytes. */
#ifndef SP_TENSOR_COPY_ROWS_H
#define SP_TENSOR_COPY_ROWS_H

#include "kernel/copy.h"
#include "tensor/iterator.h"

/* The iterator's two operands. */
typedef enum { SP_TO, SP_FROM } SpCopySide;

typedef struct {
  const SpCopyKernels *kernels;
  bool stream; /* whether wide elements are stored past the cache */
  char *to;
  const char *from;
} SpCopyEnds;

/* Takes axis 0 into the element if it is contiguous on both sides. Returns the element's new width. */
int64_t sp_widen_elements(SpIterator *elements, int64_t width);

/* For work in cache, where the order matters less than the cost of starting a row. */
void sp_longest_axis_first(SpIterator *elements);

/* Copies one row, which starts at these offsets. */
void sp_copy_row(const SpCopyEnds *ends, const SpRow *row, int64_t to_offset, int64_t from_offset);

/* Copies elements `first` to `end`. `prefetch` may be NULL. */
void sp_copy_elements(const SpCopyEnds *ends, const SpIterator *elements, int64_t width, int64_t first,
                      int64_t end, SpPrefetch *prefetch);

/* A task calls this after its last row, so that other threads see what it has streamed. */
static inline void sp_finish_copying(const SpCopyEnds *ends) {
  if (ends->stream) ends->kernels->fence();
}

#endif
