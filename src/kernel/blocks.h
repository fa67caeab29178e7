/* Quantized blocks, as GGUF files hold them: a run of values as small integers, with the scales that they
 * share. Quantization is a matter of files, so these are no element types: they convert to and from f32. */
#ifndef SP_KERNEL_BLOCKS_H
#define SP_KERNEL_BLOCKS_H

#include "kernel/isa.h"

#include <stdbool.h>
#include <stdint.h>

typedef enum {
  SP_Q4_0,
  SP_Q4_1,
  SP_Q5_0,
  SP_Q5_1,
  SP_Q8_0,
  SP_Q2_K,
  SP_Q3_K,
  SP_Q4_K,
  SP_Q5_K,
  SP_Q6_K,
  SP_BLOCK_TYPE_COUNT,
} SpBlockId;

/* Every type's length divides this. */
#define SP_MAX_BLOCK_LENGTH 256

typedef struct SpBlockType {
  const char *name;
  int length, size; /* of one block, in values and in bytes */

  /* Each converts `count` blocks, which need no alignment. `quantize` is NULL for a type that is only read.
   * It returns false if a value is not finite, or too large for the block's f16 scale. */
  void (*dequantize)(float *values, const uint8_t *blocks, int64_t count);
  bool (*quantize)(uint8_t *blocks, const float *values, int64_t count);
} SpBlockType;

typedef struct {
  SpBlockType types[SP_BLOCK_TYPE_COUNT];
} SpBlockKernels;

SP_DECLARE_KERNELS(SpBlockKernels, sp_block_kernels);

static inline const SpBlockType *sp_block_type(SpIsa isa, SpBlockId id) {
  return &SP_KERNELS(isa, sp_block_kernels)->types[id];
}

#endif
