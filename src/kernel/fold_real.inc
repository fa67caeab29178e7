/* The folds of floats, which widen to f64 as they are loaded. `type` and `fold` are constants throughout. */

#define WIDTH (SP_VECTOR_BYTES / 8)
#define VECTORS (SP_FOLD_LANES / WIDTH)

/* With two vectors for the lanes, each addition would wait for the one before. So two lines take turns. */
#define LINES_TOGETHER (VECTORS == 2 ? 2 : 1)

/* How many rows are read side by side: few enough for the processor's prefetcher to follow. */
#define ROWS_TOGETHER 8

typedef double Doubles __attribute__((vector_size(SP_VECTOR_BYTES), aligned(8)));

SP_SPECIALISED int64_t real_size(SpDtype type) { return type == SP_F64 ? 8 : type == SP_F32 ? 4 : 2; }

SP_SPECIALISED double real_at(SpDtype type, const char *values, int64_t i) {
#ifdef __F16C__
  if (type == SP_F16) return _cvtsh_ss(((const uint16_t *)values)[i]);
  if (type == SP_BF16) return sp_from_bf16(((const uint16_t *)values)[i]);
#endif
  return type == SP_F32 ? ((const float *)values)[i] : ((const double *)values)[i];
}

#if SP_VECTOR_BYTES == 64
SP_SPECIALISED Doubles widen(SpDtype type, const char *from) {
  if (type == SP_F32) return _mm512_cvtps_pd(_mm256_loadu_ps((const float *)from));
  __m128i halves = _mm_loadu_si128((const __m128i *)from);
  if (type == SP_F16) return _mm512_cvtps_pd(_mm256_cvtph_ps(halves));
  /* Moves each bf16 to the top of an f32. A byte of 0x80 selects a zero. */
  __m256i spread = _mm256_setr_epi32(0x01008080, 0x03028080, 0x05048080, 0x07068080, 0x09088080, 0x0B0A8080,
                                     0x0D0C8080, 0x0F0E8080);
  return _mm512_cvtps_pd((__m256)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(halves), spread));
}
#elif SP_VECTOR_BYTES == 32
SP_SPECIALISED Doubles widen(SpDtype type, const char *from) {
  if (type == SP_F32) return _mm256_cvtps_pd(_mm_loadu_ps((const float *)from));
  __m128i halves = _mm_loadl_epi64((const __m128i *)from);
  return _mm256_cvtps_pd(type == SP_F16 ? _mm_cvtph_ps(halves)
                                        : (__m128)_mm_unpacklo_epi16(_mm_setzero_si128(), halves));
}
#else
SP_SPECIALISED Doubles widen(SpDtype type, const char *from) {
#ifdef __SSE2__
  if (type == SP_F32) return _mm_cvtps_pd((__m128)_mm_loadl_epi64((const __m128i *)from));
#endif
  return (Doubles){real_at(type, from, 0), real_at(type, from, 1)};
}
#endif

SP_SPECIALISED Doubles reals_at(SpDtype type, const char *values, int64_t i) {
  return type == SP_F64 ? *(const Doubles *)(values + 8 * i) : widen(type, values + real_size(type) * i);
}

SP_SPECIALISED Doubles splat(double value) { return value - (Doubles){0}; }

/* A narrow sum multiplies by this, since widening keeps AMD's adders busy and leaves the multipliers idle. */
static const volatile double opaque_one = 1;

SP_SPECIALISED double fixed_operand(SpFold fold) { return fold == SP_FOLD_SUM ? opaque_one : 0; }
SP_SPECIALISED bool has_operands(SpFold fold) { return fold >= SP_FOLD_OFFSETS; }

/* These two take scalars and vectors of any width. */
#define JOIN(fold, a, b) ((fold) == SP_FOLD_PRODUCT ? (a) * (b) : (a) + (b))
#define TERM(fold, x, operand)                                                                               \
  ((fold) == SP_FOLD_DOT               ? (x) * (operand)                                                     \
   : (fold) == SP_FOLD_SQUARES         ? (x) * (x)                                                           \
   : (fold) == SP_FOLD_OFFSETS         ? (x) - (operand)                                                     \
   : (fold) == SP_FOLD_SQUARED_OFFSETS ? ((x) - (operand)) * ((x) - (operand))                               \
   : (fold) == SP_FOLD_SCALED_SQUARES  ? ((x) * (operand)) * ((x) * (operand))                               \
                                       : (x))

SP_SPECIALISED double step(SpFold fold, double total, double x, double operand) {
  return JOIN(fold, total, TERM(fold, x, operand));
}

SP_SPECIALISED Doubles step_vector(SpDtype type, SpFold fold, Doubles total, Doubles x, Doubles operand) {
#ifdef __FMA__
  /* The product of two narrow floats is exact in f64, so fusing changes no bit. */
  if (type != SP_F64 && (fold == SP_FOLD_SUM || fold == SP_FOLD_DOT || fold == SP_FOLD_SQUARES))
    return SP_X86(fmadd_pd)(x, fold == SP_FOLD_SQUARES ? x : operand, total);
#endif
  (void)type;
  return JOIN(fold, total, TERM(fold, x, operand));
}

SP_SPECIALISED double join_lanes(SpFold fold, Doubles *lanes) {
  typedef double Pair __attribute__((vector_size(16)));
  for (int half = VECTORS / 2; half > 0; half /= 2)
    for (int v = 0; v < half; v++) lanes[v] = JOIN(fold, lanes[v], lanes[v + half]);
#if SP_VECTOR_BYTES == 64
  __m256d four = JOIN(fold, _mm512_castpd512_pd256(lanes[0]), _mm512_extractf64x4_pd(lanes[0], 1));
#elif SP_VECTOR_BYTES == 32
  __m256d four = lanes[0];
#endif
#if SP_VECTOR_BYTES > 16
  Pair two = JOIN(fold, _mm256_castpd256_pd128(four), _mm256_extractf128_pd(four, 1));
#else
  Pair two = lanes[0];
#endif
  return JOIN(fold, two[0], two[1]);
}

/* Lines */

SP_SPECIALISED void fold_lines_together(SpDtype type, SpFold fold, const SpFoldTask *t, int64_t first,
                                        int count, double fixed) {
  const char *values = t->values + first * t->pitch;
  const char *partner = fold == SP_FOLD_DOT ? t->partner + first * t->pitch : values;
  double totals[LINES_TOGETHER], operands[LINES_TOGETHER];
  Doubles lanes[LINES_TOGETHER][VECTORS];
  for (int r = 0; r < count; r++) {
    totals[r] = fold == SP_FOLD_PRODUCT;
    operands[r] = has_operands(fold) ? t->extras[first + r].real : fixed;
    for (int v = 0; v < VECTORS; v++) lanes[r][v] = splat(totals[r]);
  }
  int64_t i = 0;
  if (t->length >= SP_SHORT_LINE) {
    for (; i + SP_FOLD_LANES <= t->length; i += SP_FOLD_LANES) {
      for (int r = 0; r < count; r++) {
        __builtin_prefetch((const void *)((uintptr_t)(values + r * t->pitch) + i * real_size(type) + 1024));
        for (int64_t v = 0, at = i; v < VECTORS; v++, at += WIDTH) {
          Doubles other =
              fold == SP_FOLD_DOT ? reals_at(type, partner + r * t->pitch, at) : splat(operands[r]);
          lanes[r][v] =
              step_vector(type, fold, lanes[r][v], reals_at(type, values + r * t->pitch, at), other);
        }
      }
    }
    for (int r = 0; r < count; r++) totals[r] = join_lanes(fold, lanes[r]);
  }
  for (; i < t->length; i++) {
    for (int r = 0; r < count; r++) {
      double other = fold == SP_FOLD_DOT ? real_at(type, partner + r * t->pitch, i) : operands[r];
      totals[r] = step(fold, totals[r], real_at(type, values + r * t->pitch, i), other);
    }
    __asm__(""); /* keeps the compiler from vectorising this short loop, whose order is fixed */
  }
  for (int r = 0; r < count; r++) ((double *)t->totals)[first + r] = totals[r];
}

SP_SPECIALISED void fold_lines(SpDtype type, SpFold fold, const SpFoldTask *task) {
  SpFoldTask t = *task;
  double fixed = fixed_operand(fold);
  int64_t r = 0;
  for (; r + LINES_TOGETHER <= t.rows; r += LINES_TOGETHER)
    fold_lines_together(type, fold, &t, r, LINES_TOGETHER, fixed);
  if (LINES_TOGETHER > 1 && r < t.rows) fold_lines_together(type, fold, &t, r, 1, fixed);
}

SP_SPECIALISED void real_lines(SpDtype type, const SpFoldTask *task) {
  switch (task->fold) {
  case SP_FOLD_SUM: fold_lines(type, SP_FOLD_SUM, task); break;
  case SP_FOLD_PRODUCT: fold_lines(type, SP_FOLD_PRODUCT, task); break;
  case SP_FOLD_DOT: fold_lines(type, SP_FOLD_DOT, task); break;
  case SP_FOLD_SQUARES: fold_lines(type, SP_FOLD_SQUARES, task); break;
  case SP_FOLD_OFFSETS: fold_lines(type, SP_FOLD_OFFSETS, task); break;
  case SP_FOLD_SQUARED_OFFSETS: fold_lines(type, SP_FOLD_SQUARED_OFFSETS, task); break;
  default:
    if (type == SP_F64) fold_lines(type, SP_FOLD_SCALED_SQUARES, task);
  }
}

/* Rows */

/* Where a task's totals go in the end. */
SP_SPECIALISED double *destination(const SpFoldTask *t) {
  return t->merges ? t->subtotals[t->merges - 1] : t->totals;
}

/* Columns from `j` on, in so many vectors. */
SP_SPECIALISED void fold_strip(SpDtype type, SpFold fold, const SpFoldTask *t, int64_t j, int vectors,
                               double fixed) {
  Doubles totals[4], operands[4];
  for (int v = 0; v < vectors; v++) {
    totals[v] = t->resumes ? ((const Doubles *)((double *)t->totals + j))[v] : splat(fold == SP_FOLD_PRODUCT);
    operands[v] = has_operands(fold) ? ((const Doubles *)(t->extras + j))[v] : splat(fixed);
  }
#pragma GCC unroll 1
  for (int64_t r = 0; r < t->rows; r++) {
    const char *row = t->values + r * t->pitch;
    for (int64_t at = 0; vectors > 1 && at < (int64_t)vectors * WIDTH * real_size(type); at += 64)
      sp_prefetch_rows(row + j * real_size(type) + at, t->pitch, ROWS_TOGETHER);
    for (int64_t v = 0; v < vectors; v++)
      totals[v] = step_vector(type, fold, totals[v], reals_at(type, row, j + v * WIDTH), operands[v]);
  }
  for (int m = 0; m < t->merges; m++)
    for (int v = 0; v < vectors; v++)
      totals[v] = JOIN(fold, ((const Doubles *)((double *)t->subtotals[m] + j))[v], totals[v]);
  for (int v = 0; v < vectors; v++) ((Doubles *)(destination(t) + j))[v] = totals[v];
}

SP_SPECIALISED void fold_column(SpDtype type, SpFold fold, const SpFoldTask *t, int64_t j) {
  double total = t->resumes ? ((double *)t->totals)[j] : fold == SP_FOLD_PRODUCT;
  double operand = has_operands(fold) ? t->extras[j].real : 0;
#pragma GCC unroll 1
  for (int64_t r = 0; r < t->rows; r++) {
    total = step(fold, total, real_at(type, t->values + r * t->pitch, j), operand);
    __asm__(""); /* as above */
  }
  for (int m = 0; m < t->merges; m++) total = JOIN(fold, ((double *)t->subtotals[m])[j], total);
  destination(t)[j] = total;
}

SP_SPECIALISED void fold_rows(SpDtype type, SpFold fold, const SpFoldTask *task) {
  SpFoldTask t = *task;
  double fixed = fixed_operand(fold);
  for (int64_t left = task->rows; left > 0; left -= t.rows, t.resumes = true) {
    t.values = task->values + (task->rows - left) * t.pitch;
    t.rows = sp_min(left, ROWS_TOGETHER);
    t.merges = t.rows == left ? task->merges : 0;
    int64_t j = 0;
    for (; j + 4 * (int64_t)WIDTH <= t.length; j += 4 * (int64_t)WIDTH)
      fold_strip(type, fold, &t, j, 4, fixed);
    for (; j + WIDTH <= t.length; j += WIDTH) fold_strip(type, fold, &t, j, 1, fixed);
    for (; j < t.length; j++) fold_column(type, fold, &t, j);
  }
}

SP_SPECIALISED void real_rows(SpDtype type, const SpFoldTask *task) {
  switch (task->fold) {
  case SP_FOLD_SUM: fold_rows(type, SP_FOLD_SUM, task); break;
  case SP_FOLD_PRODUCT: fold_rows(type, SP_FOLD_PRODUCT, task); break;
  case SP_FOLD_SQUARES: fold_rows(type, SP_FOLD_SQUARES, task); break;
  case SP_FOLD_OFFSETS: fold_rows(type, SP_FOLD_OFFSETS, task); break;
  default: fold_rows(type, SP_FOLD_SQUARED_OFFSETS, task);
  }
}
