/* The loops of kernel/matmul.h for sums of type T. Included by matmul.c, once for each type.
 * A parameter named `source` is the type of the matrix that is read, and is a constant in each caller. */

#define SIZE ((int64_t)sizeof(T))
#define WORDS ((int)sizeof(T) / 4)
#define LANES (SP_LANES / WORDS)
#define PANEL_WIDTH ((int64_t)TILE_VECTORS * LANES)
#define Vector TYPED(Vector)

/* AVX-512's masks cost less than a branch. */
#define IS_WHOLE(count) ((SP_VECTOR_BYTES < 64 || __builtin_constant_p(count)) && (count) == LANES)

typedef T Vector __attribute__((vector_size(SP_VECTOR_BYTES)));

/* Vectors */

SP_SPECIALISED Vector TYPED(splat)(T value) { return value - (Vector){0}; }
SP_SPECIALISED int64_t TYPED(size_of)(SpDtype source) { return source == DTYPE ? SIZE : 2; }

SP_SPECIALISED Vector TYPED(load)(const void *from, SpDtype source) {
  return (Vector)(source == DTYPE ? sp_load_floats(from) : load_halves(from, LANES, source));
}

/* `count` elements, and then zeros. */
SP_SPECIALISED Vector TYPED(load_part)(const void *from, int count, SpDtype source) {
  if (IS_WHOLE(count)) return TYPED(load)(from, source);
  return (Vector)(source == DTYPE ? sp_load_first(from, count * WORDS) : load_halves(from, count, source));
}

SP_SPECIALISED void TYPED(store)(T *to, Vector values, int count) {
  if (IS_WHOLE(count))
    sp_store_floats((float *)to, (SpFloats)values);
  else
    sp_store_first((float *)to, (SpFloats)values, count * WORDS);
}

/* Ends a block of k, in `count` elements of a row of c from number j on. `bias` may be NULL. */
SP_SPECIALISED void TYPED(store_sums)(T *c, const T *bias, int64_t j, Vector sums, int count,
                                      bool accumulate) {
  if (accumulate) sums += TYPED(load_part)(c + j, count, DTYPE);
  if (bias) sums += TYPED(load_part)(bias + j, count, DTYPE);
  TYPED(store)(c + j, sums, count);
}

/* Reads `length` elements from each of `lines` lines, and leaves element p of every line in square[p].
 * Lanes past the last line repeat it. */
SP_SPECIALISED void TYPED(load_transposed)(SpFloats *square, const char *from, int64_t stride, int lines,
                                           int length, SpDtype source) {
  int64_t step = stride * TYPED(size_of)(source);
  UNROLLED for (int i = 0; i < LANES; i++) {
    SpFloats line = (SpFloats)TYPED(load_part)(from, length, source);
    from += i + 1 < lines ? step : 0;
    OPAQUE("+v", line);
    OPAQUE("+r", from);
    square[i] = line;
  }
  transpose_square(square, WORDS);
}

/* Panels */

/* The tile of c whose first element is (i, j). Its last vector has `last` elements. */
SP_SPECIALISED void TYPED(tile)(const SpPanelProduct *x, int64_t i, int64_t j, int rows, int vectors,
                                int last) {
  const T *a[TILE_ROWS], *b = (const T *)x->b + j / PANEL_WIDTH * x->b_panel_stride;
  Vector sums[TILE_ROWS][TILE_VECTORS];
  UNROLLED for (int r = 0; r < rows; r++) {
    a[r] = (const T *)x->a + x->a_rows[i + r];
    UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = (Vector){0};
  }
  const int64_t *columns = x->a_columns, *end = columns + x->k, b_stride = x->b_row_stride;
  TWICE for (const int64_t *column = columns; column < end; column++, b += b_stride) {
    Vector row[TILE_VECTORS];
    UNROLLED for (int64_t v = 0; v < vectors; v++) row[v] = TYPED(load)(b + v * LANES, DTYPE);
    UNROLLED for (int r = 0; r < rows; r++) {
      Vector scale = TYPED(splat)(a[r][*column]);
      UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = MULTIPLY_ADD(scale, row[v], sums[r][v]);
    }
  }

  const int64_t c_stride = x->c_row_stride;
  const bool accumulate = x->accumulate;
  const T *bias = (const T *)x->bias;
  UNROLLED for (int64_t v = 0; v < vectors; v++) {
    int count = v < vectors - 1 ? LANES : last;
    T *c = (T *)x->c + i * c_stride + j + v * LANES;
    if (accumulate) {
      UNROLLED for (int r = 0; r < rows; r++) sums[r][v] += TYPED(load_part)(c + r * c_stride, count, DTYPE);
    }
    if (bias) {
      Vector added = TYPED(load_part)(bias + j + v * LANES, count, DTYPE);
      UNROLLED for (int r = 0; r < rows; r++) sums[r][v] += added;
    }
    UNROLLED for (int r = 0; r < rows; r++) TYPED(store)(c + r * c_stride, sums[r][v], count);
  }
}

/* Some rows of c, from left to right. */
SP_SPECIALISED void TYPED(strip)(const SpPanelProduct *x, int64_t i, int rows) {
  for (int64_t j = 0; j < x->n; j += PANEL_WIDTH) {
    int width = (int)sp_min(x->n - j, PANEL_WIDTH), last = (width - 1) % LANES + 1;
    if (width <= LANES)
      TYPED(tile)(x, i, j, rows, 1, last);
    else if (TILE_VECTORS == 2 || width <= 2 * LANES)
      TYPED(tile)(x, i, j, rows, 2, last);
    else if (width <= 3 * LANES)
      TYPED(tile)(x, i, j, rows, 3, last);
    else
      TYPED(tile)(x, i, j, rows, 4, last);
  }
}

static void TYPED(multiply_panels)(const SpPanelProduct *x) {
  int64_t i = 0;
  for (; i + TILE_ROWS <= x->m; i += TILE_ROWS) TYPED(strip)(x, i, TILE_ROWS);
  if (TILE_ROWS > 4 && x->m - i >= 4) TYPED(strip)(x, i, 4), i += 4;
  if (TILE_ROWS > 2 && x->m - i >= 2) TYPED(strip)(x, i, 2), i += 2;
  if (i < x->m) TYPED(strip)(x, i, 1);
}

static void TYPED(multiply_windows)(const SpPanelProduct *x) {
  const T *b = (const T *)x->b;
  for (int64_t i = 0; i < x->m;) {
    int count = (int)sp_min(x->m - i, LANES);
    while (x->a_rows[i + count - 1] - x->a_rows[i] >= count) count--;
    const T *a = (const T *)x->a + x->a_rows[i];
    T *c = (T *)x->c + i;
    Vector sums = {0};
    for (int64_t p = 0; p < x->k; p++) {
      Vector scale = TYPED(splat)(b[p * x->b_row_stride]);
      sums = MULTIPLY_ADD(TYPED(load_part)(a + x->a_columns[p], count, DTYPE), scale, sums);
    }
    if (x->accumulate) sums += TYPED(load_part)(c, count, DTYPE);
    TYPED(store)(c, x->bias ? sums + *(const T *)x->bias : sums, count);
    i += count;
  }
}

/* Packing */

SP_SPECIALISED void TYPED(pack_rows)(T *to, int64_t width, const char *from, int64_t stride, int64_t rows,
                                     int64_t columns, SpDtype source) {
  const int64_t size = TYPED(size_of)(source);
  /* A few rows at a time, so that each is read from left to right. */
  for (int64_t top = 0; top < rows; top += ROWS_AT_ONCE) {
    for (int64_t first = 0; first < columns; first += width) {
      for (int64_t j = first, end = sp_min(first + width, columns); j < end; j += LANES) {
        int count = (int)sp_min(end - j, LANES);
        T *column = to + first * rows + (j - first);
        for (int64_t p = top; p < sp_min(top + ROWS_AT_ONCE, rows); p++) TYPED(store)
        (column + p * width, TYPED(load_part)(from + (p * stride + j) * size, count, source), LANES);
      }
    }
  }
}

SP_SPECIALISED void TYPED(transpose_part)(T *to, int64_t to_stride, int count, const char *from,
                                          int64_t from_stride, int lines, int length, SpDtype source) {
  SpFloats square[LANES];
  TYPED(load_transposed)(square, from, from_stride, lines, length, source);
  UNROLLED for (int i = 0; i < LANES; i++) {
    if (i == length) break;
    TYPED(store)(to, (Vector)square[i], count);
    to += to_stride;
    OPAQUE("+r", to);
  }
}

/* Writes up to LANES dense lines, `length` long, as the first `count` elements of `length` rows. */
SP_SPECIALISED void TYPED(transpose_lines)(T *to, int64_t to_stride, int count, const char *from,
                                           int64_t from_stride, int lines, int64_t length, SpDtype source) {
  const int64_t size = TYPED(size_of)(source);
  int64_t p = 0;
  for (; lines == LANES && p + LANES <= length; p += LANES) TYPED(transpose_part)
  (to + p * to_stride, to_stride, LANES, from + p * size, from_stride, LANES, LANES, source);
  for (; p < length; p += LANES) {
    int rest = (int)sp_min(length - p, LANES);
    TYPED(transpose_part)
    (to + p * to_stride, to_stride, count, from + p * size, from_stride, lines, rest, source);
  }
}

SP_SPECIALISED void TYPED(gather_lines)(T *to, int64_t to_stride, SpMatrix from, int lines, int64_t length,
                                        SpDtype source) {
  const int64_t size = TYPED(size_of)(source);
  for (int64_t p = 0; p < length; p++) {
    char gathered[SP_VECTOR_BYTES] = {0};
    for (int i = 0; i < lines; i++)
      memcpy(gathered + i * size, from.data + (p * from.row_stride + i * from.column_stride) * size,
             (size_t)size);
    TYPED(store)(to + p * to_stride, TYPED(load)(gathered, source), LANES);
  }
}

SP_SPECIALISED void TYPED(pack_from)(T *to, int64_t width, SpMatrix from, int64_t rows, int64_t columns,
                                     SpDtype source) {
  if (from.column_stride == 1) {
    TYPED(pack_rows)(to, width, from.data, from.row_stride, rows, columns, source);
    return;
  }
  for (int64_t first = 0; first < columns; first += width) {
    for (int64_t j = first, end = sp_min(first + width, columns); j < end; j += LANES) {
      T *corner = to + first * rows + (j - first);
      int lines = (int)sp_min(end - j, LANES);
      SpMatrix part = from;
      part.data += j * from.column_stride * TYPED(size_of)(source);
      if (from.row_stride == 1)
        TYPED(transpose_lines)(corner, width, LANES, part.data, from.column_stride, lines, rows, source);
      else
        TYPED(gather_lines)(corner, width, part, lines, rows, source);
    }
  }
}

static void TYPED(pack)(void *to, int64_t width, const SpMatrix *from, int64_t rows, int64_t columns) {
  if (DTYPE == SP_F32 && from->dtype == SP_F16)
    TYPED(pack_from)(to, width, *from, rows, columns, SP_F16);
  else if (DTYPE == SP_F32 && from->dtype == SP_BF16)
    TYPED(pack_from)(to, width, *from, rows, columns, SP_BF16);
  else
    TYPED(pack_from)(to, width, *from, rows, columns, DTYPE);
}

static void TYPED(transpose)(void *to, int64_t to_stride, const void *from, int64_t rows, int64_t columns) {
  for (int64_t i = 0; i < rows; i += LANES) {
    int lines = (int)sp_min(rows - i, LANES);
    const char *first = (const char *)from + i * columns * SIZE;
    TYPED(transpose_lines)((T *)to + i, to_stride, lines, first, columns, lines, columns, DTYPE);
  }
}

#include "kernel/matmul_row.inc"

static const SpMatmulLoops TYPED(loops) = {
    .lanes = LANES,
    .panel_width = PANEL_WIDTH,
    .multiply_panels = TYPED(multiply_panels),
    .multiply_windows = TYPED(multiply_windows),
    .pack = TYPED(pack),
    .transpose = TYPED(transpose),
    .multiply_row = TYPED(multiply_row),
};

#undef SIZE
#undef WORDS
#undef LANES
#undef PANEL_WIDTH
#undef Vector
#undef IS_WHOLE
#undef T
#undef DTYPE
#undef TYPED
#undef MULTIPLY_ADD
