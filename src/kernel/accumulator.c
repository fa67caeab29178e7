#include "kernel/accumulator.h"
#include "kernel/halves.h"
#include "kernel/move.h"

#define VECTORS 8 /* of at least 16 registers; the rest are for operands */
#define CHUNK ((int64_t)VECTORS * SP_LANES)

/* Either operand's NaN comes through. */
static inline SpFloats lesser(SpFloats a, SpFloats b) { return sp_select(a != a, a, sp_lesser(a, b)); }
static inline SpFloats greater(SpFloats a, SpFloats b) { return sp_select(a != a, a, sp_greater(a, b)); }

/* From the nearer end, so that weights 0 and 1 give the ends exactly. */
static inline SpFloats interpolate(SpFloats from, SpFloats to, SpFloats weight) {
  SpInts near = sp_abs(weight) < 0.5F;
  return sp_select(near, from, to) + sp_select(near, weight, weight - 1) * (to - from);
}

/* Rounds to whole numbers, as the C function does, and the x86 rounding mode. */
#if SP_VECTOR_BYTES == 64
#define WHOLE(x, function, mode) _mm512_roundscale_ps(x, (mode) | _MM_FROUND_NO_EXC)
#elif SP_VECTOR_BYTES == 32
#define WHOLE(x, function, mode) _mm256_round_ps(x, (mode) | _MM_FROUND_NO_EXC)
#else
#define WHOLE(x, function, mode)                                                                             \
  ((SpFloats){function((x)[0]), function((x)[1]), function((x)[2]), function((x)[3])})
#endif

/* Rounding could carry any other NaN's payload into its exponent. */
static inline SpFloats plain_nan(SpFloats x) { return sp_select(x != x, sp_splat(NAN), x); }

/* The upper half of each word is the nearest bf16. */
static inline SpWords near_bf16(SpFloats x) { return (SpWords)x + 0x7FFF + ((SpWords)x >> 16 & 1); }

static inline SpFloats load(const char *from, ptrdiff_t k) {
  return sp_load_floats((const float *)from + k * SP_LANES);
}

static inline SpHalves load_halves(const char *from, ptrdiff_t k) {
  return sp_load_halves((const uint16_t *)from + k * SP_LANES);
}

static inline SpFloats pack_bf16(SpFloats first, SpFloats second) {
  SpWords low = near_bf16(first), high = near_bf16(second);
#if SP_VECTOR_BYTES == 64
  SpWords odd = (SpWords){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x40004 + 0x30001;
  return (SpFloats)_mm512_permutex2var_epi16((__m512i)low, (__m512i)odd, (__m512i)high);
#elif SP_VECTOR_BYTES == 32
  return (SpFloats)_mm256_permute4x64_epi64(_mm256_packus_epi32((__m256i)(low >> 16), (__m256i)(high >> 16)),
                                            0xD8);
#else
  return sp_join_halves(__builtin_convertvector(low >> 16, SpHalves),
                        __builtin_convertvector(high >> 16, SpHalves));
#endif
}

/* Not through a float pointer, since packed bf16 values may start at any even address. */
static inline void store(char *to, ptrdiff_t k, SpFloats x, SP_UNUSED bool past_cache) {
#ifdef SP_X86
  if (past_cache)
    SP_X86(stream_ps)((float *)to + k * SP_LANES, x);
  else
#endif
    memcpy(to + k * SP_VECTOR_BYTES, &x, sizeof x);
}

/* Unrolled, so that `held` stays in registers. */
#define FOR_EACH_VECTOR(step) _Pragma("GCC unroll 8") for (int k = 0; k < VECTORS; k += (step))

#define ADDRESS(operand) (slots[(operand).slot] + at * (operand).step)

/* Stores an expression of each `group` vectors from held[k] on. */
#define STORE_EACH(group, expression)                                                                        \
  if (streaming && op->a.step) {                                                                             \
    FOR_EACH_VECTOR(group) store(first, k / (group), expression, true);                                      \
  } else {                                                                                                   \
    FOR_EACH_VECTOR(group) store(first, k / (group), expression, false);                                     \
  }

#define LABEL(id, ...) [SP_ACC_##id] = &&op_##id,
#define LABELS(id, ...) LABEL(id, ) LABEL(id##_F16, ) LABEL(id##_BF16, )

/* Each op jumps to the next itself, which a processor predicts far better than one shared switch. */
#define NEXT_OP                                                                                              \
  op++;                                                                                                      \
  first = ADDRESS(op->a);                                                                                    \
  goto *labels[op->code]

#define BODY_READING(operand, id, expression)                                                                \
  op_##id : FOR_EACH_VECTOR(1) {                                                                             \
    SP_UNUSED SpFloats x = held[k], a = (operand), b = load(ADDRESS(op->b), k);                              \
    held[k] = (expression);                                                                                  \
  }                                                                                                          \
  NEXT_OP;

#define BODY(id, expression) BODY_READING(load(first, k), id, expression)
#define BODIES(id, expression)                                                                               \
  BODY(id, expression)                                                                                       \
  BODY_READING(sp_widen_f16(load_halves(first, k)), id##_F16, expression)                                    \
  BODY_READING(sp_widen_bf16(load_halves(first, k)), id##_BF16, expression)

static void run(const SpAccumulatorOp *ops, char *const *slots, int64_t count, bool streaming) {
  static const void *const labels[] = {SP_ACCUMULATOR_WIDENING_OPS(LABELS) SP_ACCUMULATOR_OPS(LABEL)
                                           SP_ACCUMULATOR_MOVES(LABEL)};
  SpFloats held[VECTORS] = {0};
  int64_t at = -CHUNK;
  const SpAccumulatorOp *op = NULL;
  char *first = NULL;

op_END:
  at += CHUNK;
  if (at == count) return;
  op = ops;
  first = ADDRESS(op->a);
  goto *labels[op->code];

  SP_ACCUMULATOR_WIDENING_OPS(BODIES)
  SP_ACCUMULATOR_OPS(BODY)

op_STORE:
  STORE_EACH(1, held[k]);
  NEXT_OP;

op_STORE_F16:
  STORE_EACH(2, sp_join_halves(sp_narrow_f16(held[k]), sp_narrow_f16(held[k + 1])));
  NEXT_OP;

op_STORE_BF16 : {
  SpFloats sum = held[0]; /* which is NaN if any of them is */
  FOR_EACH_VECTOR(1) if (k > 0) sum += held[k];
  if (__builtin_expect(sp_any(sum != sum), 0)) FOR_EACH_VECTOR(1) held[k] = plain_nan(held[k]);
  STORE_EACH(2, pack_bf16(held[k], held[k + 1]));
  NEXT_OP;
}

op_PREFETCH:
  if (op->a.step < 4)
    sp_prefetch_ahead(first, CHUNK * 2);
  else
    sp_prefetch_ahead(first, CHUNK * 4);
  NEXT_OP;

op_CALL:
  op->loop(ADDRESS(op->out), first, ADDRESS(op->b), ADDRESS(op->c), CHUNK);
  FOR_EACH_VECTOR(1) held[k] = sp_splat(0); /* so that the compiler does not save them around the call */
  NEXT_OP;
}

const SpAccumulatorKernels SP_FOR_ISA(sp_accumulator_kernels) = {CHUNK, run};
