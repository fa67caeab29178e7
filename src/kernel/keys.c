#include "kernel/keys.h"

#include "base/checked.h"

/* How many rows are read side by side. A row's number among them must fit any key. */
#define ROWS_TOGETHER 16

/* A line's next values most often follow in memory, and the processor's prefetcher stops at each page. */
SP_SPECIALISED void prefetch_after(const void *here, size_t bytes) {
  enum { DISTANCE = 1024 };
  for (size_t i = 0; i < bytes; i += SP_CACHE_LINE)
    __builtin_prefetch((const void *)((uintptr_t)here + DISTANCE + i));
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
