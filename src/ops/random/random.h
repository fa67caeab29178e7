/* Drawing from a counter-based generator. A value depends on the generator's state and on its own
 * row-major position, and not on strides or threads. A call that fails leaves the generator as it was. */
#ifndef SP_OPS_RANDOM_RANDOM_H
#define SP_OPS_RANDOM_RANDOM_H

#include "kernel/random.h"
#include "tensor/tensor.h"

typedef struct {
  SpDistributionKind kind;
  double first, second; /* the bounds; the mean and standard deviation; or the probability alone */
} SpDistribution;

/* A generator is a tensor that holds an SpRng, so that a compiled function takes it like any other input. */
SpTensor *sp_new_generator(SpRuntime *rt, int64_t seed);
static inline SpRng *sp_rng_of(const SpTensor *generator) { return (SpRng *)sp_data(generator); }

/* From 0 up to but not including 1, as a draw of one f64 gives it. */
double sp_random_fraction(const SpRuntime *rt, SpRng *rng);

/* Each integer from `min` to `max` is equally likely. */
int64_t sp_random_integer(const SpRuntime *rt, SpRng *rng, int64_t min, int64_t max);

bool sp_check_distribution(SpRuntime *rt, const SpDistribution *distribution);

/* Fails unless a checked distribution can give values of this type. */
bool sp_check_draws(SpRuntime *rt, const SpDistribution *distribution, SpDtype dtype);

/* New values of a checked type. */
SpTensor *sp_draw(SpRuntime *rt, SpTensor *generator, const SpDistribution *distribution, SpDtype dtype,
                  const SpShape *shape);

/* Fills tensors of checked types, as draws in turn would. They must have passed the write barrier, and
 * must not overlap. Fails only for lack of memory, and then has written nothing. */
bool sp_draw_into(SpRuntime *rt, SpTensor *generator, const SpDistribution *distribution,
                  SpTensor *const *tensors, int64_t count);

/* For each line along the last dimension, a position from 1, drawn with the probabilities of its softmax.
 * Fails on a line that has none. */
SpTensor *sp_draw_categorical(SpRuntime *rt, SpTensor *generator, SpTensor *logits);

#endif
