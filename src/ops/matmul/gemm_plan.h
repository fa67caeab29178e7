/* What gemm_plan.c decides and gemm_run.c carries out.
 *
 * The unit of work is a block of one result. For each block of k, its columns of b are packed into panels
 * that stay in the second-level cache, and its rows of a, read where they lie, pass over those in tiles. */
#ifndef SP_OPS_MATMUL_GEMM_PLAN_H
#define SP_OPS_MATMUL_GEMM_PLAN_H

#include "base/thresholds.h"
#include "kernel/loop.h"
#include "ops/matmul/gemm.h"

typedef struct {
  SpGemm gemm;
  const SpMatmulLoops *loops;
  int64_t size;  /* of a sum */
  SpLoop narrow; /* from the sums to the result, if their types differ; a block is then summed in scratch
                    memory */
  bool few_rows; /* for multiply_rows */
  bool packs_a, packs_b, packs_bias;
  bool keeps_b;       /* all k rows of a block's columns are packed at once, and may serve the next block */
  int64_t pass_depth; /* how much of k one run of the loop adds: less than all, if a deep product may pause */
  int64_t a_width, b_width; /* of packed rows */
  int64_t block_rows, block_columns, row_blocks;
  int64_t packed_columns;                       /* of b, at one time */
  int64_t a_offset, bias_offset, staged_offset; /* in scratch memory, which starts with b */
  SpParallelLoop loop;                          /* over column blocks, then items, then row blocks */
} SpGemmPlan;

#endif
