/* The loops of kernel/matmul.h for sums of type T. Included by matmul.c, once for each type.
 * A parameter named `source` is the type of the matrix that is read, and is a constant in each caller. */

#define SIZE ((int64_t)sizeof(T))
#define WORDS ((int)sizeof(T) / 4)
#define LANES (SP_LANES / WORDS)
#define PANEL_WIDTH ((int64_t)TILE_VECTORS * LANES)
#define IS_FLOAT (DTYPE == SP_F32 || DTYPE == SP_F64)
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

#include "kernel/matmul_tile.inc"

/* Packing */

SP_SPECIALISED void TYPED(pack_row)(T *to, const char *from, int64_t count, SpDtype source) {
  const int64_t size = TYPED(size_of)(source);
  if (count == PANEL_WIDTH) {
    UNROLLED for (int64_t j = 0; j < PANEL_WIDTH; j += LANES) {
      TYPED(store)(to + j, TYPED(load)(from + j * size, source), LANES);
    }
    return;
  }
  for (int64_t j = 0; j < count; j += LANES) {
    Vector values = TYPED(load_part)(from + j * size, (int)sp_min(count - j, LANES), source);
    TYPED(store)(to + j, values, LANES);
  }
}

SP_SPECIALISED void TYPED(pack_rows)(T *to, int64_t width, const char *from, int64_t stride, int64_t rows,
                                     int64_t columns, SpDtype source) {
  const int64_t size = TYPED(size_of)(source);
  /* A few rows at a time, so that each is read from left to right. */
  for (int64_t top = 0; top < rows; top += ROWS_AT_ONCE) {
    for (int64_t first = 0; first < columns; first += width) {
      const int64_t count = sp_min(width, columns - first), bottom = sp_min(top + ROWS_AT_ONCE, rows);
      for (int64_t p = top; p < bottom; p++) {
        T *row = to + first * rows + p * width;
        TYPED(pack_row)(row, from + (p * stride + first) * size, count, source);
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

static void TYPED(transpose)(void *to, int64_t to_stride, const void *from, int64_t from_stride, int64_t rows,
                             int64_t columns) {
  for (int64_t i = 0; i < rows; i += LANES) {
    int lines = (int)sp_min(rows - i, LANES);
    const char *first = (const char *)from + i * from_stride * SIZE;
    TYPED(transpose_lines)((T *)to + i, to_stride, lines, first, from_stride, lines, columns, DTYPE);
  }
}

#include "kernel/matmul_row.inc"

static const SpMatmulLoops TYPED(loops) = {
    .lanes = LANES,
    .panel_width = PANEL_WIDTH,
    .multiply_panels = TYPED(multiply_panels),
    .multiply_windows = IS_FLOAT ? TYPED(multiply_windows) : NULL,
    .pack = TYPED(pack),
    .transpose = TYPED(transpose),
    .multiply_rows = TYPED(multiply_rows),
};

#undef SIZE
#undef WORDS
#undef LANES
#undef PANEL_WIDTH
#undef IS_FLOAT
#undef Vector
#undef IS_WHOLE
#undef T
#undef DTYPE
#undef TYPED
#undef MULTIPLY_ADD
