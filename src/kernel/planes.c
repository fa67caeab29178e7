/* Elements are moved as words: `words` is 1 for f32 and 2 for f64. It and `stride` are constants wherever a
 * caller can make them so. */
#include "kernel/planes.h"
#include "base/checked.h"
#include "kernel/matmul.h"
#include "kernel/matmul_transpose.h"

/* The head of a loop over the planes of all images, in which `dense_offset` and `offset` lead to each. */
#define FOR_EACH_PLANE(copy)                                                                                 \
  for (int64_t plane = 0; plane < (copy).count; plane++)                                                     \
    for (int64_t image = 0, dense_offset = plane * (copy).dense_plane_stride,                                \
                 offset = plane * (copy).plane_stride;                                                       \
         image < (copy).images;                                                                              \
         image++, dense_offset += (copy).dense_image_stride, offset += (copy).image_stride)

SP_SPECIALISED SpInts lane_numbers(void) {
  static const int32_t numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return (SpInts)sp_load_floats((const float *)numbers);
}

/* Whole vectors, so that the last may spill. */
SP_SPECIALISED void clear(float *to, int64_t count) {
  for (int64_t i = 0; i < count; i += SP_LANES) {
    sp_store_floats(to + i, (SpFloats){0});
    __asm__(""); /* or the loop becomes a call of memset, which costs more than a short row */
  }
}

/* Vector number `index` of `count` words, with zeros after them. */
SP_SPECIALISED SpFloats load_within(const float *from, int64_t index, int64_t count) {
  int64_t first = index * SP_LANES;
  if (__builtin_constant_p(count) && count >= first + SP_LANES) return sp_load_floats(from + first);
  return count > first ? sp_load_first(from + first, (int)sp_min(count - first, SP_LANES)) : (SpFloats){0};
}

/* Every second word of two vectors, from number `first` on. */
#define FOUR(q, first) 8 * (q) + (first), 8 * (q) + (first) + 2, 8 * (q) + (first) + 4, 8 * (q) + (first) + 6
#if QUADS == 4
#define ALTERNATE_WORDS(first) FOUR(0, first), FOUR(1, first), FOUR(2, first), FOUR(3, first)
#elif QUADS == 2
#define ALTERNATE_WORDS(first) FOUR(0, first), FOUR(1, first)
#else
#define ALTERNATE_WORDS(first) FOUR(0, first)
#endif

SP_SPECIALISED SpFloats even_words(SpFloats a, SpFloats b) { return SHUFFLE(a, b, ALTERNATE_WORDS(0)); }
SP_SPECIALISED SpFloats odd_words(SpFloats a, SpFloats b) { return SHUFFLE(a, b, ALTERNATE_WORDS(1)); }

/* Every word, or every second, among `count`. */
SP_SPECIALISED SpFloats load_strided(const float *from, int64_t count, int64_t stride) {
  return stride == 1 ? load_within(from, 0, count)
                     : even_words(load_within(from, 0, count), load_within(from, 1, count));
}

/* Returns how many words it wrote, which may end with zeros. A `stride` of 0 stands for the copy's own. */
SP_SPECIALISED int64_t gather_row(float *to, const float *from, int64_t count, const SpPlaneCopy *copy,
                                  int64_t stride, int words) {
  if (stride == 0) {
    for (int64_t i = 0; i < count; i += words)
      memcpy(to + i, from + i * copy->column_stride, sizeof *to * (size_t)words);
    return count;
  }
  int64_t i = 0;
  for (; i + SP_LANES < count; i += SP_LANES) {
    sp_store_floats(to + i, load_strided(from + i * stride, SP_LANES * stride, stride));
    __asm__("");
  }
  sp_store_floats(to + i, load_strided(from + i * stride, (count - i - 1) * stride + 1, stride));
  return i + SP_LANES;
}

SP_SPECIALISED void gather_planes(float *dense, const float *spread, SpPlaneCopy copy, SpRectangle inside,
                                  int64_t stride, int words) {
  const int64_t pitch = copy.dense_row_stride * words, width = copy.columns * words;
  const int64_t left = inside.left * words, count = inside.right * words - left;
  FOR_EACH_PLANE(copy) {
    float *to = dense + dense_offset * words;
    clear(to, inside.top * pitch);
    to += inside.top * pitch;
    for (int64_t row = 0; row < inside.bottom - inside.top; row++, to += pitch) {
      const float *from = spread + (offset + row * copy.row_stride) * words;
      clear(to, left);
      int64_t done = left + gather_row(to + left, from, count, &copy, stride, words);
      clear(to + done, width - done);
    }
    clear(to, (copy.rows - inside.bottom) * pitch);
  }
}

#ifdef __AVX2__

/* In rows up to this long, the ends take most of the time, so their masks are worked out once for all rows.
 */
#define SHORT_ROW (SP_LANES == 16 ? 80 : 24)
#define MAX_STRIDE 4

SP_SPECIALISED SpInts permute(SpFloats x, SpInts lanes) {
#if SP_VECTOR_BYTES == 64
  return (SpInts)_mm512_permutexvar_ps((__m512i)lanes, x);
#else
  return (SpInts)_mm256_permutevar8x32_ps(x, (__m256i)lanes);
#endif
}

/* One vector of each row. A lane's offset from the row's `from` is below `span`, or negative for a zero. */
SP_SPECIALISED void permute_rows(float *to, const float *from, SpPlaneCopy copy, SpInts offsets, int span,
                                 int loads) {
  SpInts chosen[MAX_STRIDE];
  UNROLLED for (int t = 0; t < loads; t++) chosen[t] = offsets >> __builtin_ctz(SP_LANES) == t;
  FOR_EACH_PLANE(copy) {
    for (int64_t row = 0; row < copy.rows; row++) {
      const float *source = from + offset + row * copy.row_stride;
      SpInts values = {0};
      UNROLLED for (int64_t t = 0; t < loads; t++) {
        SpFloats part = t < loads - 1 ? sp_load_floats(source + t * SP_LANES)
                                      : sp_load_first(source + t * SP_LANES, span - (int)t * SP_LANES);
        values |= chosen[t] & permute(part, offsets);
      }
      sp_store_floats(to + dense_offset + row * copy.dense_row_stride, (SpFloats)values);
    }
  }
}

/* The rows' vectors go from right to left, since the last one spills into the row below. */
static void gather_by_permuting(float *dense, const float *spread, SpPlaneCopy copy, SpRectangle inside) {
  const SpInts lanes = lane_numbers();
  const int64_t pitch = copy.dense_row_stride, below = (copy.rows - inside.bottom) * pitch;
  if (inside.top > 0 || below > 0) {
    FOR_EACH_PLANE(copy) {
      clear(dense + dense_offset, inside.top * pitch);
      clear(dense + dense_offset + inside.bottom * pitch, below);
    }
  }
  copy.rows = inside.bottom - inside.top;
  for (int64_t j = (copy.columns - 1) / SP_LANES * SP_LANES; j >= 0; j -= SP_LANES) {
    int first = (int)sp_max(inside.left - j, 0), end = (int)sp_min(inside.right - j, SP_LANES);
    int stride = (int)copy.column_stride, span = first < end ? (end - 1 - first) * stride + 1 : 0;
    SpInts offsets = (lanes - first) * stride | (lanes >= end);
    float *to = dense + inside.top * pitch + j;
    const float *from = span > 0 ? spread + (j + first - inside.left) * stride : spread;
    if (span <= SP_LANES)
      permute_rows(to, from, copy, offsets, span, 1);
    else if (span <= 2 * SP_LANES)
      permute_rows(to, from, copy, offsets, span, 2);
    else if (span <= 3 * SP_LANES)
      permute_rows(to, from, copy, offsets, span, 3);
    else
      permute_rows(to, from, copy, offsets, span, MAX_STRIDE);
  }
}

#endif

static void gather_f32(void *dense, const void *spread, const SpPlaneCopy *copy, const SpRectangle *inside) {
#ifdef __AVX2__
  int64_t stride = copy->column_stride;
  if (stride >= 1 && stride <= MAX_STRIDE && (copy->columns <= SHORT_ROW || stride > 2)) {
    gather_by_permuting(dense, spread, *copy, *inside);
    return;
  }
#endif
  switch (copy->column_stride) {
  case 1: gather_planes(dense, spread, *copy, *inside, 1, 1); break;
  case 2: gather_planes(dense, spread, *copy, *inside, 2, 1); break;
  default: gather_planes(dense, spread, *copy, *inside, 0, 1);
  }
}

static void gather_f64(void *dense, const void *spread, const SpPlaneCopy *copy, const SpRectangle *inside) {
  if (copy->column_stride == 1)
    gather_planes(dense, spread, *copy, *inside, 1, 2);
  else
    gather_planes(dense, spread, *copy, *inside, 0, 2);
}

SP_SPECIALISED void scatter_planes(float *spread, const float *dense, SpPlaneCopy copy, int words) {
  const int64_t count = copy.columns * words;
  FOR_EACH_PLANE(copy) {
    for (int64_t row = 0; row < copy.rows; row++) {
      float *to = spread + (offset + row * copy.row_stride) * words;
      const float *from = dense + (dense_offset + row * copy.dense_row_stride) * words;
      int64_t i = 0;
      for (; copy.column_stride == 1 && i + SP_LANES <= count; i += SP_LANES) {
        sp_store_floats(to + i, sp_load_floats(from + i));
        __asm__("");
      }
      if (copy.column_stride == 1) {
        sp_store_first(to + i, sp_load_first(from + i, (int)(count - i)), (int)(count - i));
        continue;
      }
      _Pragma("GCC unroll 4") for (; i < count; i += words)
          memcpy(to + i * copy.column_stride, from + i, sizeof *to * (size_t)words);
    }
  }
}

static void scatter_f32(void *spread, const void *dense, const SpPlaneCopy *copy) {
  scatter_planes(spread, dense, *copy, 1);
}

static void scatter_f64(void *spread, const void *dense, const SpPlaneCopy *copy) {
  scatter_planes(spread, dense, *copy, 2);
}

#include "kernel/planes_depthwise.inc"

const SpPlaneKernels SP_FOR_ISA(sp_plane_kernels) = {{gather_f32, scatter_f32, depthwise, slide},
                                                     {gather_f64, scatter_f64, NULL, NULL}};
