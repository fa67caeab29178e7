#include "tensor/copy/passes.h"

/* Bit k stands for axis k. A tile is too small to have 32 axes. */
typedef uint32_t AxisSet;

static bool has(AxisSet set, int axis) { return set >> axis & 1; }

/* A way to see a box as an SpPass: the axes that are contiguous on either side. The rest are layers. */
typedef struct {
  SpAxisList run[2];
  int64_t cost; /* in bytes that go through registers, or NO_WAY */
} Way;

#define NO_WAY (INT64_MAX / 4)

/* Below this many elements, a search for two passes takes longer than a gather. */
#define WORTH_TWO_PASSES 4096

static int64_t list_size(const SpBox *box, const SpAxisList *list) {
  int64_t size = 1;
  for (int i = 0; i < list->count; i++) size *= box->axes[list->axes[i]].size;
  return size;
}

static AxisSet set_of(const SpAxisList *list) {
  AxisSet set = 0;
  for (int i = 0; i < list->count; i++) set |= (AxisSet)1 << list->axes[i];
  return set;
}

/* The longest run of axes that is contiguous on this side. */
static void find_run(const SpBox *box, SpBoxSide side, SpAxisList *run) {
  int64_t bytes = box->width;
  run->count = 0;
  for (int k = 0; k < box->rank; k++) {
    if (box->axes[k].step[side] != bytes || box->axes[k].back[side] != 0) continue;
    run->axes[run->count++] = k;
    bytes *= box->axes[k].size;
    k = -1;
  }
}

static int64_t round_up(int64_t bytes, int64_t power_of_two) {
  return (bytes + power_of_two - 1) & -power_of_two;
}

/* Where the two runs meet, each must stop short of the other. This finds the cut that wastes least. */
static Way best_transpose(const SpBox *box, int64_t vector_bytes) {
  Way way = {.cost = NO_WAY};
  SpAxisList *reads = &way.run[SP_FROM], *writes = &way.run[SP_TO];
  find_run(box, SP_FROM, reads);
  find_run(box, SP_TO, writes);
  int best_reads = 0, best_writes = 0;
  int64_t count = sp_box_count(box), read = 1;
  AxisSet taken = 0;
  for (int r = 0; r < reads->count; r++) {
    read *= box->axes[reads->axes[r]].size;
    taken |= (AxisSet)1 << reads->axes[r];
    int64_t written = 1;
    for (int w = 0; w < writes->count && !has(taken, writes->axes[w]); w++) {
      written *= box->axes[writes->axes[w]].size;
      if (read * box->width < SP_PIECE_BYTES || written * box->width < vector_bytes) continue;
      /* Starting a row of blocks costs about half a block. */
      int64_t cost = count / (read * written) *
                     (round_up(read * box->width, SP_PIECE_BYTES) + SP_PIECE_BYTES / 2) *
                     round_up(written * box->width, vector_bytes) / box->width;
      if (cost > way.cost) continue;
      way.cost = cost;
      best_reads = r + 1;
      best_writes = w + 1;
    }
  }
  reads->count = best_reads;
  writes->count = best_writes;
  return way;
}

/* A few rows that are woven together on this side: there, a narrow run goes on into the other side's run. */
static Way weaving(const SpBox *box, SpBoxSide side, const SpTransposeKernels *kernels) {
  Way way = {.cost = NO_WAY};
  SpAxisList *narrow = &way.run[side], *wide = &way.run[!side];
  find_run(box, side, narrow);
  find_run(box, !side, wide);
  int rows = 0, shared = 0;
  while (rows < narrow->count && wide->count > 0 && narrow->axes[rows] != wide->axes[0]) rows++;
  while (shared < wide->count && rows + shared < narrow->count &&
         narrow->axes[rows + shared] == wide->axes[shared])
    shared++;
  narrow->count = rows;
  wide->count = shared;
  int64_t length = list_size(box, wide), bytes = length * box->width;
  int64_t woven = list_size(box, narrow), vector_bytes = kernels->vector_bytes;
  if (woven >= 2 && woven <= SP_MAX_INTERLEAVED && (woven != 3 || kernels->weaves_three) &&
      bytes >= vector_bytes)
    way.cost = sp_box_count(box) / length * (round_up(bytes, vector_bytes) + vector_bytes / 2);
  return way;
}

static Way gathering(const SpBox *box) {
  Way way = {.cost = 0};
  SpAxisList *writes = &way.run[SP_TO];
  find_run(box, SP_TO, writes);
  int longest = writes->count;
  for (writes->count = 0; writes->count < longest && list_size(box, writes) < 32;) writes->count++;
  return way;
}

/* Widens a block, along the tile's run on one side, until it has `bytes` in a row there. */
static void widen_block(const SpBox *tile, const SpAxisList *run, int64_t bytes, int64_t *block) {
  int64_t wanted = bytes / tile->width;
  for (int i = 0; i < run->count && wanted > 1; i++) {
    int k = run->axes[i];
    block[k] = sp_max(block[k], sp_min(wanted, tile->axes[k].size));
    wanted = sp_ceil_div(wanted, tile->axes[k].size);
  }
}

typedef struct {
  SpBox boxes[2];
  Way ways[2];
  int64_t middle_bytes;
} TwoPasses;

/* Adds an axis of the tile to both passes, with this step in the memory between them. */
static void add_through_middle(TwoPasses *two, SpBoxAxis axis, int64_t step) {
  SpBoxAxis first = axis, second = axis;
  first.step[SP_TO] = second.step[SP_FROM] = step;
  first.back[SP_TO] = second.back[SP_FROM] = 0;
  sp_box_add(&two->boxes[0], first);
  sp_box_add(&two->boxes[1], second);
}

static int64_t try_block(const SpBox *tile, const int64_t *block, int64_t vector_bytes, TwoPasses *two) {
  for (int pass = 0; pass < 2; pass++) {
    two->boxes[pass].rank = 0;
    two->boxes[pass].width = tile->width;
  }
  int64_t step = tile->width;
  for (int k = 0; k < tile->rank; k++) {
    SpBoxAxis copies = sp_axis_of_blocks(tile->axes[k], block[k]);
    add_through_middle(two, copies, step);
    step *= copies.size;
  }
  /* An odd number of lines, so that the rows do not compete for one set of the cache. */
  step = round_up(step, SP_CACHE_LINE) | SP_CACHE_LINE;
  for (int k = 0; k < tile->rank; k++) {
    SpBoxAxis within = tile->axes[k];
    within.size = block[k];
    add_through_middle(two, within, step);
    step *= block[k];
  }
  two->middle_bytes = step;
  for (int pass = 0; pass < 2; pass++) two->ways[pass] = best_transpose(&two->boxes[pass], vector_bytes);
  return two->ways[0].cost + two->ways[1].cost;
}

/* A larger block wastes less at the ends of its runs, but leaves fewer copies to fill a vector. */
static int64_t best_two_passes(const SpBox *tile, int64_t vector_bytes, TwoPasses *two) {
  static const int vectors[] = {1, 2, 3, 6};
  SpAxisList reads, writes;
  find_run(tile, SP_FROM, &reads);
  find_run(tile, SP_TO, &writes);
  int64_t best_cost = NO_WAY, best[SP_MAX_RANK], block[SP_MAX_RANK];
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
  return best_cost < NO_WAY ? try_block(tile, best, vector_bytes, two) : NO_WAY;
}

/* The offset, on one side, of every position along these axes. */
static int64_t *tabulate(SpRuntime *rt, const SpBox *box, const SpAxisList *list, SpBoxSide side) {
  int64_t *table = sp_alloc(rt, list_size(box, list), sizeof *table);
  if (!table) return NULL;
  int64_t filled = 1;
  table[0] = 0;
  for (int i = 0; i < list->count; i++) {
    SpBoxAxis axis = box->axes[list->axes[i]];
    for (int64_t position = 1; position < axis.size; position++) {
      int64_t offset = sp_axis_offset(&axis, side, position);
      for (int64_t j = 0; j < filled; j++) table[position * filled + j] = table[j] + offset;
    }
    filled *= axis.size;
  }
  return table;
}

static bool add_pass(SpRuntime *rt, const SpBox *box, const Way *way, SpPasses *plan) {
  AxisSet in_runs = set_of(&way->run[SP_FROM]) | set_of(&way->run[SP_TO]);
  SpAxisList layers = {0};
  for (int k = 0; k < box->rank; k++)
    if (!has(in_runs, k)) layers.axes[layers.count++] = k;
  SpPass *pass = &plan->passes[plan->count++];
  *pass = (SpPass){.width = box->width,
                   .layers = list_size(box, &layers),
                   .from_run = list_size(box, &way->run[SP_FROM]),
                   .to_run = list_size(box, &way->run[SP_TO]),
                   .from_layers = tabulate(rt, box, &layers, SP_FROM),
                   .to_layers = tabulate(rt, box, &layers, SP_TO),
                   .from_rows = tabulate(rt, box, &way->run[SP_TO], SP_FROM),
                   .to_rows = tabulate(rt, box, &way->run[SP_FROM], SP_TO)};
  return pass->from_layers && pass->to_layers && pass->from_rows && pass->to_rows;
}

/* The same box, with an element of, say, 6 bytes seen as three of 2. */
static void split_element(const SpBox *box, SpBox *split) {
  int64_t width = box->width & -box->width;
  split->rank = 0;
  split->width = width;
  sp_box_add(split, (SpBoxAxis){.size = box->width / width, .step = {width, width}});
  for (int k = 0; k < box->rank; k++) sp_box_add(split, box->axes[k]);
}

static bool choose_passes(SpRuntime *rt, const SpBox *tile, SpPasses *plan) {
  const SpTransposeKernels *kernels = SP_KERNELS(rt->isa, sp_transpose_kernels);
  if (tile->width <= 8) {
    SpBox box;
    TwoPasses two;
    split_element(tile, &box);
    int64_t count = sp_box_count(tile), bytes = count * tile->width;
    /* One element costs a gather what about 14 bytes cost a transpose. */
    int64_t limit = count * (box.width == tile->width ? 14 : 22);
    Way one = best_transpose(&box, kernels->vector_bytes);
    plan->run = kernels->transpose;
    for (SpBoxSide side = SP_TO; side <= SP_FROM; side++) {
      Way woven = weaving(&box, side, kernels);
      if (woven.cost >= one.cost) continue;
      one = woven;
      plan->run = side == SP_TO ? kernels->interleave : kernels->deinterleave;
    }
    if (sp_min(one.cost, limit) > 5 * bytes / 2 && count >= WORTH_TWO_PASSES &&
        best_two_passes(&box, kernels->vector_bytes, &two) < sp_min(one.cost, limit)) {
      plan->run = kernels->transpose;
      plan->middle_bytes = two.middle_bytes;
      return add_pass(rt, &two.boxes[0], &two.ways[0], plan) &&
             add_pass(rt, &two.boxes[1], &two.ways[1], plan);
    }
    if (one.cost < limit) return add_pass(rt, &box, &one, plan);
  }
  Way way = gathering(tile);
  plan->run = SP_KERNELS(rt->isa, sp_copy_kernels)->gather;
  return add_pass(rt, tile, &way, plan);
}

static bool list_lines(SpRuntime *rt, const SpBox *tile, SpPasses *plan) {
  SpAxisList order;
  sp_box_order(tile, SP_FROM, &order);
  /* Axes that leave no whole line unread make one stretch of memory, and the others repeat it. */
  int64_t stretch = tile->width;
  SpBox lines = {.rank = 1};
  for (int i = 0; i < order.count; i++) {
    SpBoxAxis axis = tile->axes[order.axes[i]];
    if (axis.step[SP_FROM] < stretch + SP_CACHE_LINE)
      stretch += (axis.size - 1) * axis.step[SP_FROM];
    else
      sp_box_add(&lines, axis);
  }
  /* It may start anywhere in a line, so its last byte counts too. */
  int64_t count = sp_ceil_div(stretch - 1, SP_CACHE_LINE) + 1;
  lines.axes[0] = (SpBoxAxis){.size = count,
                              .step[SP_FROM] = SP_CACHE_LINE,
                              .back[SP_FROM] = (count - 1) * SP_CACHE_LINE - (stretch - 1)};
  for (order.count = 0; order.count < lines.rank; order.count++) order.axes[order.count] = order.count;
  plan->line_count = sp_box_count(&lines);
  plan->lines = tabulate(rt, &lines, &order, SP_FROM);
  return plan->lines != NULL;
}

bool sp_plan_passes(SpRuntime *rt, const SpBox *tile, bool prefetch, SpPasses *plan) {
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

void sp_run_passes(const SpPasses *plan, char *buffer, char *middle, const char *from, SpAhead ahead) {
  if (plan->count == 1) {
    plan->run(&plan->passes[0], buffer, from, ahead);
    return;
  }
  plan->run(&plan->passes[0], middle, from, sp_take_ahead(&ahead, 50));
  plan->run(&plan->passes[1], buffer, middle, ahead);
}
