/* The loops of keys.h for one width. Expects BITS, and the signed and unsigned types Key and Bits. */

#define KEY_MAX ((Key)((Bits)-1 >> 1))
#define KEY_MIN ((Key)(-KEY_MAX - 1))
#define WIDTH (SP_VECTOR_BYTES / (int64_t)sizeof(Key))
#define Code TYPED(Code)

/* An SpKeyCode at this width. No float that computes is a single byte, so bytes skip some steps. */
typedef struct {
  Key magnitude, infinity, nan, bias, is_float, reversal, nan_rank;
} Code;

SP_SPECIALISED Code TYPED(narrow_code)(const SpKeyCode *code) {
  Key magnitude = BITS == 8 ? 0 : (Key)code->magnitude;
  return (Code){.magnitude = magnitude,
                .infinity = BITS == 8 ? 0 : (Key)code->infinity,
                .nan = (Key)code->nan,
                .bias = (Key)code->bias,
                .is_float = magnitude ? -1 : 0,
                .reversal = code->reversed ? -1 : 0,
                .nan_rank = code->nan_lowest ? KEY_MIN : KEY_MAX};
}

/* Reverses the order of negative floats, whose bits rise as they fall. It is its own inverse. */
SP_SPECIALISED Key TYPED(reflect)(Code c, Key bits) {
  return (Key)(bits ^ ((bits >> (BITS - 1)) & c.magnitude));
}

SP_SPECIALISED Key TYPED(to_rank)(Code c, Key bits) {
  Key nudge = BITS == 8 ? c.bias : (Key)((bits >> (BITS - 1)) & c.is_float);
  Key rank = (Key)((Key)((Bits)TYPED(reflect)(c, bits) - (Bits)nudge) ^ c.reversal);
  return (Key)(bits & c.magnitude) > c.infinity ? c.nan_rank : rank;
}

/* What a fold compares: a key, or for argmax a rank. */
SP_SPECIALISED Key TYPED(encode)(SpFold fold, Code c, Key bits) {
  if (fold == SP_FOLD_ARGMAX) return TYPED(to_rank)(c, bits);
  Bits key = (Bits)TYPED(reflect)(c, bits);
  return (Key)(fold == SP_FOLD_MIN ? key + (Bits)c.bias : key - (Bits)c.bias);
}

SP_SPECIALISED Key TYPED(decode)(SpFold fold, Code c, Key key) {
  Key bits =
      TYPED(reflect)(c, (Key)(fold == SP_FOLD_MIN ? (Bits)key - (Bits)c.bias : (Bits)key + (Bits)c.bias));
  return (Key)(bits & c.magnitude) > c.infinity ? c.nan : bits;
}

SP_SPECIALISED Key TYPED(better)(SpFold fold, Key a, Key b) {
  if (fold == SP_FOLD_MIN) return a < b ? a : b;
  return a > b ? a : b;
}

#include "kernel/keys_fold.inc"

/* Selecting and sorting */

static void TYPED(to_keys)(const SpKeyCode *code, const void *values, int64_t count, int64_t *keys) {
  Code c = TYPED(narrow_code)(code);
  SP_SIMD
  for (int64_t i = 0; i < count; i++) keys[i] = TYPED(encode)(SP_FOLD_MAX, c, ((const Key *)values)[i]);
}

static void TYPED(from_key)(const SpKeyCode *code, int64_t key, void *value) {
  *(Key *)value = TYPED(decode)(SP_FOLD_MAX, TYPED(narrow_code)(code), (Key)key);
}

/* After the first digit few keys are in range, so whole groups are passed over at vector speed. */
static void TYPED(count_digits)(const SpKeyCode *code, const void *values, int64_t count, SpDigits digits,
                                int64_t *counts) {
  enum { GROUP = 64 };
  Code c = TYPED(narrow_code)(code);
  Bits min = (Bits)digits.min, range = (Bits)digits.range, offsets[GROUP];
  for (int64_t first = 0; first < count; first += GROUP) {
    const Key *x = (const Key *)values + first;
    int64_t length = sp_min(count - first, GROUP);
    Bits inside = 0;
    prefetch_after(x, GROUP * sizeof *x);
    for (int64_t i = 0; i < length; i++) {
      offsets[i] = (Bits)((Bits)TYPED(encode)(SP_FOLD_MAX, c, x[i]) - min);
      inside += offsets[i] <= range;
    }
    if (inside == GROUP) {
      for (int i = 0; i < GROUP; i++) offsets[i] >>= digits.shift;
#pragma GCC unroll 8
      for (int i = 0; i < GROUP; i++) counts[offsets[i]]++;
    } else if (inside > 0) {
      for (int64_t i = 0; i < length; i++)
        if (offsets[i] <= range) counts[offsets[i] >> digits.shift]++;
    }
  }
}

static int64_t TYPED(collect)(const SpKeyCode *code, const void *values, int64_t count, int64_t first,
                              int64_t max_rank, SpRanked *list) {
  enum { GROUP = 64 };
  Code c = TYPED(narrow_code)(code);
  int64_t listed = 0;
  for (int64_t done = 0; done < count; done += GROUP) {
    Key ranks[GROUP], lowest = KEY_MAX;
    int64_t length = sp_min(count - done, GROUP);
    for (int64_t i = 0; i < length; i++) {
      ranks[i] = TYPED(to_rank)(c, ((const Key *)values)[done + i]);
      lowest = ranks[i] < lowest ? ranks[i] : lowest;
    }
    if (lowest > max_rank) continue;
    for (int64_t i = 0; i < length; i++) {
      list[listed] = (SpRanked){ranks[i], first + done + i};
      listed += ranks[i] <= max_rank;
    }
  }
  return listed;
}

static const SpKeyLoops TYPED(loops) = {
    .extremes = {TYPED(lines), TYPED(rows)},
    .to_keys = TYPED(to_keys),
    .from_key = TYPED(from_key),
    .count_digits = TYPED(count_digits),
    .collect = TYPED(collect),
};

#undef KEY_MAX
#undef KEY_MIN
#undef WIDTH
#undef Code
#undef BITS
#undef Key
#undef Bits
