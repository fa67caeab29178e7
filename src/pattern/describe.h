/* Texts made from a rearrange's pattern and plan. */
#ifndef SP_PATTERN_DESCRIBE_H
#define SP_PATTERN_DESCRIBE_H

#include "pattern/plan.h"

/* As in Rearrange("(h d) -> h d", {h = 12}). */
void sp_describe_rearrange(SpText *text, const SpPattern *pattern, const SpLengths *lengths);

/* A line for each of the three stages. */
void sp_explain(SpText *text, const SpPattern *pattern, const SpPlan *plan);

/* The pattern that undoes this one. An ellipsis cannot be split, so if the plan joins one it is spelt out. */
void sp_write_inverse(SpText *text, const SpPattern *pattern, const SpPlan *plan);

/* The lengths that this pattern, once parsed, needs: those of every axis that the plan joins with another. */
void sp_inverse_lengths(const SpPattern *inverse, const SpPlan *plan, SpLengths *lengths);

#endif
