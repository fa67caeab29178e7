/* Matrix products of elements of type T. Included by matmul.c, once for each type. */

#define LANES (SP_VECTOR_BYTES / (int)sizeof(T) >= 8 ? 8 : 4)
#define Wide TYPED(Wide)
#define Quad TYPED(Quad)

typedef T Wide __attribute__((vector_size(LANES * sizeof(T)), aligned(sizeof(T))));
typedef T Quad __attribute__((vector_size(4 * sizeof(T)), aligned(sizeof(T))));

SP_SPECIALISED SpMatrices TYPED(from)(SpMatrices x, int64_t row, int64_t column) {
  x.data += (row * x.row + column * x.column) * (int64_t)sizeof(T);
  return x;
}

SP_SPECIALISED void TYPED(store_quad)(T *c, int64_t step, const Quad *sums, bool accumulate) {
  if (step == 1)
    *(Quad *)c = accumulate ? *(Quad *)c + *sums : *sums;
  else
    for (int j = 0; j < 4; j++) c[j * step] = accumulate ? c[j * step] + (*sums)[j] : (*sums)[j];
}

/* Tiles: each element of a scales a piece of a row of b, which must be dense. */

SP_SPECIALISED void TYPED(wide_tile)(Tile t, int rows, int vectors) {
  const T *a = (T *)t.a.data, *b = (T *)t.b.data;
  T *c = (T *)t.c.data;
  for (int64_t item = 0; item < t.count; item++) {
    Wide sums[TILE_ROWS][2] = {0};
    const T *scales = a + item * t.a.batch, *row = b + item * t.b.batch;
    for (int64_t p = 0; p < t.k; p++) {
      AS_WRITTEN;
      UNROLLED for (int i = 0; i < rows; i++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
          sums[i][v] +=
              scales[i * t.a.row + p * t.a.column] * ((const Wide *)(row + i * t.b_per_row + p * t.b.row))[v];
        }
      }
    }
    UNROLLED for (int i = 0; i < rows; i++) {
      UNROLLED for (int v = 0; v < vectors; v++) {
        Wide *to = (Wide *)(c + item * t.c.batch + i * t.c.row) + v;
        *to = t.accumulate ? *to + sums[i][v] : sums[i][v];
      }
    }
  }
}

SP_SPECIALISED void TYPED(quad_tile)(Tile t, int rows) {
  const T *a = (T *)t.a.data, *b = (T *)t.b.data;
  T *c = (T *)t.c.data;
  for (int64_t item = 0; item < t.count; item++) {
    Quad sums[TILE_ROWS] = {0};
    const T *scales = a + item * t.a.batch, *row = b + item * t.b.batch;
    for (int64_t p = 0; p < t.k; p++) {
      AS_WRITTEN;
      UNROLLED for (int i = 0; i < rows; i++) {
        sums[i] +=
            scales[i * t.a.row + p * t.a.column] * *(const Quad *)(row + i * t.b_per_row + p * t.b.row);
      }
    }
    UNROLLED for (int i = 0; i < rows; i++) {
      TYPED(store_quad)(c + item * t.c.batch + i * t.c.row, t.c.column, &sums[i], t.accumulate);
    }
  }
}

SP_SPECIALISED void TYPED(column_tile)(Tile t, int rows) {
  const T *a = (T *)t.a.data, *b = (T *)t.b.data;
  T *c = (T *)t.c.data;
  for (int64_t item = 0; item < t.count; item++) {
    T sums[TILE_ROWS] = {0};
    const T *scales = a + item * t.a.batch, *row = b + item * t.b.batch;
    for (int64_t p = 0; p < t.k; p++) {
      AS_WRITTEN;
      UNROLLED for (int i = 0; i < rows; i++) {
        sums[i] += scales[i * t.a.row + p * t.a.column] * row[i * t.b_per_row + p * t.b.row];
      }
    }
    UNROLLED for (int i = 0; i < rows; i++) {
      T *to = c + item * t.c.batch + i * t.c.row;
      *to = t.accumulate ? *to + sums[i] : sums[i];
    }
  }
}

SP_SPECIALISED void TYPED(tile)(Tile t, int rows, int width) {
  if (width == 1)
    TYPED(column_tile)(t, rows);
  else if (width == 4)
    TYPED(quad_tile)(t, rows);
  else if (width == LANES)
    TYPED(wide_tile)(t, rows, 1);
  else
    TYPED(wide_tile)(t, rows, 2);
}

/* One row of each matrix. A sum waits for its last addition, so several matrices go side by side. */
static void TYPED(single_rows)(Tile t, int width) {
  int64_t done = t.count - t.count % TILE_ROWS;
  if (done > 0) {
    Tile across = {.count = done / TILE_ROWS,
                   .k = t.k,
                   .a = {t.a.data, t.a.batch * TILE_ROWS, t.a.batch, t.a.column},
                   .b = {t.b.data, t.b.batch * TILE_ROWS, t.b.row, t.b.column},
                   .c = {t.c.data, t.c.batch * TILE_ROWS, t.c.batch, t.c.column},
                   .accumulate = t.accumulate,
                   .b_per_row = t.b.batch};
    TYPED(tile)(across, TILE_ROWS, width);
  }
  if (done == t.count) return;
  t.count -= done;
  t.a.data += done * t.a.batch * (int64_t)sizeof(T);
  t.b.data += done * t.b.batch * (int64_t)sizeof(T);
  t.c.data += done * t.c.batch * (int64_t)sizeof(T);
  t.b_per_row = 0;
  TYPED(tile)(t, 1, width);
}

/* `width` columns of c, from top to bottom. */
static void TYPED(panel)(Tile t, int64_t m, int width) {
  const SpMatrices a = t.a, c = t.c;
  t.b_per_row = 0;
  for (int64_t i = 0; i < m; i += m - i >= TILE_ROWS ? TILE_ROWS : 1) {
    t.a = TYPED(from)(a, i, 0);
    t.c = TYPED(from)(c, i, 0);
    if (m - i >= TILE_ROWS)
      TYPED(tile)(t, TILE_ROWS, width);
    else
      TYPED(single_rows)(t, width);
  }
}

/* The same from a dense copy of these columns of b. */
static void TYPED(packed_panel)(Tile t, int64_t m, int width) {
  _Alignas(64) T packed[DEPTH * 2 * LANES];
  for (int64_t item = 0; item < t.count; item++) {
    const T *b = (T *)t.b.data + item * t.b.batch;
    for (int64_t p = 0; p < t.k; p++) {
      if (t.b.column == 1 && width == 2 * LANES)
        memcpy(packed + p * width, b + p * t.b.row, 2 * sizeof(Wide));
      else
        for (int j = 0; j < width; j++) packed[p * width + j] = b[p * t.b.row + j * t.b.column];
    }
    Tile one = {1, t.k, t.a, {(char *)packed, 0, width, 1}, t.c, t.accumulate, 0};
    one.a.data += item * t.a.batch * (int64_t)sizeof(T);
    one.c.data += item * t.c.batch * (int64_t)sizeof(T);
    TYPED(panel)(one, m, width);
  }
}

static int TYPED(panel_width)(int64_t columns, bool dense_result) {
  if (dense_result && columns >= LANES) return columns >= LANES + LANES ? 2 * LANES : LANES;
  return columns >= 4 ? 4 : 1;
}

static void TYPED(by_tiles)(const SpProduct *x) {
  for (int64_t p = 0; p < x->k; p += DEPTH) {
    for (int64_t i = 0; i < x->m; i += BLOCK_ROWS) {
      int64_t rows = sp_min(x->m - i, BLOCK_ROWS);
      for (int64_t j = 0; j < x->n;) {
        int width = TYPED(panel_width)(x->n - j, x->c.column == 1);
        Tile t = {.count = x->count,
                  .k = sp_min(x->k - p, DEPTH),
                  .a = TYPED(from)(x->a, i, p),
                  .b = TYPED(from)(x->b, p, j),
                  .c = TYPED(from)(x->c, i, j),
                  .accumulate = p > 0};
        if (width > 1 && (x->b.column != 1 || (rows >= MANY_ROWS && x->b.row > width)))
          TYPED(packed_panel)(t, rows, width);
        else
          TYPED(panel)(t, rows, width);
        j += width;
      }
    }
  }
}

/* Dots: a row of a meets whole columns of b. Both must be dense. */

/* Leaves in sums[j] four numbers that add up to the product with column j, but for its last k % 4 terms. */
SP_SPECIALISED void TYPED(partial_dots)(Quad *sums, const T *a, const T *b, int64_t step, int64_t k,
                                        int columns) {
  Wide wide[4] = {0};
  int64_t p = 0;
  for (; p + LANES <= k; p += LANES) {
    AS_WRITTEN;
    UNROLLED for (int j = 0; j < columns; j++) {
      wide[j] += *(const Wide *)(a + p) * *(const Wide *)(b + j * step + p);
    }
  }
  UNROLLED for (int j = 0; j < columns; j++) {
    Wide w = wide[j];
    sums[j] = (Quad){w[0], w[1], w[2], w[3]};
    if (LANES > 4) sums[j] += (Quad){w[LANES - 4], w[LANES - 3], w[LANES - 2], w[LANES - 1]};
    if (LANES > 4 && k & 4) sums[j] += *(const Quad *)(a + p) * *(const Quad *)(b + j * step + p);
  }
}

SP_SPECIALISED void TYPED(four_dots)(Tile t, int64_t k) {
  const int64_t step = t.b.column;
  for (int64_t item = 0; item < t.count; item++) {
    const T *a = (T *)t.a.data + item * t.a.batch, *b = (T *)t.b.data + item * t.b.batch;
    Quad s[4];
    TYPED(partial_dots)(s, a, b, step, k, 4);
    Quad low = PAIR_SUMS(s[0], s[1]), high = PAIR_SUMS(s[2], s[3]), sums = PAIR_SUMS(low, high);
    for (int64_t p = k & ~3; p < k; p++) {
      AS_WRITTEN;
      sums += a[p] * (Quad){b[p], b[step + p], b[2 * step + p], b[3 * step + p]};
    }
    TYPED(store_quad)((T *)t.c.data + item * t.c.batch, t.c.column, &sums, t.accumulate);
  }
}

SP_SPECIALISED void TYPED(one_dot)(Tile t) {
  for (int64_t item = 0; item < t.count; item++) {
    const T *a = (T *)t.a.data + item * t.a.batch, *b = (T *)t.b.data + item * t.b.batch;
    T *c = (T *)t.c.data + item * t.c.batch;
    Quad s;
    TYPED(partial_dots)(&s, a, b, 0, t.k, 1);
    T sum = (s[0] + s[1]) + (s[2] + s[3]);
    for (int64_t p = t.k & ~3; p < t.k; p++) {
      AS_WRITTEN;
      sum += a[p] * b[p];
    }
    *c = t.accumulate ? *c + sum : sum;
  }
}

static void TYPED(by_dots)(const SpProduct *x) {
  const int64_t depth = (int64_t)DEPTH * LANES; /* short sums lose less to rounding */
  for (int64_t j = 0; j < x->n; j += x->n - j >= 4 ? 4 : 1) {
    for (int64_t p = 0; p < x->k; p += depth) {
      for (int64_t i = 0; i < x->m; i++) {
        Tile t = {.count = x->count,
                  .k = sp_min(x->k - p, depth),
                  .a = TYPED(from)(x->a, i, p),
                  .b = TYPED(from)(x->b, p, j),
                  .c = TYPED(from)(x->c, i, j),
                  .accumulate = p > 0};
        if (x->n - j < 4)
          TYPED(one_dot)(t);
        else if (t.k == 4) /* for the shortest sums, a loop over k costs more than they do */
          TYPED(four_dots)(t, 4);
        else if (t.k == 8)
          TYPED(four_dots)(t, 8);
        else
          TYPED(four_dots)(t, t.k);
      }
    }
  }
}

static void TYPED(multiply)(const SpProduct *x) {
  if (x->a.column == 1 && x->b.row == 1 && x->m < MANY_ROWS)
    TYPED(by_dots)(x);
  else
    TYPED(by_tiles)(x);
}

#undef LANES
#undef Wide
#undef Quad
#undef T
#undef TYPED
