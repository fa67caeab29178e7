#include "kernel/chain.h"

#include <math.h>

#ifdef __SSE2__
#include <immintrin.h>
#endif

#define LANES (SP_VECTOR_BYTES / 4)
#define VECTORS 12 /* of at least 16 registers; the rest are for operands */
#define CHUNK ((int64_t)VECTORS * LANES)

/* Packed bf16 values are stored as Floats too, wherever a row of them starts. */
typedef float Floats __attribute__((vector_size(SP_VECTOR_BYTES), aligned(2)));
typedef uint32_t Words __attribute__((vector_size(SP_VECTOR_BYTES), aligned(4)));
typedef uint16_t Halves __attribute__((vector_size(SP_VECTOR_BYTES), aligned(2)));

static inline Floats square_root(Floats x) {
  Floats root = {0};
  for (int i = 0; i < LANES; i++) root[i] = sqrtf(x[i]);
  return root;
}

/* The upper half of each word is what sp_to_bf16 gives. */
static inline Words near_bf16(Floats x) {
  Words bits = (Words)x, nan = (Words)(x != x);
  return (nan & 0x7FC00000) | (~nan & (bits + 0x7FFF + (bits >> 16 & 1)));
}

static inline Floats load_bf16(const char *from, int k) {
#if SP_VECTOR_BYTES == 32
  return (Floats)((Words)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)from + k)) << 16);
#else
  uint32_t wide[LANES];
  for (int i = 0; i < LANES; i++) wide[i] = ((const uint16_t *)from)[k * LANES + i];
  Words words = *(const Words *)wide;
  return (Floats)(words << 16);
#endif
}

static inline Floats pack_bf16(Floats first, Floats second) {
  Words low = near_bf16(first) >> 16, high = near_bf16(second) >> 16;
#if SP_VECTOR_BYTES == 32
  return (Floats)_mm256_permute4x64_epi64(_mm256_packus_epi32((__m256i)low, (__m256i)high), 0xD8);
#else
  Halves both = {0};
  for (int i = 0; i < LANES; i++) both[i] = (uint16_t)low[i];
  for (int i = 0; i < LANES; i++) both[LANES + i] = (uint16_t)high[i];
  return (Floats)both;
#endif
}

static inline void store(char *to, int k, Floats x, bool past_cache) {
  (void)past_cache;
#if SP_VECTOR_BYTES == 64
  if (past_cache)
    _mm512_stream_ps((float *)to + (ptrdiff_t)k * LANES, x);
  else
#elif SP_VECTOR_BYTES == 32
  if (past_cache)
    _mm256_stream_ps((float *)to + (ptrdiff_t)k * LANES, x);
  else
#elif defined(__SSE2__)
  if (past_cache)
    _mm_stream_ps((float *)to + (ptrdiff_t)k * LANES, x);
  else
#endif
    ((Floats *)to)[k] = x;
}

/* Unrolled, so that `held` stays in registers. */
#define FOR_EACH_VECTOR(step) _Pragma("GCC unroll 12") for (int k = 0; k < VECTORS; k += (step))

#define ADDRESS(operand) (slots[(operand).slot] + at * (operand).step)

#define LINK_LABEL(id, ...) [SP_LINK_##id] = &&link_##id,

/* Each link jumps to the next itself, which a processor predicts far better than one shared switch. */
#define NEXT_LINK                                                                                            \
  link++;                                                                                                    \
  first = ADDRESS(link->a);                                                                                  \
  goto *labels[link->code]

#define LINK_BODY(id, expression)                                                                            \
  link_##id : FOR_EACH_VECTOR(1) {                                                                           \
    SP_UNUSED Floats x = held[k], a = ((const Floats *)first)[k], b = ((const Floats *)ADDRESS(link->b))[k]; \
    held[k] = (expression);                                                                                  \
  }                                                                                                          \
  NEXT_LINK;

static void run(const SpLink *links, char *const *slots, int64_t count, bool streaming) {
  static const void *const labels[] = {SP_LINKS(LINK_LABEL) LINK_LABEL(LOAD_BF16, ) LINK_LABEL(STORE, )
                                           LINK_LABEL(STORE_BF16, ) LINK_LABEL(END, )};
  Floats held[VECTORS] = {0};
  int64_t at = -CHUNK;
  const SpLink *link = NULL;
  char *first = NULL;

link_END:
  at += CHUNK;
  if (at == count) return;
  link = links;
  first = ADDRESS(link->a);
  goto *labels[link->code];

  SP_LINKS(LINK_BODY)

link_LOAD_BF16:
  FOR_EACH_VECTOR(1) held[k] = load_bf16(first, k);
  NEXT_LINK;

link_STORE:
  if (streaming && link->a.step) {
    FOR_EACH_VECTOR(1) store(first, k, held[k], true);
  } else {
    FOR_EACH_VECTOR(1) store(first, k, held[k], false);
  }
  NEXT_LINK;

link_STORE_BF16:
  FOR_EACH_VECTOR(2) store(first, k / 2, pack_bf16(held[k], held[k + 1]), streaming && link->a.step);
  NEXT_LINK;
}

const SpChainKernels SP_FOR_ISA(sp_chain_kernels) = {CHUNK, run};
