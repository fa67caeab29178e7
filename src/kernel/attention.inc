/* The loops of attention.h for one type. Expects Real, and LOWEST, its least finite value. */

#define Vector TYPED(Vector)
#define LANES (SP_VECTOR_BYTES / (int)sizeof(Real))
#define AT(tile, offset) (*(Vector *)((Real *)(tile) + (offset)))

/* This passes over a NaN in `x`, which reaches the result through the sum instead. */
SP_SPECIALISED Vector TYPED(greater)(Vector x, Vector so_far) {
  if (sizeof(Real) == 4) return (Vector)sp_greater((SpFloats)x, (SpFloats)so_far);
  return (Vector)sp_select((SpInts)(x > so_far), (SpFloats)x, (SpFloats)so_far);
}

SP_SPECIALISED Vector TYPED(unless_zero)(Vector test, Vector x) {
  return (Vector)((SpInts)(test != 0) & (SpInts)x);
}

/* The greatest score is finite from the start, so that hidden keys get a weight of 0 and not NaN. */
static void TYPED(start)(void *statistics, int64_t width) {
  for (int64_t j = 0; j < width; j++) ((Real *)statistics)[j] = LOWEST, ((Real *)statistics)[width + j] = 0;
}

static void TYPED(scale)(void *values, int64_t count, double factor) {
  SP_SIMD
  for (int64_t i = 0; i < count; i++) ((Real *)values)[i] *= (Real)factor;
}

/* With one query, the lanes hold keys. The results are those of a wider tile. */
static void TYPED(weigh_alone)(Real *scores, int64_t keys, Real *statistics, Real *sums, int64_t rows) {
  for (int64_t i = keys; i % LANES != 0; i++) scores[i] = -INFINITY;
  Vector before = statistics[0] - (Vector){0}, lanes = before;
  for (int64_t i = 0; i < keys; i += LANES) lanes = TYPED(greater)(AT(scores, i), lanes);
  Real greatest = statistics[0];
  for (int i = 0; i < LANES; i++) greatest = lanes[i] > greatest ? lanes[i] : greatest;
  for (int64_t i = 0; i < keys; i += LANES) AT(scores, i) = TYPED(exp)(AT(scores, i) - greatest);
  Real factor = TYPED(exp)(before - greatest)[0], total = 0;
  for (int64_t i = 0; i < keys; i++) total += scores[i];
  statistics[0] = greatest, statistics[1] = statistics[1] * factor + total;
  TYPED(scale)(sums, rows, factor);
}

static void TYPED(weigh)(void *scores, int64_t keys, void *statistics, void *sums, int64_t rows,
                         int64_t width) {
  if (width == 1) {
    TYPED(weigh_alone)(scores, keys, statistics, sums, rows);
    return;
  }
  for (int64_t j = 0; j < width; j += LANES) {
    Vector before = AT(statistics, j), greatest = before, other = before, total = {0};
    for (int64_t i = 0; i < keys; i += 2) {
      greatest = TYPED(greater)(AT(scores, i * width + j), greatest);
      other = TYPED(greater)(AT(scores, sp_min(i + 1, keys - 1) * width + j), other);
    }
    greatest = TYPED(greater)(other, greatest);
    for (int64_t i = 0; i < keys; i++)
      total += AT(scores, i * width + j) = TYPED(exp)(AT(scores, i * width + j) - greatest);
    Vector factor = TYPED(exp)(before - greatest);
    AT(statistics, j) = greatest;
    AT(statistics, width + j) = AT(statistics, width + j) * factor + total;
    for (int64_t i = 0; i < rows; i++) AT(sums, i * width + j) *= factor;
  }
}

static void TYPED(finish)(void *sums, int64_t rows, const void *statistics, int64_t width) {
  if (width == 1) {
    Real total = ((const Real *)statistics)[1], inverse = 1 / total, *values = sums;
    for (int64_t i = 0; i < rows; i++) values[i] = total != 0 ? values[i] * inverse : 0;
    return;
  }
  for (int64_t j = 0; j < width; j += LANES) {
    Vector total = AT(statistics, width + j), inverse = 1 / total;
    for (int64_t i = 0; i < rows; i++)
      AT(sums, i * width + j) = TYPED(unless_zero)(total, AT(sums, i * width + j) * inverse);
  }
}

static void TYPED(differentiate)(void *scores, void *gradients, int64_t keys, const void *statistics,
                                 const void *means, int64_t width) {
  for (int64_t j = 0; j < width; j += LANES) {
    Vector greatest = AT(statistics, j), total = AT(statistics, width + j), mean = AT(means, j);
    Vector inverse = TYPED(unless_zero)(total, 1 / total);
    for (int64_t at = j; at < keys * width; at += width) {
      Vector probability = AT(scores, at) = TYPED(exp)(AT(scores, at) - greatest) * inverse;
      AT(gradients, at) = probability * (AT(gradients, at) - mean);
    }
  }
}

static void TYPED(dot_columns)(void *dots, const void *a, const void *b, int64_t rows, int64_t width) {
  for (int64_t j = 0; j < width; j += LANES) {
    Vector total = {0};
    for (int64_t at = j; at < rows * width; at += width) total += AT(a, at) * AT(b, at);
    AT(dots, j) = total;
  }
}

static void TYPED(add_column)(void *scores, const void *column, int64_t keys, int64_t width) {
  for (int64_t i = 0; i < keys; i++)
    for (int64_t j = 0; j < width; j += LANES) AT(scores, i * width + j) += ((const Real *)column)[i];
}

static void TYPED(hide_future)(void *scores, int64_t keys, int64_t seen, int64_t width) {
  Vector lanes, hidden = -INFINITY - (Vector){0};
  for (int j = 0; j < LANES; j++) lanes[j] = (Real)j;
  for (int64_t i = sp_max(seen + 1, 0); i < keys; i++) {
    int64_t count = sp_min(i - seen, width);
    for (int64_t j = 0; j < count; j += LANES)
      AT(scores, i * width + j) = (Vector)sp_select((SpInts)(lanes < (Real)(count - j)), (SpFloats)hidden,
                                                    (SpFloats)AT(scores, i * width + j));
  }
}

static void TYPED(read_flags)(void *to, const char *flags, int64_t stride, int64_t count) {
  Real *restrict values = to;
  if (stride == 1)
    for (int64_t i = 0; i < count; i++) values[i] = flags[i] ? 0 : -INFINITY;
  else
    for (int64_t i = 0; i < count; i++) values[i] = flags[i * stride] ? 0 : -INFINITY;
}

static const SpAttentionLoops TYPED(loops) = {
    .start = TYPED(start),
    .weigh = TYPED(weigh),
    .finish = TYPED(finish),
    .differentiate = TYPED(differentiate),
    .dot_columns = TYPED(dot_columns),
    .scale = TYPED(scale),
    .add_column = TYPED(add_column),
    .hide_future = TYPED(hide_future),
    .read_flags = TYPED(read_flags),
};

#undef Vector
#undef LANES
#undef AT
#undef Real
#undef LOWEST
