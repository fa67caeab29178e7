/* Convolution as the product of the filters, read where they lie, with the windows' planes. A vector's lanes
 * hold neighbouring pixels, so the sums go straight to their places, with any number of filters in a group.
 *
 * A transposed convolution with a stride of s is s ordinary ones along each axis, its *phases*. Each has a
 * stride of 1, takes some of the taps in reverse, and gives every s-th position of the result. */
#ifndef SP_OPS_CONVOLUTION_FORWARD_H
#define SP_OPS_CONVOLUTION_FORWARD_H

#include "ops/convolution/planes.h"

/* The offsets of a block of taps, in the filters and in the planes. */
typedef struct {
  int64_t filter_taps[SP_MATMUL_DEPTH], plane_taps[SP_MATMUL_DEPTH];
} SpTapTables;

typedef struct {
  bool is_small;  /* false; small.c has plans of its own */
  SpAxis axes[2]; /* of the phase with the most taps and windows */
  SpPlanes planes;
  const SpMatmulLoops *loops;
  bool transposed;
  int64_t size[2], phases[2];                    /* of the result */
  int64_t channels, filters;                     /* in a group */
  int64_t group_step, filter_step, channel_step; /* in the filters */
  int64_t block_groups, block_filters;
  bool stages; /* a block is summed in scratch memory, since its sums are not neighbours in the result */
  int64_t staged_pitch, planes_offset, staged_offset;
  int64_t blocks[5]; /* how many there are of filters, columns, rows, groups and images */
  SpParallelLoop loop;
  bool slides;     /* for the kernel that reads the images where they lie */
  bool has_tables; /* that serve every block. Otherwise a worker's scratch memory starts with its own. */
  SpTapTables tables;
} SpConvolutionPlan;

typedef struct {
  SpAxis axes[2];
  int64_t number[2];
  int64_t first_tap, tap_steps[2]; /* offsets in a filter */
} SpPhase;

static inline int64_t sp_block_windows(const SpConvolutionPlan *plan) {
  const SpWindowBlock *block = &plan->planes.block;
  return block->images * block->length[0] * block->length[1];
}

bool sp_plan_forward(SpRuntime *rt, SpCall *call, bool transposed);
bool sp_run_forward(SpRuntime *rt, const SpCall *call);

SpPhase sp_phase_of(const SpCall *call, int64_t y, int64_t x);

/* Fills the tables for `count` taps of a phase, from number `first` on. */
void sp_list_tables(const SpConvolutionPlan *plan, const SpPhase *phase, SpTapTables *tables, int64_t first,
                    int64_t count);

#endif
