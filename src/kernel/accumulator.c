#include "kernel/accumulator.h"
#include "kernel/simd.h"

#define VECTORS 8 /* of at least 16 registers; the rest are for operands */
#define CHUNK ((int64_t)VECTORS * SP_LANES)

/* Far enough ahead that memory has answered by the time the arithmetic gets there. */
#define PREFETCH_BYTES 2048

typedef uint16_t Halves __attribute__((vector_size(SP_VECTOR_BYTES)));

/* The upper half of each word is what sp_to_bf16 gives. */
static inline SpWords near_bf16(SpFloats x) {
  SpWords bits = (SpWords)x, nan = (SpWords)(x != x);
  return (nan & 0x7FC00000) | (~nan & (bits + 0x7FFF + (bits >> 16 & 1)));
}

static inline SpFloats load(const char *from, ptrdiff_t k) {
  return sp_load_floats((const float *)from + k * SP_LANES);
}

static inline SpFloats load_bf16(const char *from, ptrdiff_t k) {
#if SP_VECTOR_BYTES == 64
  SpWords words = (SpWords)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)from + k));
#elif SP_VECTOR_BYTES == 32
  SpWords words = (SpWords)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)from + k));
#else
  const uint16_t *halves = (const uint16_t *)from + k * SP_LANES;
  SpWords words = {halves[0], halves[1], halves[2], halves[3]};
#endif
  return (SpFloats)(words << 16);
}

static inline SpFloats pack_bf16(SpFloats first, SpFloats second) {
  SpWords low = near_bf16(first) >> 16, high = near_bf16(second) >> 16;
#if SP_VECTOR_BYTES == 64
  __m512i order = {0, 2, 4, 6, 1, 3, 5, 7};
  return (SpFloats)_mm512_permutexvar_epi64(order, _mm512_packus_epi32((__m512i)low, (__m512i)high));
#elif SP_VECTOR_BYTES == 32
  return (SpFloats)_mm256_permute4x64_epi64(_mm256_packus_epi32((__m256i)low, (__m256i)high), 0xD8);
#else
  Halves both = {0};
  for (int i = 0; i < SP_LANES; i++) both[i] = (uint16_t)low[i];
  for (int i = 0; i < SP_LANES; i++) both[SP_LANES + i] = (uint16_t)high[i];
  return (SpFloats)both;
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

#define LABEL(id, ...) [SP_ACC_##id] = &&op_##id,

/* Each op jumps to the next itself, which a processor predicts far better than one shared switch. */
#define NEXT_OP                                                                                              \
  op++;                                                                                                      \
  first = ADDRESS(op->a);                                                                                    \
  goto *labels[op->code]

#define BODY(id, expression)                                                                                 \
  op_##id : FOR_EACH_VECTOR(1) {                                                                             \
    SP_UNUSED SpFloats x = held[k], a = load(first, k), b = load(ADDRESS(op->b), k);                         \
    held[k] = (expression);                                                                                  \
  }                                                                                                          \
  NEXT_OP;

static void run(const SpAccumulatorOp *ops, char *const *slots, int64_t count, bool streaming) {
  static const void *const labels[] = {SP_ACCUMULATOR_OPS(LABEL) SP_ACCUMULATOR_MOVES(LABEL)};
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

  SP_ACCUMULATOR_OPS(BODY)

op_LOAD_BF16:
  FOR_EACH_VECTOR(1) held[k] = load_bf16(first, k);
  NEXT_OP;

op_STORE:
  if (streaming && op->a.step) {
    FOR_EACH_VECTOR(1) store(first, k, held[k], true);
  } else {
    FOR_EACH_VECTOR(1) store(first, k, held[k], false);
  }
  NEXT_OP;

op_STORE_BF16:
  FOR_EACH_VECTOR(2) store(first, k / 2, pack_bf16(held[k], held[k + 1]), streaming && op->a.step);
  NEXT_OP;

op_PREFETCH:
  for (int64_t line = 0; line < CHUNK * op->a.step; line += SP_CACHE_LINE)
    __builtin_prefetch(first + PREFETCH_BYTES + line);
  NEXT_OP;

op_CALL:
  op->loop(ADDRESS(op->out), first, ADDRESS(op->b), ADDRESS(op->c), CHUNK);
  FOR_EACH_VECTOR(1) held[k] = sp_splat(0); /* so that the compiler does not save them around the call */
  NEXT_OP;
}

const SpAccumulatorKernels SP_FOR_ISA(sp_accumulator_kernels) = {CHUNK, run};
