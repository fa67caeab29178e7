/* Loops that move elements without looking at them. An element is any number of bytes, its `width`,
 * and needs no alignment. Steps and offsets are in bytes. */
#ifndef SP_KERNEL_COPY_H
#define SP_KERNEL_COPY_H

#include "kernel/isa.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* A transposing pass reads each row in pieces of this many bytes. */
#define SP_PIECE_BYTES 16

/* The most rows that a pass can interleave. */
#define SP_MAX_INTERLEAVED 4

/* Cache lines that will be needed next. A pass asks for a few at each step, so that memory is busy
 * while it computes: no hardware prefetcher can follow a tile's hundreds of rows. */
typedef struct {
  const char *base;
  const int64_t *next, *end; /* offsets */
} SpPrefetch;

/* `count` evenly spaced elements. */
typedef struct {
  int64_t count, width, to_step, from_step;
  SpPrefetch *prefetch; /* for `stream`; may be NULL */
} SpRow;

/* A stack of matrices, with a table of offsets for every direction that is not contiguous. So each of
 * its three directions may stand for any number of a tensor's axes. Element (layer, j, i) goes
 *   from  from_layers[layer] + from_rows[j] + i * width
 *   to    to_layers[layer] + to_rows[i] + j * width. */
typedef struct {
  int64_t width;
  int64_t layers, from_run, to_run; /* how many values layer, i and j take */
  int64_t *from_layers, *to_layers, *from_rows, *to_rows;
} SpPass;

typedef void (*SpRunPass)(const SpPass *pass, char *to, const char *from, SpPrefetch prefetch);

typedef struct {
  void (*move)(const SpRow *row, char *to, const char *from);

  /* The same past the cache, for wide elements. Call `fence` before another thread reads the result. */
  void (*stream)(const SpRow *row, char *to, const char *from);
  void (*fence)(void);

  /* For a `from_run` of 1, and any width. */
  SpRunPass gather;
} SpCopyKernels;

typedef struct {
  /* For widths of 1, 2, 4 and 8, a `from_run` of at least a piece, and a `to_run` of at least a vector. */
  SpRunPass transpose;

  /* The same on one matrix whose rows are evenly spaced. `rows` and `columns` are the source's,
   * and stand for `to_run` and `from_run`. */
  void (*transpose_matrix)(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t rows,
                           int64_t columns, int width);

  /* For the same widths, when one run is from 2 to SP_MAX_INTERLEAVED, the other is at least a vector, and
   * the short rows follow each other without a gap. They are the destination's for `interleave`. */
  SpRunPass interleave, deinterleave;
  bool interleaves_three; /* at speed */

  int64_t vector_bytes;
} SpTransposeKernels;

SP_DECLARE_KERNELS(SpCopyKernels, sp_copy_kernels);
SP_DECLARE_KERNELS(SpTransposeKernels, sp_transpose_kernels);

/* Moves an element of `unit` bytes if it is `exact`. Otherwise it is wider, and the last unit overlaps. */
SP_SPECIALISED void sp_move_element(char *to, const char *from, int64_t width, int unit, bool exact) {
  memcpy(to, from, (size_t)unit);
  if (exact) return;
  for (int64_t i = unit; unit == 32 && i < width - unit; i += unit) {
    memcpy(to + i, from + i, (size_t)unit);
    __asm__(""); /* or the compiler makes a call to memcpy of this short loop */
  }
  memcpy(to + width - unit, from + width - unit, (size_t)unit);
}

/* Splits off the first lines. */
static inline SpPrefetch sp_split_prefetch(SpPrefetch *prefetch, int percent) {
  SpPrefetch first = *prefetch;
  if (first.next) first.end = prefetch->next += (first.end - first.next) * percent / 100;
  return first;
}

/* How many lines each of so many steps must ask for. */
static inline int64_t sp_prefetch_rate(const SpPrefetch *prefetch, int64_t steps) {
  return (prefetch->end - prefetch->next + steps - 1) / steps;
}

static inline void sp_prefetch(SpPrefetch *prefetch, int64_t lines) {
  for (; lines > 0 && prefetch->next < prefetch->end; lines--)
    __builtin_prefetch(prefetch->base + *prefetch->next++, 0, 2);
}

#endif
