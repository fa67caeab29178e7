/* Reading a tensor of any type and strides as packed blocks of a type that kernel/fold.h has loops for. */
#ifndef SP_OPS_REDUCE_READER_H
#define SP_OPS_REDUCE_READER_H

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
} SpRoute;

/* A route starts as a single element, and gains dimensions at its inner end. */
void sp_route_start(SpRoute *route);
void sp_route_add(SpRoute *route, int64_t size, int64_t stride);

/* Over all of a tensor. */
void sp_route_tensor(SpRoute *route, const SpTensor *tensor);

/* Changes the order to that of memory, for work whose result does not depend on it. */
void sp_route_sort(SpRoute *route);

static inline int64_t sp_route_offset(const SpRoute *route, int64_t index) {
  int64_t offset = 0;
  for (int d = route->rank - 1; d > 0; d--) {
    offset += index % route->shape[d] * route->strides[d];
    index /= route->shape[d];
  }
  return offset + index * route->strides[0];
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
const void *sp_read_route(const SpReader *reader, const SpRoute *route, const char *base, int64_t first,
                          int64_t count, SpCell *buffer);

#endif
