#include "tensor/copy/passes.h"
#include "base/thresholds.h"

#include <stdlib.h>

SpTileAxis sp_axis_of_blocks(SpTileAxis axis, int64_t length) {
  SpTileAxis blocks = {.size = sp_ceil_div(axis.size, length)};
  for (int side = SP_TO; side <= SP_FROM; side++) {
    blocks.step[side] = axis.step[side] * length;
    blocks.back[side] = axis.step[side] * (blocks.size * length - axis.size);
  }
  return blocks;
}

void sp_order_axes(const SpTile *tile, SpCopySide side, SpAxisList *order) {
  order->count = 0;
  for (int k = 0; k < tile->rank; k++) {
    int64_t distance = llabs(tile->axes[k].step[side]);
    if (distance == 0) continue;
    int place = order->count++;
    for (; place > 0 && llabs(tile->axes[order->axes[place - 1]].step[side]) > distance; place--)
      order->axes[place] = order->axes[place - 1];
    order->axes[place] = k;
  }
}

/* Bit k stands for axis k. A tile is too small to have 32 axes. */
typedef uint32_t AxisSet;

static bool has(AxisSet set, int axis) { return set >> axis & 1; }

/* A way to see a tile as an SpPass: the axes that are contiguous on either side. The rest are layers. */
typedef struct {
  SpAxisList run[2];
  int64_t cost; /* in bytes that go through registers, or IMPOSSIBLE */
} PassLayout;

#define IMPOSSIBLE (INT64_MAX / 4)

static int64_t list_size(const SpTile *tile, const SpAxisList *list) {
  int64_t size = 1;
  for (int i = 0; i < list->count; i++) size *= tile->axes[list->axes[i]].size;
  return size;
}

static AxisSet set_of(const SpAxisList *list) {
  AxisSet set = 0;
  for (int i = 0; i < list->count; i++) set |= (AxisSet)1 << list->axes[i];
  return set;
}

/* The longest run of axes that is contiguous on this side. */
static void find_run(const SpTile *tile, SpCopySide side, SpAxisList *run) {
  int64_t bytes = tile->width;
  run->count = 0;
  for (int k = 0; k < tile->rank; k++) {
    if (tile->axes[k].step[side] != bytes || tile->axes[k].back[side] != 0) continue;
    run->axes[run->count++] = k;
    bytes *= tile->axes[k].size;
    k = -1;
  }
}

static int64_t round_up(int64_t bytes, int64_t power_of_two) {
  return (bytes + power_of_two - 1) & -power_of_two;
}

/* Where the two runs meet, each must stop short of the other. This finds the cut that wastes least. */
static PassLayout best_transpose(const SpTile *tile, int64_t vector_bytes) {
  PassLayout layout = {.cost = IMPOSSIBLE};
  SpAxisList *reads = &layout.run[SP_FROM], *writes = &layout.run[SP_TO];
  find_run(tile, SP_FROM, reads);
  find_run(tile, SP_TO, writes);
  int best_reads = 0, best_writes = 0;
  int64_t count = sp_tile_count(tile), read = 1;
  AxisSet taken = 0;
  for (int r = 0; r < reads->count; r++) {
    read *= tile->axes[reads->axes[r]].size;
    taken |= (AxisSet)1 << reads->axes[r];
    int64_t written = 1;
    for (int w = 0; w < writes->count && !has(taken, writes->axes[w]); w++) {
      written *= tile->axes[writes->axes[w]].size;
      if (read * tile->width < SP_PIECE_BYTES || written * tile->width < vector_bytes) continue;
      /* Starting a row of blocks costs about half a block. */
      int64_t cost = count / (read * written) *
                     (round_up(read * tile->width, SP_PIECE_BYTES) + SP_PIECE_BYTES / 2) *
                     round_up(written * tile->width, vector_bytes) / tile->width;
      if (cost > layout.cost) continue;
      layout.cost = cost;
      best_reads = r + 1;
      best_writes = w + 1;
    }
  }
  reads->count = best_reads;
  writes->count = best_writes;
  return layout;
}

/* A few rows that are interleaved on this side: there, a narrow run goes on into the other side's run. */
static PassLayout interleaving(const SpTile *tile, SpCopySide side, const SpTransposeKernels *kernels) {
  PassLayout layout = {.cost = IMPOSSIBLE};
  SpAxisList *narrow = &layout.run[side], *wide = &layout.run[!side];
  find_run(tile, side, narrow);
  find_run(tile, !side, wide);
  int rows = 0, shared = 0;
  while (rows < narrow->count && wide->count > 0 && narrow->axes[rows] != wide->axes[0]) rows++;
  while (shared < wide->count && rows + shared < narrow->count &&
         narrow->axes[rows + shared] == wide->axes[shared])
    shared++;
  narrow->count = rows;
  wide->count = shared;
  int64_t length = list_size(tile, wide), bytes = length * tile->width;
  int64_t interleaved = list_size(tile, narrow), vector_bytes = kernels->vector_bytes;
  if (interleaved >= 2 && interleaved <= SP_MAX_INTERLEAVED &&
      (interleaved != 3 || kernels->interleaves_three) && bytes >= vector_bytes)
    layout.cost = sp_tile_count(tile) / length * (round_up(bytes, vector_bytes) + vector_bytes / 2);
  return layout;
}

static PassLayout gathering(const SpTile *tile) {
  PassLayout layout = {.cost = 0};
  SpAxisList *writes = &layout.run[SP_TO];
  find_run(tile, SP_TO, writes);
  int longest = writes->count;
  for (writes->count = 0; writes->count < longest && list_size(tile, writes) < 32;) writes->count++;
  return layout;
}

/* Widens a block, along the tile's run on one side, until it has `bytes` in a row there. */
static void widen_block(const SpTile *tile, const SpAxisList *run, int64_t bytes, int64_t *block) {
  int64_t wanted = bytes / tile->width;
  for (int i = 0; i < run->count && wanted > 1; i++) {
    int k = run->axes[i];
    block[k] = sp_max(block[k], sp_min(wanted, tile->axes[k].size));
    wanted = sp_ceil_div(wanted, tile->axes[k].size);
  }
}

typedef struct {
  SpTile tiles[2];
  PassLayout layouts[2];
  int64_t middle_bytes;
} TwoPasses;

/* Adds an axis of the tile to both passes, with this step in the memory between them. */
static void add_through_middle(TwoPasses *two, SpTileAxis axis, int64_t step) {
  SpTileAxis first = axis, second = axis;
  first.step[SP_TO] = second.step[SP_FROM] = step;
  first.back[SP_TO] = second.back[SP_FROM] = 0;
  sp_tile_add(&two->tiles[0], first);
  sp_tile_add(&two->tiles[1], second);
}

static int64_t try_block(const SpTile *tile, const int64_t *block, int64_t vector_bytes, TwoPasses *two) {
  for (int pass = 0; pass < 2; pass++) {
    two->tiles[pass].rank = 0;
    two->tiles[pass].width = tile->width;
  }
  int64_t step = tile->width;
  for (int k = 0; k < tile->rank; k++) {
    SpTileAxis copies = sp_axis_of_blocks(tile->axes[k], block[k]);
    add_through_middle(two, copies, step);
    step *= copies.size;
  }
  /* An odd number of lines, so that the rows do not compete for one set of the cache. */
  step = round_up(step, SP_CACHE_LINE) | SP_CACHE_LINE;
  for (int k = 0; k < tile->rank; k++) {
    SpTileAxis within = tile->axes[k];
    within.size = block[k];
    add_through_middle(two, within, step);
    step *= block[k];
  }
  two->middle_bytes = step;
  for (int pass = 0; pass < 2; pass++) two->layouts[pass] = best_transpose(&two->tiles[pass], vector_bytes);
  return two->layouts[0].cost + two->layouts[1].cost;
}

/* A larger block wastes less at the ends of its runs, but leaves fewer copies to fill a vector. */
static int64_t best_two_passes(const SpTile *tile, int64_t vector_bytes, TwoPasses *two) {
  static const int vectors[] = {1, 2, 3, 6};
  SpAxisList reads, writes;
  find_run(tile, SP_FROM, &reads);
  find_run(tile, SP_TO, &writes);
  int64_t best_cost = IMPOSSIBLE, best[SP_MAX_RANK], block[SP_MAX_RANK];
  for (size_t r = 0; r < SP_COUNT_OF(vectors); r++) {
    for (size_t w = 0; w < SP_COUNT_OF(vectors); w++) {
      for (int k = 0; k < tile->rank; k++) block[k] = 1;
      widen_block(tile, &reads, vectors[r] * (int64_t)SP_PIECE_BYTES, block);
      widen_block(tile, &writes, vectors[w] * vector_bytes, block);
      int64_t cost = try_block(tile, block, vector_bytes, two);
      if (cost >= best_cost) continue;
      best_cost = cost;
      memcpy(best, block, sizeof *block * (size_t)tile->rank);
    }
  }
  return best_cost < IMPOSSIBLE ? try_block(tile, best, vector_bytes, two) : IMPOSSIBLE;
}

/* The offset, on one side, of every position along these axes. */
static int64_t *tabulate(SpRuntime *rt, const SpTile *tile, const SpAxisList *list, SpCopySide side) {
  int64_t *table = sp_alloc(rt, list_size(tile, list), sizeof *table);
  if (!table) return NULL;
  int64_t filled = 1;
  table[0] = 0;
  for (int i = 0; i < list->count; i++) {
    SpTileAxis axis = tile->axes[list->axes[i]];
    for (int64_t position = 1; position < axis.size; position++) {
      int64_t offset = sp_axis_offset(&axis, side, position);
      for (int64_t j = 0; j < filled; j++) table[position * filled + j] = table[j] + offset;
    }
    filled *= axis.size;
  }
  return table;
}

static bool add_pass(SpRuntime *rt, const SpTile *tile, const PassLayout *layout, SpPasses *plan) {
  AxisSet in_runs = set_of(&layout->run[SP_FROM]) | set_of(&layout->run[SP_TO]);
  SpAxisList layers = {0};
  for (int k = 0; k < tile->rank; k++)
    if (!has(in_runs, k)) layers.axes[layers.count++] = k;
  SpPass *pass = &plan->passes[plan->count++];
  *pass = (SpPass){.width = tile->width,
                   .layers = list_size(tile, &layers),
                   .from_run = list_size(tile, &layout->run[SP_FROM]),
                   .to_run = list_size(tile, &layout->run[SP_TO]),
                   .from_layers = tabulate(rt, tile, &layers, SP_FROM),
                   .to_layers = tabulate(rt, tile, &layers, SP_TO),
                   .from_rows = tabulate(rt, tile, &layout->run[SP_TO], SP_FROM),
                   .to_rows = tabulate(rt, tile, &layout->run[SP_FROM], SP_TO)};
  return pass->from_layers && pass->to_layers && pass->from_rows && pass->to_rows;
}

/* The same tile, with an element of, say, 6 bytes seen as three of 2. */
static void split_element(const SpTile *tile, SpTile *split) {
  int64_t width = tile->width & -tile->width;
  split->rank = 0;
  split->width = width;
  sp_tile_add(split, (SpTileAxis){.size = tile->width / width, .step = {width, width}});
  for (int k = 0; k < tile->rank; k++) sp_tile_add(split, tile->axes[k]);
}

static bool choose_passes(SpRuntime *rt, const SpTile *tile, SpPasses *plan) {
  const SpTransposeKernels *kernels = SP_KERNELS(rt->isa, sp_transpose_kernels);
  if (tile->width <= 8) {
    SpTile split;
    TwoPasses two;
    split_element(tile, &split);
    int64_t count = sp_tile_count(tile), bytes = count * tile->width;
    /* One element costs a gather what about 14 bytes cost a transpose. */
    int64_t limit = count * (split.width == tile->width ? 14 : 22);
    PassLayout one = best_transpose(&split, kernels->vector_bytes);
    plan->run = kernels->transpose;
    for (SpCopySide side = SP_TO; side <= SP_FROM; side++) {
      PassLayout interleaved = interleaving(&split, side, kernels);
      if (interleaved.cost >= one.cost) continue;
      one = interleaved;
      plan->run = side == SP_TO ? kernels->interleave : kernels->deinterleave;
    }
    if (sp_min(one.cost, limit) > 5 * bytes / 2 && count >= SP_MIN_TWO_PASS_COUNT &&
        best_two_passes(&split, kernels->vector_bytes, &two) < sp_min(one.cost, limit)) {
      plan->run = kernels->transpose;
      plan->middle_bytes = two.middle_bytes;
      return add_pass(rt, &two.tiles[0], &two.layouts[0], plan) &&
             add_pass(rt, &two.tiles[1], &two.layouts[1], plan);
    }
    if (one.cost < limit) return add_pass(rt, &split, &one, plan);
  }
  PassLayout layout = gathering(tile);
  plan->run = SP_KERNELS(rt->isa, sp_copy_kernels)->gather;
  return add_pass(rt, tile, &layout, plan);
}

static bool list_lines(SpRuntime *rt, const SpTile *tile, SpPasses *plan) {
  SpAxisList order;
  sp_order_axes(tile, SP_FROM, &order);
  /* Axes that leave no whole line unread make one stretch of memory, and the others repeat it. */
  int64_t stretch = tile->width, start = 0;
  SpTile lines = {.rank = 1};
  for (int i = 0; i < order.count; i++) {
    SpTileAxis axis = tile->axes[order.axes[i]];
    int64_t reach = (axis.size - 1) * axis.step[SP_FROM];
    if (llabs(axis.step[SP_FROM]) < stretch + SP_CACHE_LINE) {
      stretch += llabs(reach);
      start += sp_min(reach, 0);
    } else {
      sp_tile_add(&lines, axis);
    }
  }
  /* It may start anywhere in a line, so its last byte counts too. */
  int64_t count = sp_ceil_div(stretch - 1, SP_CACHE_LINE) + 1;
  lines.axes[0] = (SpTileAxis){.size = count,
                               .step[SP_FROM] = SP_CACHE_LINE,
                               .back[SP_FROM] = (count - 1) * SP_CACHE_LINE - (stretch - 1)};
  for (order.count = 0; order.count < lines.rank; order.count++) order.axes[order.count] = order.count;
  plan->line_count = sp_tile_count(&lines);
  plan->lines = tabulate(rt, &lines, &order, SP_FROM);
  for (int64_t i = 0; plan->lines && i < plan->line_count; i++) plan->lines[i] += start;
  return plan->lines != NULL;
}

bool sp_plan_passes(SpRuntime *rt, const SpTile *tile, bool prefetch, SpPasses *plan) {
  *plan = (SpPasses){0};
  return choose_passes(rt, tile, plan) && (!prefetch || list_lines(rt, tile, plan));
}

void sp_free_passes(SpRuntime *rt, SpPasses *plan) {
  for (SpPass *pass = plan->passes; pass < plan->passes + plan->count; pass++) {
    sp_free(rt, pass->from_layers);
    sp_free(rt, pass->to_layers);
    sp_free(rt, pass->from_rows);
    sp_free(rt, pass->to_rows);
  }
  sp_free(rt, plan->lines);
}

void sp_run_passes(const SpPasses *plan, char *buffer, char *middle, const char *from, SpPrefetch prefetch) {
  if (plan->count == 1) {
    plan->run(&plan->passes[0], buffer, from, prefetch);
    return;
  }
  plan->run(&plan->passes[0], middle, from, sp_split_prefetch(&prefetch, 50));
  plan->run(&plan->passes[1], buffer, middle, prefetch);
}
