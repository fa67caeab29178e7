#include "kernel/keys.h"

#include "base/checked.h"
#include "kernel/simd.h"

/* How many rows are read side by side. A row's number among them must fit any key. */
#define ROWS_TOGETHER 8

/* A line's next values most often follow in memory, and the processor's prefetcher stops at each page. */
SP_SPECIALISED void prefetch_after(const void *here, size_t bytes) {
  enum { DISTANCE = 1024 };
  for (size_t i = 0; i < bytes; i += SP_CACHE_LINE)
    __builtin_prefetch((const void *)((uintptr_t)here + DISTANCE + i));
}

/* The type that x86's integer instructions take. */
typedef long long Bytes __attribute__((vector_size(SP_VECTOR_BYTES), aligned(1)));

#define X86_INTEGERS(name, bits, a, b) SP_X86(name##bits)((Bytes)(a), (Bytes)(b))

/* These two touch only `count` bytes, which are at most a vector. */
SP_SPECIALISED Bytes load_bytes(const void *from, int64_t count) {
  if (count == SP_VECTOR_BYTES) return *(const volatile Bytes *)from; /* or GCC would load it for each use */
#if SP_VECTOR_BYTES == 64
  return _mm512_maskz_loadu_epi8((1ULL << count) - 1, from);
#else
  Bytes bytes = {0};
  memcpy(&bytes, from, (size_t)count);
  return bytes;
#endif
}

SP_SPECIALISED void store_bytes(void *to, Bytes bytes, int64_t count) {
#if SP_VECTOR_BYTES == 64
  if (count < SP_VECTOR_BYTES) {
    _mm512_mask_storeu_epi8(to, (1ULL << count) - 1, bytes);
    return;
  }
#endif
  memcpy(to, &bytes, (size_t)count);
}

#define TYPED(name) SP_PASTE(name, BITS)

#define BITS 8
#define Key int8_t
#define Bits uint8_t
#include "kernel/keys.inc"

#define BITS 16
#define Key int16_t
#define Bits uint16_t
#include "kernel/keys.inc"

#define BITS 32
#define Key int32_t
#define Bits uint32_t
#include "kernel/keys.inc"

#define BITS 64
#define Key int64_t
#define Bits uint64_t
#include "kernel/keys.inc"

const SpKeyKernels SP_FOR_ISA(sp_key_kernels) = {{&loops_8, &loops_16, &loops_32, &loops_64}};
