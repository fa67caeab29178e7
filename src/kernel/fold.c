#include "kernel/fold.h"

#include "base/checked.h"
#include "base/minifloat.h"
#include "kernel/simd.h"

#include "kernel/fold_integer.inc"
#include "kernel/fold_real.inc"

/* Zero for equal infinities, and exact for neighbouring integers that a double cannot tell apart. */
SP_SPECIALISED double distance(SpDtype type, const char *a, const char *b, int64_t i, bool nans_match) {
  if (type == SP_F64 || type == SP_F32) {
    double x = real_at(type, a, i), y = real_at(type, b, i);
    return (x == y) | (nans_match & (x != x) & (y != y)) ? 0 : fabs(x - y);
  }
  int64_t x = integer_at(type, a, i), y = integer_at(type, b, i);
  if (type != SP_I64) return fabs((double)(int32_t)x - (double)(int32_t)y);
  return (double)(x > y ? (uint64_t)x - (uint64_t)y : (uint64_t)y - (uint64_t)x);
}

SP_SPECIALISED SpDifference compare(SpDtype type, const char *a, const char *b, int64_t count,
                                    SpTolerance t) {
  /* Distances are not negative, so their bits sort as they do, with NaN last. */
  int64_t far = 0, largest = 0;
  for (int64_t i = 0; i < count; i++) {
    SpCell gap = {.real = distance(type, a, b, i, t.nans_match)};
    double y = type == SP_F64 || type == SP_F32 ? real_at(type, b, i) : (double)integer_at(type, b, i);
    double allowed = t.absolute + t.relative * fabs(y);
    far += (gap.real == 0) | ((gap.real <= allowed) & (gap.real < INFINITY)) ? 0 : 1;
    largest = gap.integer > largest ? gap.integer : largest;
  }
  return (SpDifference){far, (SpCell){.integer = largest}.real};
}

static void find_bins(const SpBins *bins, const double *values, int64_t count, int32_t *restrict indices) {
  SpBins b = *bins;
  double last = b.count - 1;
  for (int64_t i = 0; i < count; i++) {
    double x = values[i], place = (x * b.scale - b.origin) * b.count / b.width;
    place = place < last ? place : last;
    indices[i] = (int32_t)(((x >= b.min) & (x <= b.max)) ? place : b.count);
  }
}

#define FOLDS(kind, name, type)                                                                              \
  static void lines_##name(const SpFoldTask *task) { kind##_lines(type, task); }                             \
  static void rows_##name(const SpFoldTask *task) { kind##_rows(type, task); }

#define COMPARISON(name, type)                                                                               \
  static SpDifference compare_##name(const void *a, const void *b, int64_t count, SpTolerance tolerance) {   \
    return compare(type, a, b, count, tolerance);                                                            \
  }

FOLDS(real, f64, SP_F64)
FOLDS(real, f32, SP_F32)
FOLDS(integer, i64, SP_I64)
FOLDS(integer, i32, SP_I32)
FOLDS(integer, u8, SP_U8)
#ifdef __F16C__
FOLDS(real, f16, SP_F16)
FOLDS(real, bf16, SP_BF16)
#endif

COMPARISON(f64, SP_F64)
COMPARISON(f32, SP_F32)
COMPARISON(i64, SP_I64)
COMPARISON(i32, SP_I32)
COMPARISON(u8, SP_U8)

const SpFoldKernels SP_FOR_ISA(sp_fold_kernels) = {
    .of[SP_F64] = {lines_f64, rows_f64},
    .of[SP_F32] = {lines_f32, rows_f32},
    .of[SP_I64] = {lines_i64, rows_i64},
    .of[SP_I32] = {lines_i32, rows_i32},
    .of[SP_U8] = {lines_u8, rows_u8},
#ifdef __F16C__
    .of[SP_F16] = {lines_f16, rows_f16},
    .of[SP_BF16] = {lines_bf16, rows_bf16},
#endif
    .compare[SP_F64] = compare_f64,
    .compare[SP_F32] = compare_f32,
    .compare[SP_I64] = compare_i64,
    .compare[SP_I32] = compare_i32,
    .compare[SP_U8] = compare_u8,
    .find_bins = find_bins,
};
