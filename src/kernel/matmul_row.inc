/* One row of a, times b where it lies. A part of matmul.inc. */

/* Dense rows of b */

/* Takes `steps` more steps of k, in each of n sums. */
SP_SPECIALISED void TYPED(add_rows)(Vector *sums, const T *a, const char *b, int64_t stride, int64_t n,
                                    int steps, bool first, SpDtype source) {
  const int64_t size = TYPED(size_of)(source);
  Vector scales[ROWS_AT_ONCE];
  UNROLLED for (int p = 0; p < steps; p++) scales[p] = TYPED(splat)(a[p]);
  for (int64_t j = 0; j < n; j += LANES, sums++) {
    Vector sum = first ? (Vector){0} : *sums;
    const char *column = b + j * size;
    if (j + LANES <= n) {
      UNROLLED for (int p = 0; p < steps; p++) {
        sum = MULTIPLY_ADD(scales[p], TYPED(load)(column + p * stride * size, source), sum);
      }
    } else {
      for (int p = 0; p < steps; p++)
        sum = MULTIPLY_ADD(TYPED(splat)(a[p]),
                           TYPED(load_part)(column + p * stride * size, (int)(n - j), source), sum);
    }
    *sums = sum;
  }
}

/* n is at most ROW_BYTES / SIZE. */
SP_SPECIALISED void TYPED(sum_rows)(T *c, const T *a, const char *b, int64_t stride, int64_t n, int64_t k,
                                    SpDtype source) {
  Vector sums[ROW_BYTES / SP_VECTOR_BYTES];
  const int64_t step = stride * TYPED(size_of)(source);
  for (int64_t block = 0; block < k; block += SP_MATMUL_DEPTH) {
    int64_t p = block, end = sp_min(block + SP_MATMUL_DEPTH, k);
    for (; p + ROWS_AT_ONCE <= end; p += ROWS_AT_ONCE)
      TYPED(add_rows)(sums, a + p, b + p * step, stride, n, ROWS_AT_ONCE, p == block, source);
    for (; p < end; p++) TYPED(add_rows)(sums, a + p, b + p * step, stride, n, 1, p == block, source);
    for (int64_t j = 0; j < n; j += LANES)
      TYPED(store_sums)(c + j, sums[j / LANES], (int)sp_min(n - j, LANES), block > 0);
  }
}

/* Dense columns of b, as in x W^T with PyTorch's weights, or a matrix times a vector */

/* Takes `steps` more steps of k, in the sums of `lines` columns. */
SP_SPECIALISED Vector TYPED(add_square)(Vector sums, const T *a, const char *b, int64_t stride, int lines,
                                        int steps, SpDtype source) {
  SpFloats square[LANES];
  TYPED(load_transposed)(square, b, stride, lines, steps, source);
  UNROLLED for (int p = 0; p < LANES; p++) {
    if (p == steps) break;
    sums = MULTIPLY_ADD(TYPED(splat)(a[p]), (Vector)square[p], sums);
  }
  return sums;
}

/* One block of k, for at most COLUMNS_AT_ONCE columns. */
SP_SPECIALISED void TYPED(dot_columns)(T *c, const T *a, const char *b, int64_t stride, int n, int64_t k,
                                       bool accumulate, SpDtype source) {
  const int64_t size = TYPED(size_of)(source), whole = n == COLUMNS_AT_ONCE ? k - k % LANES : 0;
  Vector sums[COLUMNS_AT_ONCE / LANES] = {0};
  for (int64_t p = 0; p < whole; p += LANES) {
    for (int j = 0; j < COLUMNS_AT_ONCE; j += LANES)
      sums[j / LANES] = TYPED(add_square)(sums[j / LANES], a + p, b + (j * stride + p) * size, stride, LANES,
                                          LANES, source);
  }
  for (int j = 0; j < n; j += LANES) {
    int lines = (int)sp_min(n - j, LANES);
    Vector sum = sums[j / LANES];
    for (int64_t p = whole; p < k; p += LANES)
      sum = TYPED(add_square)(sum, a + p, b + (j * stride + p) * size, stride, lines,
                              (int)sp_min(k - p, LANES), source);
    TYPED(store_sums)(c + j, sum, lines, accumulate);
  }
}

/* With too few columns to fill the lanes, each lane takes a block of k instead. Returns how much of k that
 * has covered: a last block that is not whole is left. */
SP_SPECIALISED int64_t TYPED(dot_blocks)(T *c, const T *a, const char *b, int64_t k, SpDtype source) {
  const int64_t blocks = k / SP_MATMUL_DEPTH;
  for (int64_t block = 0; block < blocks; block += LANES) {
    int lines = (int)sp_min(blocks - block, LANES);
    Vector sums = {0};
    for (int64_t p = block * SP_MATMUL_DEPTH; p < (block + 1) * SP_MATMUL_DEPTH; p += LANES) {
      SpFloats left[LANES], right[LANES];
      TYPED(load_transposed)(left, (const char *)(a + p), SP_MATMUL_DEPTH, lines, LANES, DTYPE);
      TYPED(load_transposed)(right, b + p * TYPED(size_of)(source), SP_MATMUL_DEPTH, lines, LANES, source);
      UNROLLED for (int i = 0; i < LANES; i++) sums = MULTIPLY_ADD((Vector)left[i], (Vector)right[i], sums);
    }
    for (int i = 0; i < lines; i++) *c = block + i > 0 ? *c + sums[i] : sums[i];
  }
  return blocks * SP_MATMUL_DEPTH;
}

SP_SPECIALISED void TYPED(multiply_row_from)(T *c, const T *a, SpMatrix b, int64_t n, int64_t k,
                                             SpDtype source) {
  const int64_t size = TYPED(size_of)(source);
  if (b.row_stride != 1 || (b.column_stride == 1 && n > 1)) {
    for (int64_t j = 0; j < n; j += ROW_BYTES / SIZE)
      TYPED(sum_rows)(c + j, a, b.data + j * size, b.row_stride, sp_min(n - j, ROW_BYTES / SIZE), k, source);
    return;
  }
  for (int64_t j = 0; j < n; j += COLUMNS_AT_ONCE) {
    int columns = (int)sp_min(n - j, COLUMNS_AT_ONCE);
    for (int64_t p = 0; p < k; p += SP_MATMUL_DEPTH) {
      const char *corner = b.data + (j * b.column_stride + p) * size;
      int64_t depth = sp_min(k - p, SP_MATMUL_DEPTH);
      TYPED(dot_columns)(c + j, a + p, corner, b.column_stride, columns, depth, p > 0, source);
    }
  }
}

static void TYPED(multiply_row_by_type)(T *c, const T *a, const SpMatrix *b, int64_t n, int64_t k) {
  if (DTYPE == SP_F32 && b->dtype == SP_F16)
    TYPED(multiply_row_from)(c, a, *b, n, k, SP_F16);
  else if (DTYPE == SP_F32 && b->dtype == SP_BF16)
    TYPED(multiply_row_from)(c, a, *b, n, k, SP_BF16);
  else
    TYPED(multiply_row_from)(c, a, *b, n, k, DTYPE);
}

/* A long dot product, with the first column of b. */
static __attribute__((noinline)) void TYPED(dot)(T *c, const T *a, SpMatrix b, int64_t k) {
  int64_t done = DTYPE == SP_F32 && b.dtype == SP_F16    ? TYPED(dot_blocks)(c, a, b.data, k, SP_F16)
                 : DTYPE == SP_F32 && b.dtype == SP_BF16 ? TYPED(dot_blocks)(c, a, b.data, k, SP_BF16)
                                                         : TYPED(dot_blocks)(c, a, b.data, k, DTYPE);
  if (done == k) return;
  T rest = 0;
  b.data += done * TYPED(size_of)(b.dtype);
  TYPED(multiply_row_by_type)(&rest, a + done, &b, 1, k - done);
  *c += rest;
}

static void TYPED(multiply_row)(void *c, const void *a, const SpMatrix *b, int64_t n, int64_t k) {
  if (b->row_stride != 1 || 2 * n >= sp_min(k / SP_MATMUL_DEPTH, LANES + 1)) {
    TYPED(multiply_row_by_type)(c, a, b, n, k);
    return;
  }
  SpMatrix column = *b;
  for (int64_t j = 0; j < n; j++, column.data += b->column_stride * TYPED(size_of)(b->dtype))
    TYPED(dot)((T *)c + j, a, column, k);
}
