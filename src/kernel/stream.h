/* Stores that go past the caches, and so need not read what they overwrite. */
#ifndef SP_KERNEL_STREAM_H
#define SP_KERNEL_STREAM_H

#include "base/cpu.h"

#include <string.h>

#ifdef __SSE2__
#include <immintrin.h>
#endif

/* Copies one cache line. `to` must be the start of one. */
static inline void sp_stream_line(char *to, const char *from) {
#if defined(__AVX2__)
  for (int i = 0; i < 2; i++)
    _mm256_stream_si256((__m256i *)to + i, _mm256_loadu_si256((const __m256i *)from + i));
#elif defined(__SSE2__)
  for (int i = 0; i < 4; i++) _mm_stream_si128((__m128i *)to + i, _mm_loadu_si128((const __m128i *)from + i));
#else
  memcpy(to, from, SP_CACHE_LINE); /* ARM cores notice by themselves that whole lines are overwritten */
#endif
}

/* Lets other threads see the lines that this one has streamed. */
static inline void sp_stream_fence(void) {
#ifdef __SSE2__
  _mm_sfence();
#endif
}

#endif
