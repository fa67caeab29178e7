/* Reading a tensor of any type and strides as packed blocks of a type that kernel/fold.h has loops for. */
#ifndef SP_OPS_READER_H
#define SP_OPS_READER_H

#include "kernel/convert.h"
#include "kernel/fold.h"
#include "kernel/move.h"
#include "tensor/tensor.h"

/* Some of a tensor's dimensions, in row-major order, with neighbours merged where their strides allow. */
typedef struct {
  int rank; /* at least 1 */
  int64_t count;
  int64_t shape[SP_MAX_RANK];
  int64_t strides[SP_MAX_RANK]; /* in bytes */
} SpWalk;

/* A walk starts as a single element, and gains dimensions at its inner end. */
void sp_walk_start(SpWalk *walk);
void sp_walk_add(SpWalk *walk, int64_t size, int64_t stride);

/* Over all of a tensor. */
void sp_walk_tensor(SpWalk *walk, const SpTensor *tensor);

/* Changes the order to that of memory, for work whose result does not depend on it. */
void sp_walk_sort(SpWalk *walk);

static inline int64_t sp_walk_offset(const SpWalk *walk, int64_t index) {
  int64_t offset = 0;
  for (int d = walk->rank - 1; d > 0; d--) {
    offset += index % walk->shape[d] * walk->strides[d];
    index /= walk->shape[d];
  }
  return offset + index * walk->strides[0];
}

typedef struct {
  const SpFoldLoops *loops;
  void (*gather)(void *dense, const void *spread, const SpPatch *patch);
  SpLoop convert; /* NULL if the elements serve as they are */
  int size_shift; /* the logarithm of an element's size before that */
} SpReader;

/* The narrowest type with loops that holds every value of a computing type. */
SpDtype sp_working_type(SpDtype dtype);

/* `working` may also be bool, which is read as u8. */
SpReader sp_reader(SpIsa isa, SpDtype dtype, SpDtype working);

/* How many cells a buffer needs, to read a block of a line with this many elements. */
static inline int64_t sp_buffer_cells(int64_t count) { return 2 * sp_min(count, SP_BLOCK); }

/* Each returns `count` packed values, at most a block: in place if it can, and otherwise in `buffer`. */
const void *sp_read_run(const SpReader *reader, const char *start, int64_t stride, int64_t count,
                        SpCell *buffer);
const void *sp_read_walk(const SpReader *reader, const SpWalk *walk, const char *base, int64_t first,
                         int64_t count, SpCell *buffer);

#endif
