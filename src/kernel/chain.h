/* Runs a whole program of plain f32 arithmetic with its running value in vector registers. A step then
 * costs a few cycles for a chunk of elements, where a loop of its own would load and store them all.
 * Each step rounds as that loop does, so either may compute any element. */
#ifndef SP_KERNEL_CHAIN_H
#define SP_KERNEL_CHAIN_H

#include "kernel/loop.h"

/* clang-format off */

/* What becomes of the running value x, given the operands a and b. */
#define SP_LINKS(X) \
  X(LOAD,         a) \
  X(ADD,          x + a) \
  X(SUB,          x - a) \
  X(SUB_FROM,     a - x) \
  X(MUL,          x * a) \
  X(DIV,          x / a) \
  X(DIV_INTO,     a / x) \
  X(ADD_PRODUCT,  a * b + x) \
  X(SUB_PRODUCT,  x - a * b) \
  X(PRODUCT_SUB,  a * b - x) \
  X(NEG,          -x) \
  X(ABS,          (Floats)((Words)x & 0x7FFFFFFF)) \
  X(RELU,         (Floats)((Words)x & ~(Words)(x < 0))) \
  X(SQRT,         square_root(x)) \
  X(ROUND_BF16,   (Floats)(near_bf16(x) & 0xFFFF0000))

/* clang-format on */

#define SP_LINK_ID(id, ...) SP_LINK_##id,

typedef enum {
  SP_LINKS(SP_LINK_ID) SP_LINK_LOAD_BF16,
  SP_LINK_STORE,
  SP_LINK_STORE_BF16,
  SP_LINK_END
} SpLinkCode;

typedef struct {
  uint16_t slot;
  uint16_t step; /* the size of a tensor's element, or 0 for a slot that holds just one chunk */
} SpLinkOperand;

typedef struct {
  uint32_t code;
  SpLinkOperand a, b;
} SpLink;

typedef struct {
  int64_t chunk; /* in elements */

  /* Over `count` elements, a multiple of the chunk. With `streaming`, the outputs start on a cache line
   * and are written as by SpMoveKernels.stream. */
  void (*run)(const SpLink *links, char *const *slots, int64_t count, bool streaming);
} SpChainKernels;

SP_DECLARE_KERNELS(SpChainKernels, sp_chain_kernels);

#endif
