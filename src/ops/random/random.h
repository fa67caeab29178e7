/* Drawing from a counter-based generator. A value depends on the generator's state and on its own
 * row-major position, and not on strides or threads. A call that fails leaves the generator as it was. */
#ifndef SP_OPS_RANDOM_RANDOM_H
#define SP_OPS_RANDOM_RANDOM_H

#include "kernel/random.h"
#include "tensor/tensor.h"

typedef struct {
  SpLaw law;
  double first, second; /* the bounds; the mean and standard deviation; or the probability alone */
} SpDistribution;

SpRng sp_rng_seeded(int64_t seed);

/* From 0 up to but not including 1, as a draw of one f64 gives it. */
double sp_random_fraction(const SpRuntime *rt, SpRng *rng);

/* Each integer from `least` to `most` is equally likely. */
int64_t sp_random_integer(const SpRuntime *rt, SpRng *rng, int64_t least, int64_t most);

bool sp_check_distribution(SpRuntime *rt, const SpDistribution *distribution);

/* Fails unless a checked distribution can give values of this type. */
bool sp_check_draws(SpRuntime *rt, const SpDistribution *distribution, SpDtype dtype);

/* Fills tensors of checked types, as draws in turn would. They must have passed the write barrier, and
 * must not overlap. Fails only for lack of memory, and then has written nothing. */
bool sp_draw(SpRuntime *rt, SpRng *rng, const SpDistribution *distribution, SpTensor *const *tensors,
             int64_t count);

#endif
