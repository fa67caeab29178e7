/* Moving elements one by one. */
#include "kernel/copy.h"
#include "base/checked.h"
#include "kernel/stream.h"

#include <string.h>

SP_SPECIALISED void move_spaced(char *restrict to, int64_t to_step, const char *restrict from,
                                int64_t from_step, int64_t count, int unit) {
  for (int64_t i = 0; i < count; i++) memcpy(to + i * to_step, from + i * from_step, (size_t)unit);
}

/* Takes at least 32 elements. The bulk is stored aligned, and a block at either end overlaps it. */
SP_SPECIALISED void reverse(char *to, const char *from, int64_t count, int unit) {
  const int64_t block = 32 / unit, head = (int64_t)(-(uintptr_t)to % 32) / unit * unit,
                last = (count - block) * unit;
  move_spaced(to, unit, from, -(int64_t)unit, block, unit);
  move_spaced(to + head, unit, from - head, -(int64_t)unit, (count - head / unit) / block * block, unit);
  move_spaced(to + last, unit, from - last, -(int64_t)unit, block, unit);
}

/* With a constant step the compiler can vectorise a broadcast, or the choice of one channel in a
 * few. */
SP_SPECIALISED void move_exact(SpRow row, char *to, const char *from, int unit) {
  int64_t spacing =
      row.to_step == unit && row.count >= 32 && row.from_step % unit == 0 ? row.from_step / unit : 1;
  switch (spacing) {
  case -1: reverse(to, from, row.count, unit); break;
  case 0: move_spaced(to, unit, from, 0, row.count, unit); break;
  case 2: move_spaced(to, unit, from, 2 * (int64_t)unit, row.count, unit); break;
  case 3: move_spaced(to, unit, from, 3 * (int64_t)unit, row.count, unit); break;
  case 4: move_spaced(to, unit, from, 4 * (int64_t)unit, row.count, unit); break;
  default:
#pragma GCC unroll 4
    for (int64_t i = 0; i < row.count; i++)
      memcpy(to + i * row.to_step, from + i * row.from_step, (size_t)unit);
  }
}

/* Reverses packed elements of an odd width, such as pixels, as many at a time as fit a vector. Each step
 * reads and writes a little of the next element too. Returns how many it has moved. */
static int64_t reverse_packed(const SpRow *row, char *to, const char *from) {
#ifdef __SSSE3__
  int width = (int)row->width, group = 16 / width;
  char order[16 + 8];
  for (int first = 0; first < 16; first += width)
    for (int i = 0; i < width; i++) order[first + i] = (char)(16 - first - width + i);
  __m128i shuffle = _mm_loadu_si128((const __m128i *)order);
  int64_t steps = (row->count - 1) / group, step = (int64_t)group * width;
#pragma GCC unroll 4
  for (int64_t i = 0; i < steps; i++) {
    __m128i bytes = _mm_loadu_si128((const __m128i *)(from - i * step + width - 16));
    _mm_storeu_si128((__m128i *)(to + i * step), _mm_shuffle_epi8(bytes, shuffle));
  }
  return steps * group;
#else
  (void)row, (void)to, (void)from;
  return 0;
#endif
}

SP_SPECIALISED void move_inexact(SpRow row, char *to, const char *from, int unit) {
  bool reverses = unit < 8 && row.count >= 32 && row.to_step == row.width && row.from_step == -row.width;
  for (int64_t i = reverses ? reverse_packed(&row, to, from) : 0; i < row.count; i++)
    sp_move_element(to + i * row.to_step, from + i * row.from_step, row.width, unit, false);
}

static void move(const SpRow *row, char *to, const char *from) {
  switch (row->width) {
  case 1: move_exact(*row, to, from, 1); return;
  case 2: move_exact(*row, to, from, 2); return;
  case 4: move_exact(*row, to, from, 4); return;
  case 8: move_exact(*row, to, from, 8); return;
  default: break;
  }
  if (row->width < 4)
    move_inexact(*row, to, from, 2);
  else if (row->width < 8)
    move_inexact(*row, to, from, 4);
  else if (row->width <= 16)
    move_inexact(*row, to, from, 8);
  else if (row->width <= 32)
    move_inexact(*row, to, from, 16);
  else if (row->width <= 512)
    move_inexact(*row, to, from, 32);
  else
    for (int64_t i = 0; i < row->count; i++)
      memcpy(to + i * row->to_step, from + i * row->from_step, (size_t)row->width);
}

SP_SPECIALISED void gather_units(SpPass pass, char *to, const char *from, SpPrefetch prefetch, int unit,
                                 bool exact) {
  int64_t width = exact ? unit : pass.width;
  int64_t batch = sp_ceil_div(4 * SP_CACHE_LINE, width);
  int64_t rate = sp_prefetch_rate(&prefetch, pass.layers * sp_ceil_div(pass.to_run, batch));
  for (int64_t layer = 0; layer < pass.layers; layer++) {
    char *out = to + pass.to_layers[layer];
    const char *in = from + pass.from_layers[layer];
    for (int64_t j = 0; j < pass.to_run;) {
      sp_prefetch(&prefetch, rate);
      int64_t end = sp_min(j + batch, pass.to_run);
#pragma GCC unroll 4
      for (; j < end; j++) sp_move_element(out + j * width, in + pass.from_rows[j], width, unit, exact);
    }
  }
}

static void gather(const SpPass *pass, char *to, const char *from, SpPrefetch prefetch) {
  switch (pass->width) {
  case 1: gather_units(*pass, to, from, prefetch, 1, true); return;
  case 2: gather_units(*pass, to, from, prefetch, 2, true); return;
  case 4: gather_units(*pass, to, from, prefetch, 4, true); return;
  case 8: gather_units(*pass, to, from, prefetch, 8, true); return;
  case 16: gather_units(*pass, to, from, prefetch, 16, true); return;
  default: break;
  }
  if (pass->width < 4)
    gather_units(*pass, to, from, prefetch, 2, false);
  else if (pass->width < 8)
    gather_units(*pass, to, from, prefetch, 4, false);
  else if (pass->width < 16)
    gather_units(*pass, to, from, prefetch, 8, false);
  else if (pass->width <= 32)
    gather_units(*pass, to, from, prefetch, 16, false);
  else
    gather_units(*pass, to, from, prefetch, 32, false);
}

/* Only whole lines can bypass the cache. The broken ones at an element's ends must be read first, and
 * every later store would wait for that, so they are asked for some elements early. */
static inline void fetch_ends(const char *to, int64_t width) {
  if ((uintptr_t)to % SP_CACHE_LINE) __builtin_prefetch(to, 1);
  if ((uintptr_t)(to + width) % SP_CACHE_LINE) __builtin_prefetch(to + width - 1, 1);
}

static void stream(const SpRow *row, char *to, const char *from) {
  enum { EARLY = 12 };
  int64_t width = row->width;
  SpPrefetch prefetch = row->prefetch ? *row->prefetch : (SpPrefetch){0};
  for (int64_t i = 0; i < sp_min(EARLY, row->count); i++) fetch_ends(to + i * row->to_step, width);
  for (int64_t i = 0; i < row->count; i++) {
    char *out = to + i * row->to_step;
    const char *in = from + i * row->from_step;
    if (i + EARLY < row->count) fetch_ends(out + EARLY * row->to_step, width);
    int64_t done = sp_min(width, (int64_t)(-(uintptr_t)out % SP_CACHE_LINE));
    if (done > 0) memcpy(out, in, (size_t)done);
    for (; done + SP_CACHE_LINE <= width; done += SP_CACHE_LINE) {
      if (done & SP_CACHE_LINE) sp_prefetch(&prefetch, 1);
      sp_stream_line(out + done, in + done);
    }
    if (done < width) memcpy(out + done, in + done, (size_t)(width - done));
  }
  if (row->prefetch) *row->prefetch = prefetch;
}

const SpCopyKernels SP_FOR_ISA(sp_copy_kernels) = {
    .move = move, .stream = stream, .fence = sp_stream_fence, .gather = gather};
