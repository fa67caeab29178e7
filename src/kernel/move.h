/* Moving blocks of elements between tensors and the registers of a running program. */
#ifndef SP_KERNEL_MOVE_H
#define SP_KERNEL_MOVE_H

#include "kernel/loop.h"

/* Elements that lie in rows. Both distances are in elements. */
typedef struct {
  int64_t rows, length;
  int64_t row_stride, stride;
} SpPatch;

typedef struct {
  /* These are indexed by the logarithm of the element size. */
  SpLoop copy[4];
  SpLoop fill[4]; /* with the one element at `a` */
  void (*gather[4])(void *dense, const void *spread, const SpPatch *patch);
  void (*scatter[4])(void *spread, const void *dense, const SpPatch *patch);

  /* A copy past the caches, which spares reading the old contents first. Other threads see it
   * only after `finish_streaming`. */
  void (*stream)(void *to, const void *from, int64_t bytes);
  void (*finish_streaming)(void);
} SpMoveKernels;

SP_DECLARE_KERNELS(SpMoveKernels, sp_move_kernels);

/* Asks for memory that lies far enough ahead to have come by the time the arithmetic gets there. It goes to
 * the second-level cache: prefetching into the first measured slower than none at all. */
SP_SPECIALISED void sp_prefetch_ahead(const char *now, int64_t bytes) {
  for (int64_t line = 0; line < bytes; line += SP_CACHE_LINE) __builtin_prefetch(now + 4096 + line, 0, 2);
}

static inline int sp_size_index(SpDtype dtype) { return __builtin_ctz((unsigned)sp_dtype_size(dtype)); }

#endif
