#ifndef SP_KERNEL_LOOP_H
#define SP_KERNEL_LOOP_H

#include "base/dtype.h"
#include "kernel/isa.h"

/* out[i] = f(a[i], b[i], c[i]) for i below n, over dense arrays. Operands that f does not take are
 * ignored. `out` may be an operand of the same element size, but must not overlap one otherwise. */
typedef void (*SpLoop)(void *out, const void *a, const void *b, const void *c, int64_t n);

#define SP_UNUSED __attribute__((unused))

/* The head of such a function. */
#define SP_LOOP(name)                                                                                        \
  SP_UNUSED static void name(void *out, const void *as, SP_UNUSED const void *bs, SP_UNUSED const void *cs,  \
                             int64_t n)

#endif
