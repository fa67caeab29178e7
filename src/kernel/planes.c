/* Elements are moved as words: `words` is 1 for f32 and 2 for f64. It and `stride` are constants wherever a
 * caller can make them so. */
#include "kernel/planes.h"
#include "base/checked.h"
#include "kernel/matmul_transpose.h"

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

SP_SPECIALISED SpFloats even_words(SpFloats a, SpFloats b) {
#define EVENS(q) 8 * (q), 8 * (q) + 2, 8 * (q) + 4, 8 * (q) + 6
#if QUADS == 4
  return SHUFFLE(a, b, EVENS(0), EVENS(1), EVENS(2), EVENS(3));
#elif QUADS == 2
  return SHUFFLE(a, b, EVENS(0), EVENS(1));
#else
  return SHUFFLE(a, b, EVENS(0));
#endif
}

/* Every word, or every second or fourth, among `count`. */
SP_SPECIALISED SpFloats load_strided(const float *from, int64_t count, int64_t stride) {
  if (stride == 1) return load_within(from, 0, count);
  SpFloats first = even_words(load_within(from, 0, count), load_within(from, 1, count));
  if (stride == 2) return first;
  return even_words(first, even_words(load_within(from, 2, count), load_within(from, 3, count)));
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
  for (int64_t plane = 0; plane < copy.count; plane++) {
    float *to = dense + plane * copy.dense_plane_stride * words;
    clear(to, inside.top * pitch);
    to += inside.top * pitch;
    for (int64_t row = 0; row < inside.bottom - inside.top; row++, to += pitch) {
      const float *from = spread + (plane * copy.plane_stride + row * copy.row_stride) * words;
      clear(to, left);
      int64_t done = left + gather_row(to + left, from, count, &copy, stride, words);
      clear(to + done, width - done);
    }
    clear(to, (copy.rows - inside.bottom) * pitch);
  }
}

static void gather_f32(void *dense, const void *spread, const SpPlaneCopy *copy, const SpRectangle *inside) {
  switch (copy->column_stride) {
  case 1: gather_planes(dense, spread, *copy, *inside, 1, 1); break;
  case 2: gather_planes(dense, spread, *copy, *inside, 2, 1); break;
  case 4: gather_planes(dense, spread, *copy, *inside, 4, 1); break;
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
  for (int64_t plane = 0; plane < copy.count; plane++) {
    for (int64_t row = 0; row < copy.rows; row++) {
      float *to = spread + (plane * copy.plane_stride + row * copy.row_stride) * words;
      const float *from = dense + (plane * copy.dense_plane_stride + row * copy.dense_row_stride) * words;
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

const SpPlaneKernels SP_FOR_ISA(sp_plane_kernels) = {{gather_f32, scatter_f32}, {gather_f64, scatter_f64}};
