/* A pattern checked against a shape, and lowered to three stages: reshape the input into its axes,
 * permute them, and reshape them into the output. */
#ifndef SP_PATTERN_PLAN_H
#define SP_PATTERN_PLAN_H

#include "pattern/pattern.h"
#include "tensor/copy/copy.h"

/* How a side's axes make up a tensor. */
typedef struct {
  int rank, axis_count;
  int64_t shape[SP_MAX_RANK];
  int axes[SP_MAX_AXES]; /* in row-major order */
  int ends[SP_MAX_RANK]; /* dimension d has the axes from ends[d - 1] up to ends[d] */
} SpGrouping;

typedef struct {
  int axis_count;               /* the pattern's own, and then those that its ellipsis stands for */
  int64_t lengths[SP_MAX_AXES]; /* of each */
  SpGrouping input, output;
  int64_t in_strides[SP_MAX_AXES], out_strides[SP_MAX_AXES]; /* of each axis, in the latest copy */
  int copy_element_size;                                     /* what `copy` was planned for, or 0 */
  SpCopyPlan copy; /* of small contiguous tensors: see apply.c. It holds no memory. */
} SpPlan;

/* What the pattern's text alone says. */
void sp_start_lengths(const SpPattern *pattern, SpLengths *lengths);

bool sp_give_length(SpRuntime *rt, const SpPattern *pattern, SpLengths *lengths, SpString name,
                    int64_t length);

/* Fails unless a shape would determine every length that is still unknown. */
bool sp_check_lengths(SpRuntime *rt, const SpPattern *pattern, const SpLengths *lengths);

/* Takes lengths that passed that check. A failure points into the pattern, but does not show the shape. */
bool sp_plan(SpRuntime *rt, const SpPattern *pattern, const SpLengths *lengths, int rank,
             const int64_t *shape, SpPlan *plan);

#endif
