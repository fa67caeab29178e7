/* Transposing in registers.
 *
 * A piece of 16 bytes holds n elements, and n pieces are a square. Zipping the square's first half with
 * its second, log2(n) times over, transposes it. SSE2 and NEON zip in one instruction, and AVX2 does two
 * squares side by side. AVX-512 runs the AVX2 code, which is already faster than memory. */
#include "base/checked.h"
#include "kernel/copy.h"

#include <string.h>

#ifdef __AVX2__
#include <immintrin.h>
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

typedef uint8_t Vector __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t Vector16 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t Vector32 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t Vector64 __attribute__((vector_size(VECTOR_BYTES)));

/* The indices that take elements in turn from two vectors of `n`, starting at `first`. */
#define PAIRS_1(n, first) (first), (n) + (first)
#define PAIRS_2(n, first) PAIRS_1(n, first), PAIRS_1(n, (first) + 1)
#define PAIRS_4(n, first) PAIRS_2(n, first), PAIRS_2(n, (first) + 2)
#define PAIRS_8(n, first) PAIRS_4(n, first), PAIRS_4(n, (first) + 4)

/* The same for the lower or upper `half` of each piece, which has `pairs` elements. */
#if VECTOR_BYTES == 32
#define ZIPPED(pairs, half)                                                                                  \
  PAIRS_##pairs(4 * (pairs), (half) * (pairs)), PAIRS_##pairs(4 * (pairs), ((half) + 2) * (pairs))
#else
#define ZIPPED(pairs, half) PAIRS_##pairs(2 * (pairs), (half) * (pairs))
#endif

#ifdef __clang__
#define SHUFFLE(Type, a, b, ...) (Vector) __builtin_shufflevector((Type)(a), (Type)(b), __VA_ARGS__)
#else
#define SHUFFLE(Type, a, b, ...) (Vector) __builtin_shuffle((Type)(a), (Type)(b), (Type){__VA_ARGS__})
#endif

SP_SPECIALISED Vector zip_lower(Vector a, Vector b, int width) {
  switch (width) {
  case 1: return SHUFFLE(Vector, a, b, ZIPPED(8, 0));
  case 2: return SHUFFLE(Vector16, a, b, ZIPPED(4, 0));
  case 4: return SHUFFLE(Vector32, a, b, ZIPPED(2, 0));
  default: return SHUFFLE(Vector64, a, b, ZIPPED(1, 0));
  }
}

SP_SPECIALISED Vector zip_upper(Vector a, Vector b, int width) {
  switch (width) {
  case 1: return SHUFFLE(Vector, a, b, ZIPPED(8, 1));
  case 2: return SHUFFLE(Vector16, a, b, ZIPPED(4, 1));
  case 4: return SHUFFLE(Vector32, a, b, ZIPPED(2, 1));
  default: return SHUFFLE(Vector64, a, b, ZIPPED(1, 1));
  }
}

/* One piece for each square: from rows[0], and if there is a second square, from rows[n]. */
SP_SPECIALISED Vector load_pieces(const char *from, const int64_t *rows, int n) {
#if VECTOR_BYTES == 32
  __m128i first = _mm_loadu_si128((const __m128i *)(from + rows[0]));
  __m128i second = _mm_loadu_si128((const __m128i *)(from + rows[n]));
  return (Vector)_mm256_inserti128_si256(_mm256_castsi128_si256(first), second, 1);
#else
  (void)n;
  Vector piece;
  memcpy(&piece, from + rows[0], sizeof piece);
  return piece;
#endif
}

SP_SPECIALISED void transpose_block(char *to, const int64_t *to_rows, const char *from,
                                    const int64_t *from_rows, int width) {
  const int n = SP_PIECE_BYTES / width;
  Vector rows[SP_PIECE_BYTES], zipped[SP_PIECE_BYTES];
#pragma GCC unroll 16
  for (int k = 0; k < n; k++) rows[k] = load_pieces(from, from_rows + k, n);
#pragma GCC unroll 4
  for (int round = 0; round < __builtin_ctz((unsigned)n); round++) {
#pragma GCC unroll 8
    for (int k = 0; k < n / 2; k++) {
      zipped[k + k] = zip_lower(rows[k], rows[k + n / 2], width);
      zipped[k + k + 1] = zip_upper(rows[k], rows[k + n / 2], width);
    }
#pragma GCC unroll 16
    for (int k = 0; k < n; k++) rows[k] = zipped[k];
  }
#pragma GCC unroll 16
  for (int k = 0; k < n; k++) memcpy(to + to_rows[k], &rows[k], sizeof(Vector));
}

/* The last block in each direction steps back to fit, and so writes some elements a second time. */
SP_SPECIALISED void transpose_width(SpPass pass, char *to, const char *from, SpPrefetch prefetch, int width) {
  enum { STRIDE = 16 }; /* elements across for each turn of the loop, which is too dear for one small block */
  const int64_t across = SP_PIECE_BYTES / width, down = VECTOR_BYTES / width;
  int64_t turns = pass.layers * sp_ceil_div(pass.from_run, STRIDE) * sp_ceil_div(pass.to_run, down);
  int64_t rate = sp_prefetch_rate(&prefetch, turns);
  for (int64_t layer = 0; layer < pass.layers; layer++) {
    for (int64_t next_j = 0; next_j < pass.to_run; next_j += down) {
      int64_t j = sp_min(next_j, pass.to_run - down), i = 0;
      char *out = to + pass.to_layers[layer] + j * width;
      const char *in = from + pass.from_layers[layer];
      const int64_t *restrict rows = pass.from_rows + j;
      for (; i + STRIDE <= pass.from_run; i += STRIDE) {
        sp_prefetch(&prefetch, rate);
#pragma GCC unroll 8
        for (int64_t k = 0; k < STRIDE; k += across)
          transpose_block(out, pass.to_rows + i + k, in + (i + k) * width, rows, width);
      }
      if (i < pass.from_run) sp_prefetch(&prefetch, rate);
      for (; i < pass.from_run; i += across) {
        int64_t last = sp_min(i, pass.from_run - across);
        transpose_block(out, pass.to_rows + last, in + last * width, rows, width);
      }
    }
  }
}

static void transpose(const SpPass *pass, char *to, const char *from, SpPrefetch prefetch) {
  switch (pass->width) {
  case 1: transpose_width(*pass, to, from, prefetch, 1); break;
  case 2: transpose_width(*pass, to, from, prefetch, 2); break;
  case 4: transpose_width(*pass, to, from, prefetch, 4); break;
  default: transpose_width(*pass, to, from, prefetch, 8);
  }
}

/* Goes down the source a cache line of each row at a time. Without tables, the offsets stay in registers. */
SP_SPECIALISED void transpose_matrix_width(char *to, int64_t to_step, const char *from, int64_t from_step,
                                           int64_t rows, int64_t columns, int width) {
  enum { FOLLOWED_ROWS = 64 }; /* by the processor's own prefetcher */
  const int64_t across = SP_PIECE_BYTES / width, down = VECTOR_BYTES / width, line = SP_CACHE_LINE / width;
  int64_t from_rows[VECTOR_BYTES], to_rows[SP_PIECE_BYTES];
  for (int64_t k = 0; k < down; k++) from_rows[k] = k * from_step;
  for (int64_t k = 0; k < across; k++) to_rows[k] = k * to_step;
  for (int64_t first = 0; first < columns; first += line) {
    for (int64_t next_j = 0; next_j < rows; next_j += down) {
      int64_t j = sp_min(next_j, rows - down);
      const char *in = from + j * from_step;
      if (rows > FOLLOWED_ROWS)
        for (int64_t k = 0; k < down; k++)
          __builtin_prefetch(in + from_rows[k] + (first + 2 * line) * width, 0, 2);
#pragma GCC unroll 1
      for (int64_t next_i = first; next_i < sp_min(first + line, columns); next_i += across) {
        int64_t i = sp_min(next_i, columns - across);
        transpose_block(to + i * to_step + j * width, to_rows, in + i * width, from_rows, width);
      }
    }
  }
}

static void transpose_matrix(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t rows,
                             int64_t columns, int width) {
  switch (width) {
  case 1: transpose_matrix_width(to, to_step, from, from_step, rows, columns, 1); break;
  case 2: transpose_matrix_width(to, to_step, from, from_step, rows, columns, 2); break;
  case 4: transpose_matrix_width(to, to_step, from, from_step, rows, columns, 4); break;
  default: transpose_matrix_width(to, to_step, from, from_step, rows, columns, 8);
  }
}

/* Interleaves a vector from each of n rows into one run, or the reverse. Every count here is a constant, from
 * which the compiler works out the shuffles. */
SP_SPECIALISED void interleave_block(char *restrict to, const char *restrict from,
                                     const int64_t *restrict rows, bool reverse, int n, int width) {
  SP_SIMD
  for (int64_t e = 0; e < VECTOR_BYTES / width; e++) {
    for (int k = 0; k < n; k++) {
      int64_t interleaved = (e * n + k) * width, single = rows[k] + e * width;
      memcpy(to + (reverse ? single : interleaved), from + (reverse ? interleaved : single), (size_t)width);
    }
  }
}

SP_SPECIALISED void interleave_rows(SpPass pass, char *to, const char *from, SpPrefetch prefetch,
                                    bool reverse, int n, int width) {
  int64_t bytes = (reverse ? pass.to_run : pass.from_run) * width, rows[SP_MAX_INTERLEAVED];
  memcpy(rows, reverse ? pass.to_rows : pass.from_rows, sizeof *rows * (size_t)n);
  int64_t rate = sp_prefetch_rate(&prefetch, pass.layers * sp_ceil_div(bytes, VECTOR_BYTES));
  for (int64_t layer = 0; layer < pass.layers; layer++) {
    char *out = to + pass.to_layers[layer];
    const char *in = from + pass.from_layers[layer];
    for (int64_t next = 0; next < bytes; next += VECTOR_BYTES) {
      int64_t at = sp_min(next, bytes - VECTOR_BYTES);
      sp_prefetch(&prefetch, rate);
      interleave_block(out + (reverse ? at : at * n), in + (reverse ? at * n : at), rows, reverse, n, width);
    }
  }
}

SP_SPECIALISED void interleave_width(const SpPass *pass, char *to, const char *from, SpPrefetch prefetch,
                                     bool reverse, int width) {
  switch (reverse ? pass->from_run : pass->to_run) {
  case 2: interleave_rows(*pass, to, from, prefetch, reverse, 2, width); break;
  case 3: interleave_rows(*pass, to, from, prefetch, reverse, 3, width); break;
  default: interleave_rows(*pass, to, from, prefetch, reverse, 4, width);
  }
}

SP_SPECIALISED void interleave_pass(const SpPass *pass, char *to, const char *from, SpPrefetch prefetch,
                                    bool reverse) {
  switch (pass->width) {
  case 1: interleave_width(pass, to, from, prefetch, reverse, 1); break;
  case 2: interleave_width(pass, to, from, prefetch, reverse, 2); break;
  case 4: interleave_width(pass, to, from, prefetch, reverse, 4); break;
  default: interleave_width(pass, to, from, prefetch, reverse, 8);
  }
}

static void interleave(const SpPass *pass, char *to, const char *from, SpPrefetch prefetch) {
  interleave_pass(pass, to, from, prefetch, false);
}

static void deinterleave(const SpPass *pass, char *to, const char *from, SpPrefetch prefetch) {
  interleave_pass(pass, to, from, prefetch, true);
}

#if defined(__SSE2__) && !defined(__SSSE3__)
#define INTERLEAVES_THREE false /* it has no shuffle of bytes */
#else
#define INTERLEAVES_THREE true
#endif

const SpTransposeKernels SP_FOR_ISA(sp_transpose_kernels) = {.transpose = transpose,
                                                             .transpose_matrix = transpose_matrix,
                                                             .interleave = interleave,
                                                             .deinterleave = deinterleave,
                                                             .interleaves_three = INTERLEAVES_THREE,
                                                             .vector_bytes = VECTOR_BYTES};
