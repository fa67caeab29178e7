/* Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), and values of a distribution from its output.
 * Each value of the counter gives a block of four words. Element i of a draw uses word i, or for f64
 * words 2i and 2i + 1, so any part of a draw can be made without the rest. */
#ifndef SP_KERNEL_RANDOM_H
#define SP_KERNEL_RANDOM_H

#include "base/dtype.h"
#include "kernel/isa.h"

/* The least significant words come first. */
typedef struct {
  uint32_t key[2];
  uint32_t counter[4];
} SpRng;

static inline void sp_rng_skip(SpRng *rng, uint64_t blocks) {
  for (int i = 0; i < 4; i++) {
    blocks += rng->counter[i];
    rng->counter[i] = (uint32_t)blocks;
    blocks >>= 32;
  }
}

static inline int64_t sp_values_in_block(SpDtype dtype) { return dtype == SP_F64 ? 2 : 4; }

typedef enum { SP_UNIFORM, SP_NORMAL, SP_BERNOULLI } SpDistributionKind;

/* A value is shift + scale * x, for a standard uniform or normal x. A Bernoulli value is x < scale. */
typedef struct {
  SpDistributionKind kind;
  SpDtype dtype; /* bool for Bernoulli, and otherwise a floating type that computes */
  double shift, scale;
  double min, max; /* values of the type, between which a uniform value is held */
} SpSampler;

typedef struct {
  void (*block)(const SpRng *rng, uint32_t words[4]);
  void (*draw)(const SpSampler *sampler, SpRng rng, void *values, int64_t count);
} SpRandomKernels;

SP_DECLARE_KERNELS(SpRandomKernels, sp_random_kernels);

#endif
