#include "kernel/move.h"

#define BITS 8
#define T uint8_t
#include "kernel/move_width.inc"

#define BITS 16
#define T uint16_t
#include "kernel/move_width.inc"

#define BITS 32
#define T uint32_t
#include "kernel/move_width.inc"

#define BITS 64
#define T uint64_t
#include "kernel/move_width.inc"

#ifdef __SSE2__
#include <immintrin.h>

#define LINE 64

static inline void stream_line(char *to, const char *from) {
#ifdef __AVX2__
  for (int i = 0; i < 2; i++)
    _mm256_stream_si256((__m256i *)to + i, _mm256_loadu_si256((const __m256i *)from + i));
#else
  for (int i = 0; i < 4; i++) _mm_stream_si128((__m128i *)to + i, _mm_loadu_si128((const __m128i *)from + i));
#endif
}

/* Only whole cache lines gain; parts of lines are stored as usual. */
static void stream(void *to, const void *from, int64_t bytes) {
  int64_t at = (int64_t)(-(uintptr_t)to % LINE);
  if (at > bytes) at = bytes;
  if (at) memcpy(to, from, (size_t)at);
  for (; at + LINE <= bytes; at += LINE) stream_line((char *)to + at, (const char *)from + at);
  if (at < bytes) memcpy((char *)to + at, (const char *)from + at, (size_t)(bytes - at));
}

static void finish_streaming(void) { _mm_sfence(); }
#else
static void stream(void *to, const void *from, int64_t bytes) { memcpy(to, from, (size_t)bytes); }
static void finish_streaming(void) {}
#endif

const SpMoveKernels SP_FOR_ISA(sp_move_kernels) = {
    .copy = {copy_8, copy_16, copy_32, copy_64},
    .fill = {fill_8, fill_16, fill_32, fill_64},
    .gather = {gather_8, gather_16, gather_32, gather_64},
    .scatter = {scatter_8, scatter_16, scatter_32, scatter_64},
    .stream = stream,
    .finish_streaming = finish_streaming,
};
