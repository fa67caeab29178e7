/* Every join is the same work: the result is a matrix, and each input fills a band of its columns. These are
 * the steps of an operator that does so. Its attribute is an int, d: the dimensions before d, which the
 * result and every input that has elements share, count the rows. */
#ifndef SP_OPS_JOIN_BANDS_H
#define SP_OPS_JOIN_BANDS_H

#include "ops/operator.h"

bool sp_plan_bands(SpRuntime *rt, SpCall *call);
bool sp_run_bands(SpRuntime *rt, const SpCall *call);
void sp_release_bands(SpRuntime *rt, void *memory);

#endif
