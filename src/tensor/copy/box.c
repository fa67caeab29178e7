#include "tensor/copy/box.h"

SpBoxAxis sp_axis_of_blocks(SpBoxAxis axis, int64_t length) {
  SpBoxAxis blocks = {.size = sp_ceil_div(axis.size, length)};
  for (int side = SP_TO; side <= SP_FROM; side++) {
    blocks.step[side] = axis.step[side] * length;
    blocks.back[side] = axis.step[side] * (blocks.size * length - axis.size);
  }
  return blocks;
}

void sp_box_simplify(SpBox *box) {
  SpBoxAxis *axes = box->axes;
  for (int k = 1; k < box->rank; k++) {
    SpBoxAxis axis = axes[k];
    int place = k;
    for (; place > 0 && axes[place - 1].step[SP_TO] > axis.step[SP_TO]; place--)
      axes[place] = axes[place - 1];
    axes[place] = axis;
  }
  int rank = 0;
  for (int k = 0; k < box->rank; k++) {
    SpBoxAxis *inner = &axes[rank > 0 ? rank - 1 : 0];
    if (rank == 0 && axes[k].step[SP_TO] == box->width && axes[k].step[SP_FROM] == box->width)
      box->width *= axes[k].size;
    else if (rank > 0 && axes[k].step[SP_TO] == inner->step[SP_TO] * inner->size &&
             axes[k].step[SP_FROM] == inner->step[SP_FROM] * inner->size)
      inner->size *= axes[k].size;
    else
      axes[rank++] = axes[k];
  }
  box->rank = rank;
}

void sp_box_order(const SpBox *box, SpBoxSide side, SpAxisList *order) {
  order->count = 0;
  for (int k = 0; k < box->rank; k++) {
    int64_t step = box->axes[k].step[side];
    if (step == 0) continue;
    int place = order->count++;
    for (; place > 0 && box->axes[order->axes[place - 1]].step[side] > step; place--)
      order->axes[place] = order->axes[place - 1];
    order->axes[place] = k;
  }
}

void sp_box_longest_first(SpBox *box) {
  for (int k = 1; k < box->rank; k++) {
    if (box->axes[k].size <= box->axes[0].size) continue;
    SpBoxAxis longer = box->axes[k];
    box->axes[k] = box->axes[0];
    box->axes[0] = longer;
  }
}

void sp_box_walk(const SpBox *box, void (*move)(const SpRow *, char *, const char *), char *to,
                 const char *from, int64_t first, int64_t count, SpAhead *ahead) {
  const SpBoxAxis *axes = box->axes;
  if (box->rank < 1) {
    move(&(SpRow){.count = 1, .width = box->width, .ahead = ahead}, to, from);
    return;
  }
  int64_t index[SP_MAX_RANK], to_at = 0, from_at = 0;
  for (int k = 0; k < box->rank; k++) {
    index[k] = 0;
    if (first == 0) continue;
    index[k] = first % axes[k].size;
    first /= axes[k].size;
    to_at += index[k] * axes[k].step[SP_TO];
    from_at += index[k] * axes[k].step[SP_FROM];
  }
  SpRow row = {.width = box->width,
               .ahead = ahead,
               .to_step = axes[0].step[SP_TO],
               .from_step = axes[0].step[SP_FROM]};
  for (int64_t skipped = index[0]; count > 0; count -= row.count, skipped = 0) {
    row.count = sp_min(count, axes[0].size - skipped);
    move(&row, to + to_at, from + from_at);
    to_at -= skipped * row.to_step;
    from_at -= skipped * row.from_step;
    for (int k = 1; k < box->rank; k++) {
      int64_t moved = ++index[k] < axes[k].size ? 1 : 1 - axes[k].size;
      to_at += moved * axes[k].step[SP_TO];
      from_at += moved * axes[k].step[SP_FROM];
      if (moved == 1) break;
      index[k] = 0;
    }
  }
}
