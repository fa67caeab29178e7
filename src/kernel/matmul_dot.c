/* A few rows times dense columns, as in x W^T with PyTorch's weights: one agent's layer, or a decoder's.
 *
 * Each lane takes a column, so the weights are transposed in registers on their way. The loads do the first
 * step of that, by putting parts of two columns in one vector. Halves are transposed in pairs, as words. */
#include "kernel/matmul_dot.h"
#include "base/checked.h"

/* Words of a column that are loaded at once. */
#define WORDS (QUADS == 4 ? 8 : 4)

/* The cache holds only a few lines that are a multiple of this many bytes apart. */
#define ALIASED_BYTES 2048

#define PAGE_BYTES 4096
#define MAX_VECTORS (2 * SP_DOT_COLUMNS / SP_LANES)

SP_SPECIALISED SpFloats load_two(const char *first, const char *second) {
#if QUADS == 4
  return _mm512_insertf32x8(_mm512_castps256_ps512(_mm256_loadu_ps((const float *)first)),
                            _mm256_loadu_ps((const float *)second), 1);
#elif QUADS == 2
  return _mm256_loadu2_m128((const float *)second, (const float *)first);
#else
  (void)second;
  return sp_load_floats((const float *)first);
#endif
}

/* Leaves word p of each of SP_LANES columns in words[p]. */
SP_SPECIALISED void load_words(SpFloats *words, const char *column, int64_t step) {
  UNROLLED for (int i = 0; i < WORDS; i++) {
    words[i] = load_two(column, QUADS > 1 ? column + 4 * step : NULL);
    if (i < WORDS - 1) column += i == 3 ? 5 * step : step;
    OPAQUE("+r", column);
  }
  UNROLLED for (int i = 0; i < WORDS; i += 4) transpose_words(words + i);
  UNROLLED for (int i = 0; i < WORDS - 4; i++) {
    SpFloats a = words[i], b = words[i + 4];
    words[i] = SHUFFLE(a, b, ALTERNATE_QUADS(0));
    words[i + 4] = SHUFFLE(a, b, ALTERNATE_QUADS(1));
  }
}

/* The first or the second element in each word. */
SP_SPECIALISED SpFloats element_of(SpFloats words, int second, SpDtype source) {
  if (source == SP_F32) return words;
  if (source == SP_BF16) return (SpFloats)(second ? (SpWords)words & 0xFFFF0000 : (SpWords)words << 16);
  typedef uint16_t Halves __attribute__((vector_size(2 * SP_LANES)));
  Halves halves = __builtin_convertvector((SpWords)words >> (16 * second), Halves);
  return load_halves((const char *)&halves, SP_LANES, SP_F16);
}

/* At most SP_LANES of the last steps of k, for one vector of one row. */
static __attribute__((noinline)) SpFloats add_rest(SpFloats sums, const float *a, SpMatrix b, int count) {
  SpFloats square[SP_LANES];
  const int64_t step = b.column_stride * (b.dtype == SP_F32 ? 4 : 2);
  UNROLLED for (int64_t i = 0; i < SP_LANES; i++) {
    const char *column = b.data + i * step;
    square[i] =
        b.dtype == SP_F32 ? sp_load_first((const float *)column, count) : load_halves(column, count, b.dtype);
  }
  transpose_square(square, 1);
  for (int p = 0; p < count; p++) sums = sp_fma(sp_splat(a[p]), square[p], sums);
  return sums;
}

/* The columns of `vectors` vectors from number j on. If the columns follow each other in memory, this also
 * fetches as many more, in order: the processor's prefetcher cannot follow so many streams that end within a
 * page. */
SP_SPECIALISED void dot_tile(const SpRowProduct *x, int64_t j, int rows, int vectors, SpDtype source) {
  const int64_t size = source == SP_F32 ? 4 : 2, in_word = 4 / size, step = x->b.column_stride * size;
  const char *b = x->b.data + j * step;
  const float *a = (const float *)x->a;
  uintptr_t ahead = (uintptr_t)b + (uintptr_t)(step * vectors * SP_LANES);
  const uintptr_t pace = x->b.column_stride == x->k && step <= PAGE_BYTES ? WORDS * SP_VECTOR_BYTES : 0;
  for (int64_t block = 0; block < x->k; block += SP_MATMUL_DEPTH) {
    SpFloats sums[SP_FEW_ROWS][MAX_VECTORS];
    UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] =
        (SpFloats){0};
    int64_t p = block, end = sp_min(block + SP_MATMUL_DEPTH, x->k);
    for (; p + WORDS * in_word <= end; p += WORDS * in_word) {
      UNROLLED for (int64_t v = 0; v < vectors; v++, ahead += pace) {
        SpFloats words[WORDS];
        if (rows > 1) OPAQUE("+r", a); /* or its elements are kept for the next vector, and spill */
        load_words(words, b + v * SP_LANES * step + p * size, step);
        UNROLLED for (unsigned i = 0; i < WORDS * SP_VECTOR_BYTES; i += SP_CACHE_LINE)
            __builtin_prefetch((const void *)(ahead + i)); /* NOLINT(performance-no-int-to-ptr) */
        UNROLLED for (int i = 0; i < WORDS * in_word; i++) {
          SpFloats weights = element_of(words[i / in_word], i % (int)in_word, source);
          UNROLLED for (int r = 0; r < rows; r++) sums[r][v] =
              sp_fma(sp_splat(a[r * x->a_row_stride + p + i]), weights, sums[r][v]);
        }
      }
    }
    UNROLLED for (int r = 0; r < rows; r++) {
      UNROLLED for (int64_t v = 0; v < vectors; v++) {
        int64_t column = j + v * SP_LANES;
        float *c = (float *)x->c + r * x->c_row_stride + column;
        SpFloats sum = sums[r][v];
        for (int64_t rest = p; rest < end; rest += SP_LANES)
          sum = add_rest(sum, a + r * x->a_row_stride + rest, sp_submatrix(x->b, rest, column),
                         (int)sp_min(end - rest, SP_LANES));
        if (block > 0) sum += sp_load_floats(c);
        if (x->bias && end == x->k) sum += sp_load_floats((const float *)x->bias + column);
        sp_store_floats(c, sum);
      }
    }
  }
}

/* A sum's next step must wait for its last, so one row takes twice the columns. The last tile may overlap the
 * one before it. */
SP_SPECIALISED void dot_rows(const SpRowProduct *x, int rows, SpDtype source) {
  bool aliased = x->b.column_stride * sp_dtype_size(source) % ALIASED_BYTES == 0;
  int64_t j = 0;
  for (; rows == 1 && QUADS > 1 && !aliased && x->n - j >= 2 * SP_DOT_COLUMNS; j += 2 * SP_DOT_COLUMNS)
    dot_tile(x, j, 1, MAX_VECTORS, source);
  for (; j < x->n; j += SP_DOT_COLUMNS)
    dot_tile(x, sp_min(j, x->n - SP_DOT_COLUMNS), rows, MAX_VECTORS / 2, source);
}

SP_SPECIALISED void dot_rows_of(SpRowProduct x, SpDtype source) {
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
  switch (x.m) {
  case 1: dot_rows(&x, 1, source); break;
  case 2: dot_rows(&x, 2, source); break;
  case 3: dot_rows(&x, 3, source); break;
  default: dot_rows(&x, SP_FEW_ROWS, source);
  }
#else
  /* An imitated multiply-add costs far more than the transposing that rows could share. */
  for (; x.m > 0; x.m--, x.a += x.a_row_stride * 4, x.c += x.c_row_stride * 4) dot_rows(&x, 1, source);
#endif
}

void SP_FOR_ISA(sp_dot_rows)(const SpRowProduct *x) {
  if (x->b.dtype == SP_F16)
    dot_rows_of(*x, SP_F16);
  else if (x->b.dtype == SP_BF16)
    dot_rows_of(*x, SP_BF16);
  else
    dot_rows_of(*x, SP_F32);
}
