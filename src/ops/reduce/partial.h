/* The order of a reduction's arithmetic. A line is the elements that make one result, in row-major order.
 * It is cut into spans, and those into blocks, by its length alone. Each block gives a partial result;
 * these are merged in order within their span, and then the spans are. Threads only share out the spans. */
#ifndef SP_OPS_REDUCE_PARTIAL_H
#define SP_OPS_REDUCE_PARTIAL_H

#include "ops/reduce/reader.h"
#include "ops/reduce/reduce.h"

/* A whole number of blocks, and enough that a line has at most 4096 spans. */
static inline int64_t sp_span_length(int64_t line) {
  return SP_BLOCK * sp_max(sp_ceil_div(line, (int64_t)SP_BLOCK * 4096), 8);
}

/* An empty line has one, which is empty. */
static inline int64_t sp_span_count(int64_t line) {
  return sp_max(sp_ceil_div(line, sp_span_length(line)), 1);
}

typedef struct {
  SpReduction op;
  SpFold fold;
  SpDtype working;
  SpReader reader;
} SpReducer;

SpReducer sp_reducer(SpIsa isa, SpReduction op, SpDtype dtype);

/* The partial results of neighbouring lines.
 *
 *                     value                   extra
 *   std               squared deviations      their mean
 *   norm              scaled squares          -1, 0 or 1 for tiny, ordinary or huge values
 *   argmin, argmax    key                     its position, from 0
 *   others            total or key            unused */
typedef struct {
  SpCell *value, *extra;
} SpPartials;

static inline SpPartials sp_partials_at(SpPartials partials, int64_t index) {
  return (SpPartials){partials.value + index, partials.extra + index};
}

/* Whether a block's squares can be added to others as they are. Only those of f64 values may not. */
static inline bool sp_is_ordinary(double squares) { return !(squares < 0x1p-900 || squares > 0x1p900); }

/* The partial result of one block, which starts at this position in its line. */
void sp_reduce_block(const SpReducer *reducer, const void *values, int64_t position, int64_t count,
                     SpPartials result);

/* The same for elements [first, first + count) of a line: a span, or less. */
void sp_reduce_span(const SpReducer *reducer, const SpRoute *line, const char *base, int64_t first,
                    int64_t count, SpCell *buffer, SpPartials result);

/* Adds the results for `added` more elements to those for the `before` that precede them. */
void sp_merge_partials(const SpReducer *reducer, SpPartials totals, SpPartials next, int64_t width,
                       int64_t before, int64_t added);

/* Leaves final results in `value`, and returns their type: f64 or i64. */
SpDtype sp_finish_partials(const SpReducer *reducer, SpPartials totals, int64_t width, int64_t line);

#endif
