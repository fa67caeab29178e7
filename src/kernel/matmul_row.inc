/* A few rows of a, times b where it lies. A part of matmul.inc. */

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

/* Columns `first` to `end`, which are at most ROW_BYTES / SIZE. */
SP_SPECIALISED void TYPED(sum_rows)(T *c, const T *a, SpMatrix b, const T *bias, int64_t first, int64_t end,
                                    int64_t k, SpDtype source) {
  Vector sums[ROW_BYTES / SP_VECTOR_BYTES];
  const int64_t n = end - first, step = b.row_stride * TYPED(size_of)(source);
  const char *top = b.data + first * TYPED(size_of)(source);
  for (int64_t block = 0; block < k; block += SP_MATMUL_DEPTH) {
    int64_t p = block, block_end = sp_min(block + SP_MATMUL_DEPTH, k);
    for (; p + ROWS_AT_ONCE <= block_end; p += ROWS_AT_ONCE)
      TYPED(add_rows)(sums, a + p, top + p * step, b.row_stride, n, ROWS_AT_ONCE, p == block, source);
    for (; p < block_end; p++)
      TYPED(add_rows)(sums, a + p, top + p * step, b.row_stride, n, 1, p == block, source);
    for (int64_t j = 0; j < n; j += LANES) TYPED(store_sums)
    (c, p == k ? bias : NULL, first + j, sums[j / LANES], (int)sp_min(n - j, LANES), block > 0);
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

/* One row, and any number of columns. */
SP_SPECIALISED void TYPED(dot_columns)(T *c, const T *a, SpMatrix b, const T *bias, int64_t n, int64_t k,
                                       SpDtype source) {
  const int64_t size = TYPED(size_of)(source), stride = b.column_stride;
  for (int64_t j = 0; j < n; j += LANES) {
    int lines = (int)sp_min(n - j, LANES);
    for (int64_t block = 0; block < k; block += SP_MATMUL_DEPTH) {
      int64_t p = block, end = sp_min(block + SP_MATMUL_DEPTH, k);
      const char *top = b.data + j * stride * size;
      Vector sums = {0};
      for (; p + LANES <= end; p += LANES)
        sums = TYPED(add_square)(sums, a + p, top + p * size, stride, lines, LANES, source);
      if (p < end)
        sums = TYPED(add_square)(sums, a + p, top + p * size, stride, lines, (int)(end - p), source);
      TYPED(store_sums)(c, end == k ? bias : NULL, j, sums, lines, block > 0);
    }
  }
}

/* The dot product of whole blocks of k with one column, where each lane takes a block. */
SP_SPECIALISED T TYPED(dot_blocks)(const T *a, const char *b, int64_t blocks, SpDtype source) {
  T total = 0;
  for (int64_t block = 0; block < blocks; block += LANES) {
    int lines = (int)sp_min(blocks - block, LANES);
    Vector sums = {0};
    for (int64_t p = block * SP_MATMUL_DEPTH; p < (block + 1) * SP_MATMUL_DEPTH; p += LANES) {
      SpFloats left[LANES], right[LANES];
      TYPED(load_transposed)(left, (const char *)(a + p), SP_MATMUL_DEPTH, lines, LANES, DTYPE);
      TYPED(load_transposed)(right, b + p * TYPED(size_of)(source), SP_MATMUL_DEPTH, lines, LANES, source);
      UNROLLED for (int i = 0; i < LANES; i++) sums = MULTIPLY_ADD((Vector)left[i], (Vector)right[i], sums);
    }
    for (int i = 0; i < lines; i++) total = block + i > 0 ? total + sums[i] : sums[i];
  }
  return total;
}

SP_SPECIALISED void TYPED(multiply_row_from)(T *c, const T *a, SpMatrix b, const T *bias, int64_t n,
                                             int64_t k, SpDtype source) {
  if (b.row_stride != 1 || (b.column_stride == 1 && n > 1)) {
    for (int64_t j = 0; j < n; j += ROW_BYTES / SIZE)
      TYPED(sum_rows)(c, a, b, bias, j, sp_min(j + ROW_BYTES / SIZE, n), k, source);
    return;
  }
  TYPED(dot_columns)(c, a, b, bias, n, k, source);
}

static void TYPED(multiply_row_by_type)(T *c, const T *a, const SpMatrix *b, const T *bias, int64_t n,
                                        int64_t k) {
  if (DTYPE == SP_F32 && b->dtype == SP_F16)
    TYPED(multiply_row_from)(c, a, *b, bias, n, k, SP_F16);
  else if (DTYPE == SP_F32 && b->dtype == SP_BF16)
    TYPED(multiply_row_from)(c, a, *b, bias, n, k, SP_BF16);
  else
    TYPED(multiply_row_from)(c, a, *b, bias, n, k, DTYPE);
}

/* A long dot product, with the first column of b. */
static __attribute__((noinline)) T TYPED(dot)(const T *a, SpMatrix b, int64_t k) {
  int64_t blocks = k / SP_MATMUL_DEPTH, done = blocks * SP_MATMUL_DEPTH;
  T sum = DTYPE == SP_F32 && b.dtype == SP_F16    ? TYPED(dot_blocks)(a, b.data, blocks, SP_F16)
          : DTYPE == SP_F32 && b.dtype == SP_BF16 ? TYPED(dot_blocks)(a, b.data, blocks, SP_BF16)
                                                  : TYPED(dot_blocks)(a, b.data, blocks, DTYPE);
  if (done == k) return sum;
  T rest = 0;
  b.data += done * TYPED(size_of)(b.dtype);
  TYPED(multiply_row_by_type)(&rest, a + done, &b, NULL, 1, k - done);
  return sum + rest;
}

static void TYPED(multiply_row)(void *c, const void *a, const SpMatrix *b, const void *bias, int64_t n,
                                int64_t k) {
  /* Blocks fill more lanes than these few columns would, by enough to repay transposing a too. */
  bool by_blocks = b->row_stride == 1 && 2 * n < sp_min(k / SP_MATMUL_DEPTH, LANES + 1);
  if (!by_blocks) {
    TYPED(multiply_row_by_type)(c, a, b, bias, n, k);
    return;
  }
  SpMatrix column = *b;
  for (int64_t j = 0; j < n; j++, column.data += b->column_stride * TYPED(size_of)(b->dtype)) {
    T sum = TYPED(dot)(a, column, k);
    ((T *)c)[j] = bias ? sum + ((const T *)bias)[j] : sum;
  }
}

static void TYPED(multiply_rows)(const SpRowProduct *x) {
  if (DTYPE == SP_F32 && x->b.row_stride == 1 && x->b.column_stride != 1 && x->n >= SP_DOT_COLUMNS) {
    SP_FOR_ISA(sp_dot_rows)(x);
    return;
  }
  for (int64_t i = 0; i < x->m; i++) {
    const T *a = (const T *)x->a + i * x->a_row_stride;
    TYPED(multiply_row)((T *)x->c + i * x->c_row_stride, a, &x->b, x->bias, x->n, x->k);
  }
}
