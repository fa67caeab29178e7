/* Convolutions with one filter for each group. A part of planes.c. */

SP_SPECIALISED void store_sums(float *to, SpFloats sums, int64_t count) {
  if (count >= SP_LANES)
    sp_store_floats(to, sums);
  else
    sp_store_first(to, sums, (int)count);
}

/* Each vector's sum is one chain of multiply-adds, and the processor overlaps those of several. */
static void depthwise(const SpDepthwise *convolutions) {
  const SpDepthwise x = *convolutions;
  for (int64_t plane = 0; plane < x.count; plane++) {
    float weights[SP_MATMUL_DEPTH], bias = x.bias ? x.bias[plane * x.bias_stride] : -0.0F;
    for (int64_t p = 0; p < x.taps; p++) weights[p] = x.filters[plane * x.filter_stride + x.filter_taps[p]];
    for (int64_t row = 0; row < x.rows; row++) {
      const float *from = x.planes + plane * x.plane_stride + row * x.row_stride;
      float *to = x.sums + plane * x.sums_plane_stride + row * x.sums_row_stride;
      for (int64_t j = 0; j < x.columns; j += 2 * (int64_t)SP_LANES) {
        int64_t second = j + SP_LANES < x.columns ? j + SP_LANES : j;
        SpFloats left = {0}, right = {0};
        for (int64_t p = 0; p < x.taps; p++) {
          left = sp_fma(sp_splat(weights[p]), sp_load_floats(from + j + x.plane_taps[p]), left);
          right = sp_fma(sp_splat(weights[p]), sp_load_floats(from + second + x.plane_taps[p]), right);
        }
        store_sums(to + j, left + bias, x.columns - j);
        if (second > j) store_sums(to + second, right + bias, x.columns - second);
      }
    }
  }
}

/* Which of a vector's lanes are inside a row of the image. */
#if SP_VECTOR_BYTES == 64
typedef __mmask16 Inside;
#else
typedef SpInts Inside;
#endif

SP_SPECIALISED Inside lanes_inside(int64_t first, int64_t width) {
  int before = (int)sp_min(sp_max(-first, 0), SP_LANES),
      end = (int)sp_min(sp_max(width - first, 0), SP_LANES);
  SpInts inside = (lane_numbers() >= before) & (lane_numbers() < end);
#if SP_VECTOR_BYTES == 64
  return _mm512_movepi32_mask((__m512i)inside);
#else
  return inside;
#endif
}

/* Addresses are integers here, since a vector may start before the image does. */
/* NOLINTBEGIN(performance-no-int-to-ptr) */
SP_SPECIALISED SpFloats load_inside(uintptr_t row, unsigned column, Inside inside) {
  uintptr_t address = row + column * sizeof(float);
#if SP_VECTOR_BYTES == 64
  return _mm512_maskz_loadu_ps(inside, (const float *)address);
#elif SP_VECTOR_BYTES == 32
  return _mm256_maskload_ps((const float *)address, (__m256i)inside);
#else
  SpFloats values = {0};
  for (unsigned i = 0; i < SP_LANES; i++)
    if (inside[i]) values[i] = *(const float *)(address + i * sizeof(float));
  return values;
#endif
}

/* What the three taps of a row read in a vector of windows. Also fetches the same of the next image. */
SP_SPECIALISED void load_taps(SpFloats *taps, const SpSliding *x, uintptr_t column, int64_t y,
                              const Inside *inside, int stride) {
  taps[0] = taps[1] = taps[2] = (SpFloats){0};
  if ((uint64_t)y >= (uint64_t)x->height) return;
  uintptr_t row = column + (uintptr_t)(y * x->row_stride) * sizeof(float);
  UNROLLED for (int i = 0; i < stride; i++) {
    __builtin_prefetch(
        (const void *)(row + (uintptr_t)(x->plane_stride + (int64_t)i * SP_LANES) * sizeof(float)), 0, 2);
  }
  if (stride == 1) {
    UNROLLED for (unsigned j = 0; j < 3; j++) taps[j] = load_inside(row, j, inside[j]);
    return;
  }
  SpFloats first = load_inside(row, 0, inside[0]), second = load_inside(row, SP_LANES, inside[3]);
  taps[0] = even_words(first, second), taps[1] = odd_words(first, second);
  taps[2] = even_words(load_inside(row, 2, inside[2]), load_inside(row, SP_LANES + 2, inside[1]));
}
/* NOLINTEND(performance-no-int-to-ptr) */

SP_SPECIALISED SpFloats add_taps(SpFloats sum, const SpFloats *weights, const SpFloats *taps) {
  UNROLLED for (int j = 0; j < 3; j++) sum = sp_fma(weights[j], taps[j], sum);
  return sum;
}

/* Goes down a column of vectors. Each row of the image is read once, and added to every window that has it.
 */
SP_SPECIALISED void slide_down(const SpSliding *x, int64_t plane, int64_t j, const Inside *inside,
                               int stride) {
  const SpFloats zero = {0};
  SpFloats weights[9], taps[3];
  UNROLLED for (int p = 0; p < 9; p++) weights[p] =
      sp_splat(x->filters[plane * x->filter_stride + x->filter_taps[p]]);
  const float bias = x->bias ? x->bias[plane * x->bias_stride] : -0.0F;
  uintptr_t column =
      (uintptr_t)(x->images + plane * x->plane_stride) + (uintptr_t)(x->left + j * stride) * sizeof(float);
  float *to = x->sums + plane * x->sums_plane_stride + j;

  load_taps(taps, x, column, x->top, inside, stride);
  SpFloats sum = add_taps(zero, weights, taps), next = zero;
  if (stride == 1) {
    load_taps(taps, x, column, x->top + 1, inside, stride);
    sum = add_taps(sum, weights + 3, taps), next = add_taps(zero, weights, taps);
  }
  for (int64_t row = 0, y = x->top + 2; row < x->rows; row++, y += stride) {
    if (stride == 2) {
      load_taps(taps, x, column, y - 1, inside, stride);
      sum = add_taps(sum, weights + 3, taps);
    }
    load_taps(taps, x, column, y, inside, stride);
    store_sums(to + row * x->sums_row_stride, add_taps(sum, weights + 6, taps) + bias, x->columns - j);
    SpFloats started = add_taps(zero, weights, taps);
    sum = stride == 1 ? add_taps(next, weights + 3, taps) : started;
    next = started;
  }
}

SP_SPECIALISED void slide_with(SpSliding x, int stride) {
  for (int64_t j = 0; j < x.columns; j += SP_LANES) {
    int64_t first = x.left + j * stride;
    const Inside inside[] = {lanes_inside(first, x.width),
                             lanes_inside(first + (stride == 1 ? 1 : SP_LANES + 2), x.width),
                             lanes_inside(first + 2, x.width), lanes_inside(first + SP_LANES, x.width)};
    for (int64_t plane = 0; plane < x.count; plane++) slide_down(&x, plane, j, inside, stride);
  }
}

static void slide(const SpSliding *x) {
  if (x->stride == 1)
    slide_with(*x, 1);
  else
    slide_with(*x, 2);
}
