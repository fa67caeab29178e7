/* The loops of normalize.h for one type. Expects Real, SQRT, and Index, an integer of Real's size. */

#define Vector TYPED(Vector)
#define Mask TYPED(Mask)
#define WIDTH (SP_VECTOR_BYTES / (int)sizeof(Real))

typedef Real Vector __attribute__((vector_size(SP_VECTOR_BYTES), aligned(sizeof(Real))));
typedef Index Mask __attribute__((vector_size(SP_VECTOR_BYTES), aligned(sizeof(Real))));

SP_SPECIALISED Mask TYPED(lane_numbers)(void) {
  static const Index numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return *(const Mask *)numbers;
}

/* Swaps each lane with the one `distance` away, which is a power of two. */
SP_SPECIALISED Vector TYPED(swap_lanes)(Vector x, int distance) {
#ifdef __clang__
  Vector swapped;
  for (int i = 0; i < WIDTH; i++) swapped[i] = x[i ^ distance];
  return swapped;
#else
  return __builtin_shuffle(x, TYPED(lane_numbers)() ^ distance);
#endif
}

SP_SPECIALISED Vector TYPED(select)(Mask mask, Vector yes, Vector no) {
  return (Vector)sp_select((SpInts)mask, (SpFloats)yes, (SpFloats)no);
}

SP_SPECIALISED Vector TYPED(load_first)(const Real *from, int count) {
  return (Vector)sp_load_first((const float *)from, count * (int)(sizeof(Real) / sizeof(float)));
}

/* A maximum may pass over a NaN, which reaches every result through the sum instead. */
SP_SPECIALISED Vector TYPED(join)(RowFold fold, Vector a, Vector b) {
  if (fold != MAXIMUM) return a + b;
  return sizeof(Real) == 4 ? (Vector)sp_greater((SpFloats)b, (SpFloats)a)
                           : TYPED(select)((Mask)(b > a), b, a);
}

SP_SPECIALISED Vector TYPED(term)(RowFold fold, Vector x, Real center) {
  return fold == SQUARED_OFFSETS ? (x - center) * (x - center) : x;
}

SP_SPECIALISED Real TYPED(fold)(RowFold fold, const Real *x, int64_t count, Real center) {
  Vector identity = (Vector){0} - (fold == MAXIMUM ? (Real)INFINITY : 0), lanes[VECTORS];
  for (int v = 0; v < VECTORS; v++) lanes[v] = identity;
  int64_t i = 0;
  for (; i + (int64_t)VECTORS * WIDTH <= count; i += (int64_t)VECTORS * WIDTH)
    for (int v = 0; v < VECTORS; v++)
      lanes[v] = TYPED(join)(fold, lanes[v], TYPED(term)(fold, ((const Vector *)(x + i))[v], center));
#pragma GCC unroll 4
  for (int v = 0; v < VECTORS; v++, i += WIDTH) {
    if (i >= count) continue;
    int left = (int)sp_min(count - i, WIDTH);
    Vector terms = TYPED(term)(fold, TYPED(load_first)(x + i, left), center);
    lanes[v] =
        TYPED(join)(fold, lanes[v], TYPED(select)((Mask)(TYPED(lane_numbers)() < left), terms, identity));
  }
  for (int half = VECTORS / 2; half > 0; half /= 2)
    for (int v = 0; v < half; v++) lanes[v] = TYPED(join)(fold, lanes[v], lanes[v + half]);
#pragma GCC unroll 4
  for (int level = 1; level <= __builtin_ctz(WIDTH); level++)
    if (count > WIDTH >> level)
      lanes[0] = TYPED(join)(fold, lanes[0], TYPED(swap_lanes)(lanes[0], WIDTH >> level));
  return lanes[0][0];
}

SP_SPECIALISED Real TYPED(add_up)(RowFold fold, const Real *x, int64_t count, Real center) {
  if (count <= CHUNK) return TYPED(fold)(fold, x, count, center);
  double total = 0;
  for (int64_t i = 0; i < count; i += CHUNK)
    total += TYPED(fold)(fold, x + i, sp_min(count - i, CHUNK), center);
  return (Real)total;
}

SP_SPECIALISED Vector TYPED(apply)(RowMap map, Vector x, Real shift, Real operand) {
  if (map != SCALE) x -= shift;
  return map == SHIFT ? x : map == SHIFT_TWICE ? x - operand : x * operand;
}

SP_SPECIALISED void TYPED(map)(RowMap map, Real *out, const Real *x, int64_t count, Real shift,
                               Real operand) {
  int64_t i = 0;
  for (; i + WIDTH <= count; i += WIDTH)
    *(Vector *)(out + i) = TYPED(apply)(map, *(const Vector *)(x + i), shift, operand);
  if (i == count) return;
  Vector last = TYPED(apply)(map, TYPED(load_first)(x + i, (int)(count - i)), shift, operand);
  sp_store_first((float *)(out + i), (SpFloats)last, (int)(count - i) * (int)(sizeof(Real) / sizeof(float)));
}

/* Takes several rows of at most a chunk in all, or one of any length. */
static void TYPED(softmax)(const SpNormalizer *how, Real *out, const Real *in, int64_t rows) {
  _Alignas(LANE_BYTES) Real buffer[CHUNK];
  Real maxima[MAX_GROUP], sums[MAX_GROUP];
  int64_t n = how->length;
  bool kept_in_out = n > CHUNK && how->kind == SP_SOFTMAX;
  double long_sum = sums[0] = 0;
  for (int64_t r = 0; r < rows; r++) maxima[r] = TYPED(fold)(MAXIMUM, in + r * n, n, 0);
  for (int64_t first = 0; first < n; first += CHUNK) {
    int64_t count = sp_min(n - first, CHUNK);
    Real *exps = kept_in_out ? out + first : buffer;
    for (int64_t r = 0; r < rows; r++)
      TYPED(map)(SHIFT, exps + r * n, in + r * n + first, count, maxima[r], 0);
    how->exp(exps, exps, NULL, NULL, rows * count);
    for (int64_t r = 0; r < rows; r++) sums[r] = TYPED(fold)(SUM, exps + r * n, count, 0);
    if (n > CHUNK) sums[0] = (Real)(long_sum += sums[0]);
  }
  if (how->kind == SP_SOFTMAX) {
    const Real *exps = kept_in_out ? out : buffer;
    for (int64_t r = 0; r < rows; r++) TYPED(map)(SCALE, out + r * n, exps + r * n, n, 0, 1 / sums[r]);
  } else {
    how->log(sums, sums, NULL, NULL, rows);
    for (int64_t r = 0; r < rows; r++)
      TYPED(map)(SHIFT_TWICE, out + r * n, in + r * n, n, maxima[r], sums[r]);
  }
}

static void TYPED(standardize)(const SpNormalizer *how, Real *out, const Real *in, int64_t rows) {
  Real means[MAX_GROUP], scales[MAX_GROUP], epsilon = (Real)how->epsilon;
  int64_t n = how->length;
  for (int64_t r = 0; r < rows; r++)
    means[r] = how->kind == SP_LAYER_NORM ? TYPED(add_up)(SUM, in + r * n, n, 0) / (Real)n : 0;
  for (int64_t r = 0; r < rows; r++) scales[r] = TYPED(add_up)(SQUARED_OFFSETS, in + r * n, n, means[r]);
  for (int64_t r = 0; r < rows; r++) scales[r] = 1 / SQRT(scales[r] / (Real)n + epsilon);
  for (int64_t r = 0; r < rows; r++)
    TYPED(map)(SHIFT_AND_SCALE, out + r * n, in + r * n, n, means[r], scales[r]);
}

static void TYPED(normalize)(const SpNormalizer *how, void *out, const void *in, int64_t rows) {
  int64_t n = how->length, group = rows == 1 ? 1 : sp_max(sp_min(CHUNK / n, MAX_GROUP), 1);
  bool exponential = how->kind == SP_SOFTMAX || how->kind == SP_LOG_SOFTMAX;
  for (int64_t r = 0; r < rows; r += group) {
    Real *to = (Real *)out + r * n;
    const Real *from = (const Real *)in + r * n;
    (exponential ? TYPED(softmax) : TYPED(standardize))(how, to, from, sp_min(rows - r, group));
  }
}

/* Adds each column in the order that `fold` would, leaving the sums in the first row of `lanes`. */
SP_SPECIALISED void TYPED(add_columns)(Real *restrict lanes, const Real *x, int64_t n, int64_t width) {
  enum { LANES = LANE_BYTES / sizeof(Real) };
  int64_t used = sp_min(n, LANES);
  memcpy(lanes, x, (size_t)(used * width) * sizeof *x);
  for (int64_t i = LANES; i < n; i += LANES)
    for (int64_t j = 0; j < sp_min(n - i, LANES) * width; j++) lanes[j] += x[i * width + j];
  for (int64_t half = LANES / 2; half > 0; used = sp_min(used, half), half /= 2) {
    SP_SIMD
    for (int64_t j = 0; j < (used - half) * width; j++) lanes[j] += lanes[half * width + j];
  }
}

static void TYPED(softmax_columns)(const SpNormalizer *how, void *results, const void *values,
                                   int64_t width) {
  Real maxima[SP_MAX_SOFTMAX_COLUMNS], sums[SP_MAX_SOFTMAX_COLUMNS * (LANE_BYTES / sizeof(Real))];
  Real *restrict out = results;
  const Real *in = values;
  int64_t count = how->length * width;
  for (int64_t j = 0; j < width; j++) maxima[j] = -INFINITY;
  for (int64_t i = 0; i < count; i += width)
    for (int64_t j = 0; j < width; j++) maxima[j] = in[i + j] > maxima[j] ? in[i + j] : maxima[j];
  for (int64_t i = 0; i < count; i += width)
    for (int64_t j = 0; j < width; j++) out[i + j] = in[i + j] - maxima[j];
  how->exp(out, out, NULL, NULL, count);
  TYPED(add_columns)(sums, out, how->length, width);
  if (how->kind == SP_SOFTMAX) {
    for (int64_t j = 0; j < width; j++) sums[j] = 1 / sums[j];
    for (int64_t i = 0; i < count; i += width)
      for (int64_t j = 0; j < width; j++) out[i + j] *= sums[j];
  } else {
    how->log(sums, sums, NULL, NULL, width);
    for (int64_t i = 0; i < count; i += width)
      for (int64_t j = 0; j < width; j++) out[i + j] = (in[i + j] - maxima[j]) - sums[j];
  }
}

#undef Vector
#undef Mask
#undef WIDTH
#undef Real
#undef Index
#undef SQRT
