#include "kernel/pick.h"
#include "base/minifloat.h"
#include "base/thresholds.h"
#include "kernel/copy.h"

SP_SPECIALISED int classify_spaced(const int64_t *indices, int64_t stride, int64_t count, int64_t size) {
  int64_t bad = 0, signs = 0;
  for (int64_t i = 0; i < count; i++) {
    bad |= !sp_index_in_range(indices[i * stride], size);
    signs |= indices[i * stride];
  }
  return (bad ? SP_INDEX_OUT_OF_RANGE : 0) | (signs < 0 ? SP_INDEX_NEGATIVE : 0);
}

static int classify(const int64_t *indices, int64_t stride, int64_t count, int64_t size) {
  return stride == 1 ? classify_spaced(indices, 1, count, size)
                     : classify_spaced(indices, stride, count, size);
}

SP_SPECIALISED void pick_any(SpPickBlock b, char *to, const char *from, const char *indices, int unit,
                             bool exact) {
  for (int64_t row = 0; row < b.rows; row++) {
    for (int64_t i = 0; i < b.length; i++) {
      int64_t index = *(const int64_t *)(indices + row * b.pitch[2] + i * b.step[2]);
      index += index < 0 ? b.size : -1;
      sp_move_element(to + (row * b.pitch[0] + i * b.step[0] + index * b.scale[0]),
                      from + (row * b.pitch[1] + i * b.step[1] + index * b.scale[1]), b.width, unit, exact);
    }
  }
}

SP_SPECIALISED void pick_one(char *to, const char *from, int64_t i, int64_t index, int unit, bool scatters) {
  memcpy(to + (scatters ? index - 1 : i) * unit, from + (scatters ? i : index - 1) * unit, (size_t)unit);
  __asm__(""); /* on many processors, a vector gather is slower than its loads one by one */
}

/* Each row picks from a dense vector, or into one. With so little to compute, many more loads are in flight.
 */
SP_SPECIALISED void pick_dense(SpPickBlock b, char *to, const char *from, const char *indices, int unit,
                               bool scatters) {
  enum { EARLY = 64 };
  int64_t prefetched = b.size * unit > SP_MAX_CACHED_VECTOR_BYTES ? b.length - EARLY : 0;
  for (int64_t row = 0; row < b.rows; row++) {
    char *out = to + row * b.pitch[0];
    const char *in = from + row * b.pitch[1];
    const int64_t *positions = (const int64_t *)(indices + row * b.pitch[2]);
    int64_t i = 0;
    for (; i < prefetched; i++) {
      __builtin_prefetch((scatters ? out : in) + (positions[i + EARLY] - 1) * unit, 0, 2);
      pick_one(out, in, i, positions[i], unit, scatters);
    }
#pragma GCC unroll 4
    for (; i < b.length; i++) pick_one(out, in, i, positions[i], unit, scatters);
  }
}

SP_SPECIALISED void pick_exact(const SpPickBlock *b, char *to, const char *from, const char *indices,
                               int unit) {
  bool plain = !b->has_negatives && b->step[2] == sizeof(int64_t);
  if (plain && b->step[0] == unit && b->step[1] == 0 && b->scale[1] == unit)
    pick_dense(*b, to, from, indices, unit, false);
  else if (plain && b->step[0] == 0 && b->step[1] == unit && b->scale[0] == unit)
    pick_dense(*b, to, from, indices, unit, true);
  else
    pick_any(*b, to, from, indices, unit, true);
}

static void pick(const SpPickBlock *block, char *to, const char *from, const char *indices) {
  switch (block->width) {
  case 1: pick_exact(block, to, from, indices, 1); return;
  case 2: pick_exact(block, to, from, indices, 2); return;
  case 4: pick_exact(block, to, from, indices, 4); return;
  case 8: pick_exact(block, to, from, indices, 8); return;
  default: break;
  }
  if (block->width < 4)
    pick_any(*block, to, from, indices, 2, false);
  else if (block->width < 8)
    pick_any(*block, to, from, indices, 4, false);
  else if (block->width <= 16)
    pick_any(*block, to, from, indices, 8, false);
  else if (block->width <= 32)
    pick_any(*block, to, from, indices, 16, false);
  else
    pick_any(*block, to, from, indices, 32, false);
}

SP_SPECIALISED void add_value(void *to, const void *from, int64_t i, SpDtype dtype) {
  uint16_t *halves = to;
  const uint16_t *others = from;
  switch (dtype) {
  case SP_F64: ((double *)to)[i] += ((const double *)from)[i]; break;
  case SP_F32: ((float *)to)[i] += ((const float *)from)[i]; break;
  case SP_F16: halves[i] = sp_to_f16(sp_from_f16(halves[i]) + sp_from_f16(others[i])); break;
  case SP_BF16: halves[i] = sp_to_bf16(sp_from_bf16(halves[i]) + sp_from_bf16(others[i])); break;
  case SP_I64: ((uint64_t *)to)[i] += ((const uint64_t *)from)[i]; break;
  case SP_I32: ((uint32_t *)to)[i] += ((const uint32_t *)from)[i]; break;
  case SP_I16: halves[i] += others[i]; break;
  case SP_BOOL: ((uint8_t *)to)[i] = (((uint8_t *)to)[i] | ((const uint8_t *)from)[i]) != 0; break;
  default: ((uint8_t *)to)[i] += ((const uint8_t *)from)[i];
  }
}

SP_SPECIALISED void add_elements(SpPickBlock b, char *to, const char *from, const char *indices,
                                 SpDtype dtype, int64_t values) {
  for (int64_t row = 0; row < b.rows; row++) {
    for (int64_t i = 0; i < b.length; i++) {
      int64_t index = *(const int64_t *)(indices + row * b.pitch[2] + i * b.step[2]);
      index += index < 0 ? b.size : -1;
      char *sums = to + (row * b.pitch[0] + i * b.step[0] + index * b.scale[0]);
      const char *terms = from + (row * b.pitch[1] + i * b.step[1]);
      SP_SIMD
      for (int64_t k = 0; k < values; k++) add_value(sums, terms, k, dtype);
    }
  }
}

SP_SPECIALISED void add_as(const SpPickBlock *block, char *to, const char *from, const char *indices,
                           SpDtype dtype) {
  int64_t values = block->width / sp_dtype_size(dtype);
  if (values == 1)
    add_elements(*block, to, from, indices, dtype, 1);
  else
    add_elements(*block, to, from, indices, dtype, values);
}

static void add(const SpPickBlock *block, char *to, const char *from, const char *indices, SpDtype dtype) {
  switch (dtype) {
  case SP_F64: add_as(block, to, from, indices, SP_F64); break;
  case SP_F32: add_as(block, to, from, indices, SP_F32); break;
  case SP_F16: add_as(block, to, from, indices, SP_F16); break;
  case SP_BF16: add_as(block, to, from, indices, SP_BF16); break;
  case SP_I64: add_as(block, to, from, indices, SP_I64); break;
  case SP_I32: add_as(block, to, from, indices, SP_I32); break;
  case SP_I16: add_as(block, to, from, indices, SP_I16); break;
  case SP_BOOL: add_as(block, to, from, indices, SP_BOOL); break;
  default: add_as(block, to, from, indices, SP_U8);
  }
}

static int64_t count_true(const uint8_t *mask, int64_t count) {
  int64_t total = 0;
  for (int64_t i = 0; i < count; i++) total += mask[i] != 0;
  return total;
}

/* Every element is stored, and the next overwrites it unless it was chosen, so there is no branch to miss. */
SP_SPECIALISED void compress_units(char *to, const char *from, const uint8_t *mask, int64_t wanted,
                                   int unit) {
  for (int64_t i = 0, kept = 0; kept < wanted; kept += mask[i++] != 0)
    memcpy(to + kept * unit, from + i * unit, (size_t)unit);
}

static void compress(char *to, const char *from, const uint8_t *mask, int64_t wanted, int width) {
  switch (width) {
  case 1: compress_units(to, from, mask, wanted, 1); break;
  case 2: compress_units(to, from, mask, wanted, 2); break;
  case 4: compress_units(to, from, mask, wanted, 4); break;
  default: compress_units(to, from, mask, wanted, 8);
  }
}

const SpPickKernels SP_FOR_ISA(sp_pick_kernels) = {
    .classify = classify, .pick = pick, .add = add, .count_true = count_true, .compress = compress};
