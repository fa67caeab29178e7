/* The order of a reduction's arithmetic. A line is the elements that make one result, in row-major order.
 * It is cut into spans, and those into blocks, by its length alone. Each block gives a partial result;
 * these are merged in order within their span, and then the spans are. Threads only share out the spans.
 *
 * A large tensor that is reduced to one value is first cut into parts, such as the rows of a matrix, by its
 * shape alone. Each part is a line, so those of a transposed matrix can be read side by side. */
#ifndef SP_OPS_REDUCE_PARTIAL_H
#define SP_OPS_REDUCE_PARTIAL_H

#include "kernel/keys.h"
#include "ops/reduce/access.h"
#include "ops/reduce/kinds.h"

/* A whole number of blocks, and enough that a line has at most 4096 spans. */
static inline int64_t sp_span_length(int64_t line) {
  return SP_BLOCK * sp_max(sp_ceil_div(line, (int64_t)SP_BLOCK * 4096), 8);
}

/* An empty line has one, which is empty. */
static inline int64_t sp_span_count(int64_t line) {
  return sp_max(sp_ceil_div(line, sp_span_length(line)), 1);
}

/* The last few dimensions, which make one part of a whole reduction, or 0 if the tensor is a single line. */
SpDimensions sp_part_dimensions(const SpTensor *tensor);

/* The narrowest type with arithmetic and comparisons in fold.h that holds every value of a computing type. */
SpDtype sp_widened_type(SpDtype dtype);

/* The same, but a half stays as it is if fold.h has arithmetic for it. */
SpDtype sp_arithmetic_type(SpIsa isa, SpDtype dtype);

/* The loops of one reduction, for one type. */
typedef struct {
  SpReduction op;
  SpFold fold;
  SpDtype working;    /* of the values that the loops take */
  SpDtype total_type; /* of what they give */
  SpAccess access;
  SpKeyCode code;
  SpFoldLoops loops;
  SpFoldLoop merge_rows; /* the `rows` loop that takes totals as its values */
} SpReducer;

void sp_init_reducer(SpReducer *reducer, SpIsa isa, SpReduction op, SpDtype dtype);

/* Whether its results round, and so depend on the order of the values. */
static inline bool sp_rounds(const SpReducer *reducer) {
  return reducer->fold < SP_FOLD_MAX && reducer->total_type == SP_F64;
}

/* The partial results of neighbouring lines. `totals` has the reducer's total_type.
 *
 *                     totals                  extras
 *   std, var          squared deviations      their mean
 *   norm of f64       scaled squares          -1, 0 or 1 for tiny, ordinary or huge values
 *   argmin, argmax    rank                    its position, from 0
 *   others            total or extreme        unused */
typedef struct {
  void *totals;
  SpCell *extras;
} SpPartials;

/* The size of partial results for so many lines, and those results in memory of that size. */
static inline int64_t sp_partials_bytes(const SpReducer *reducer, int64_t width) {
  return 2 * sp_padded(width * sp_dtype_size(reducer->total_type));
}

static inline SpPartials sp_partials_in(const SpReducer *reducer, char *memory, int64_t width) {
  return (SpPartials){memory, (SpCell *)(memory + sp_partials_bytes(reducer, width) / 2)};
}

static inline SpPartials sp_partials_from(const SpReducer *reducer, SpPartials partials, int64_t line) {
  int64_t bytes = line * sp_dtype_size(reducer->total_type);
  return (SpPartials){(char *)partials.totals + bytes, (SpCell *)((char *)partials.extras + bytes)};
}

/* The squares of f64 values can overflow or vanish where their norm does not. */
static inline bool sp_scales_squares(const SpReducer *reducer) {
  return reducer->op == SP_NORM && reducer->working == SP_F64;
}

static inline bool sp_has_extras(const SpReducer *reducer) {
  return reducer->fold == SP_FOLD_SQUARED_OFFSETS || reducer->fold == SP_FOLD_ARGMAX ||
         sp_scales_squares(reducer);
}

/* Whether a block's squares can be added to others as they are. */
static inline bool sp_is_ordinary(double squares) { return !(squares < 0x1p-900 || squares > 0x1p900); }

/* Blocks of packed working values, `pitch` bytes apart. */
typedef struct {
  const char *values;
  int64_t count, length, pitch;
  int64_t position; /* in its line, of each block's first value */
} SpBlocks;

/* Gives each block a partial result. */
void sp_reduce_blocks(const SpReducer *reducer, SpBlocks blocks, SpPartials results);

/* The partial result of elements [first, first + count) of a line, which are a span or less. `buffer` is
 * for reading a block. */
void sp_reduce_span(const SpReducer *reducer, const SpIterator *line, const char *data, int64_t first,
                    int64_t count, char *buffer, SpPartials result);

/* Merges one row of totals into another, for a fold that has no extras. */
void sp_merge_totals(const SpReducer *reducer, void *totals, const void *others, int64_t width);

/* Adds the results for `added` more elements to those for the `before` that precede them. */
void sp_merge_partials(const SpReducer *reducer, SpPartials results, SpPartials next, int64_t width,
                       int64_t before, int64_t added);

/* Merges the results of `count` parts, each of this length, into the first. */
void sp_merge_parts(const SpReducer *reducer, SpPartials parts, int64_t count, int64_t length);

/* Turns the totals of whole lines, of this length, into final results of the same type. */
void sp_finish_partials(const SpReducer *reducer, SpPartials results, int64_t width, int64_t length);

#endif
