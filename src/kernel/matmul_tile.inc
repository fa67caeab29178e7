/* Products of panels, in tiles that stay in registers. A part of matmul.inc.
 * `tables` is a constant in each caller. */

/* The tile of c whose first element is (i, j). Its last vector has `last` elements. */
SP_SPECIALISED void TYPED(tile)(const SpPanelProduct *x, int64_t i, int64_t j, int rows, int vectors,
                                int last, Tables tables) {
  const bool windows = tables != NO_TABLES;
  const T *a[NARROW_TILE_ROWS],
      *panel = (const T *)x->b + j / PANEL_WIDTH * x->b_panel_stride + j % PANEL_WIDTH;
  OPAQUE("+r", panel);
  if (x->next) prefetch_next(x->next);
  if (x->accumulate)
    prefetch_tile(x->c + (i * x->c_row_stride + j) * SIZE, x->c_row_stride * SIZE, rows, vectors);
  Vector sums[NARROW_TILE_ROWS][MAX_TILE_VECTORS];
  UNROLLED for (int r = 0; r < rows; r++) {
    a[r] = (const T *)x->a + (windows && x->a_rows ? x->a_rows[i + r] : (i + r) * x->a_row_stride);
    if (tables == B_TABLE) a[r] += x->k;
    OPAQUE("+r", a[r]);
    UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = (Vector){0};
  }
  /* Counting up to 0 spares a register. */
  const int64_t *b_rows = windows ? x->b_rows + x->k : NULL,
                *a_columns = tables == BOTH_TABLES ? x->a_columns + x->k : NULL;
  int64_t b_row = 0, a_column = 0;
  TWICE for (int64_t p = -x->k; p != 0; p++, b_row += x->b_row_stride, a_column += x->a_column_stride) {
    const T *b = panel + (windows ? b_rows[p] : b_row);
    int64_t column = tables == BOTH_TABLES ? a_columns[p] : tables == B_TABLE ? p : a_column;
    Vector row[MAX_TILE_VECTORS];
    UNROLLED for (int64_t v = 0; v < vectors; v++) {
      row[v] = TYPED(load)(b + v * LANES, DTYPE);
      if (rows > 1) OPAQUE("+v", row[v]);
    }
    UNROLLED for (int r = 0; r < rows; r++) {
      Vector scale = TYPED(splat)(a[r][column]);
      UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = MULTIPLY_ADD(scale, row[v], sums[r][v]);
    }
  }

  const int64_t c_stride = x->c_row_stride, bias_stride = windows ? x->bias_stride : 0;
  const bool accumulate = x->accumulate;
  const T *bias = (const T *)x->bias;
  T *corner = (T *)x->c + i * c_stride + j;
  UNROLLED for (int64_t v = 0; v < vectors; v++) {
    int count = v < vectors - 1 ? LANES : last;
    T *c = corner + v * LANES;
    if (accumulate) {
      UNROLLED for (int r = 0; r < rows; r++) sums[r][v] += TYPED(load_part)(c + r * c_stride, count, DTYPE);
    }
    if (bias && windows && !x->a_rows) {
      UNROLLED for (int r = 0; r < rows; r++) sums[r][v] += TYPED(splat)(bias[(i + r) * bias_stride]);
    } else if (bias) {
      Vector added = TYPED(load_part)(bias + j + v * LANES, count, DTYPE);
      UNROLLED for (int r = 0; r < rows; r++) sums[r][v] += added;
    }
    UNROLLED for (int r = 0; r < rows; r++) TYPED(store)(c + r * c_stride, sums[r][v], count);
  }
}

/* Some rows of c, from left to right. */
SP_SPECIALISED void TYPED(strip)(const SpPanelProduct *x, int64_t i, int rows, Tables tables) {
  int64_t j = 0;
  if (DTYPE == SP_F32 && rows <= WIDE_TILE_ROWS && x->b_panel_stride == PANEL_WIDTH) {
    /* Four vectors are better halved. */
    for (; x->n - j == 3 * (int64_t)LANES || x->n - j > 2 * PANEL_WIDTH; j += 3 * (int64_t)LANES)
      TYPED(tile)(x, i, j, rows, 3, LANES, tables);
  }
  for (; rows <= TILE_ROWS && x->n - j > PANEL_WIDTH - LANES; j += PANEL_WIDTH)
    TYPED(tile)(x, i, j, rows, TILE_VECTORS, (int)sp_min(x->n - j - (PANEL_WIDTH - LANES), LANES), tables);
  int rest = (int)(x->n - j);
  if (rows <= TILE_ROWS && TILE_VECTORS > 3 && rest > 2 * LANES)
    TYPED(tile)(x, i, j, rows, 3, rest - 2 * LANES, tables);
  else if (rows <= TILE_ROWS && TILE_VECTORS > 2 && rest > LANES)
    TYPED(tile)(x, i, j, rows, 2, rest - LANES, tables);
  else if (rest > 0)
    TYPED(tile)(x, i, j, rows, 1, rest, tables);
}

SP_SPECIALISED void TYPED(strips)(const SpPanelProduct *x, Tables tables) {
  const bool tuned = DTYPE == SP_F32 && TILE_ROWS > 2;
  for (int64_t i = 0; i < x->m;) {
    int64_t rest = x->m - i;
    if (tuned && rest >= NARROW_TILE_ROWS && x->n <= LANES)
      TYPED(strip)(x, i, NARROW_TILE_ROWS, tables), i += NARROW_TILE_ROWS;
    else if (rest >= TILE_ROWS && !(tuned && rest <= 8 && rest > TILE_ROWS)) /* 7 and 8 are better halved */
      TYPED(strip)(x, i, TILE_ROWS, tables), i += TILE_ROWS;
    else if (tuned && rest == 5)
      TYPED(strip)(x, i, 5, tables), i += 5;
    else if (tuned && rest >= 4)
      TYPED(strip)(x, i, 4, tables), i += 4;
    else if (tuned && rest >= 3)
      TYPED(strip)(x, i, 3, tables), i += 3;
    else if (TILE_ROWS > 2 && rest >= 2)
      TYPED(strip)(x, i, 2, tables), i += 2;
    else
      TYPED(strip)(x, i, 1, tables), i++;
  }
}

static void TYPED(multiply_panels)(const SpPanelProduct *x) { TYPED(strips)(x, NO_TABLES); }

static inline void TYPED(multiply_windows)(const SpPanelProduct *x) {
  if (x->a_columns)
    TYPED(strips)(x, BOTH_TABLES);
  else
    TYPED(strips)(x, B_TABLE);
}
