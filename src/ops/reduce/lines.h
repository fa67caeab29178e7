/* For operators that take each line along one dimension as a whole, as softmax and sort do. They work on
 * tiles of neighbouring lines, packed one after another, which stay in the cache. */
#ifndef SP_OPS_REDUCE_LINES_H
#define SP_OPS_REDUCE_LINES_H

#include "ops/operator.h"
#include "ops/reduce/access.h"

/* An input or a result, seen as its lines. */
typedef struct {
  SpAccess access;
  int64_t length, count; /* of a line, and of lines */
  SpIterator order;
} SpLines;

/* The tensor must not be empty. */
void sp_input_lines(SpLines *lines, SpIsa isa, const SpTensor *tensor, int d, SpDtype working);
void sp_result_lines(SpLines *lines, SpIsa isa, const SpTensor *tensor, int d, SpDtype working);

/* How many lines a tile should have. */
int64_t sp_lines_per_tile(const SpLines *lines);

/* The size of a buffer for this many elements: 0 if they are used where they lie. */
static inline int64_t sp_lines_buffer_bytes(const SpLines *lines, int64_t elements) {
  return sp_is_direct(&lines->access, &lines->order) ? 0 : sp_buffer_bytes(&lines->access, elements);
}

/* The calls of access.h, for a range of the elements. Element i of line j is number j * length + i. */

static inline const void *sp_read_lines(const SpLines *lines, const SpTensor *tensor, int64_t first,
                                        int64_t count, char *buffer) {
  return sp_read(&lines->access, &lines->order, sp_data(tensor), first, count, buffer);
}

static inline void *sp_begin_lines(const SpLines *lines, const SpTensor *tensor, int64_t first,
                                   char *buffer) {
  return sp_begin_write(&lines->access, &lines->order, sp_data(tensor), first, buffer);
}

static inline void sp_end_lines(const SpLines *lines, const SpTensor *tensor, int64_t first, int64_t count,
                                char *buffer) {
  sp_end_write(&lines->access, &lines->order, sp_data(tensor), first, count, buffer);
}

/* For `infer`: a result of this type, with the tensor's shape. */
SpResultType sp_result_like(const SpTensor *tensor, SpDtype dtype);

#endif
