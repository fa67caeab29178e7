/* Arithmetic between a dense array and one element of its type, as between a row and its part of a broadcast
 * column. Each gives the bits that the usual loop would, had the element been repeated first. */
#ifndef SP_KERNEL_BROADCAST_H
#define SP_KERNEL_BROADCAST_H

#include "kernel/loop.h"
#include "kernel/operations.h"

typedef struct {
  /* of[type][operation][k] takes one element as operand k. It is NULL if there is no such loop. */
  SpLoop of[SP_COMPUTING_DTYPES][SP_OP_COUNT][2];
} SpBroadcastKernels;

SP_DECLARE_KERNELS(SpBroadcastKernels, sp_broadcast_kernels);

#endif
