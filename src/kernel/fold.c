#include "kernel/fold.h"

#include "base/checked.h"

#include <math.h>

/* A line's next blocks most often follow it in memory, and the processor's own prefetcher stops at each page.
 */
SP_SPECIALISED void fetch_ahead(const void *here, size_t bytes) {
  enum { DISTANCE = 1024 };
  for (size_t i = 0; i < bytes; i += SP_CACHE_LINE)
    __builtin_prefetch((const void *)((uintptr_t)here + DISTANCE + i));
}

#define TYPED(name) SP_PASTE(name, TYPE_NAME)

#define TYPE_NAME f64
#define FLOATING 1
#define Value double
#define Key int64_t
#define KeyBits uint64_t
#include "kernel/fold.inc"

#define TYPE_NAME f32
#define FLOATING 1
#define Value float
#define Key int32_t
#define KeyBits uint32_t
#include "kernel/fold.inc"

#define TYPE_NAME i64
#define FLOATING 0
#define Value int64_t
#define Key int64_t
#define KeyBits uint64_t
#include "kernel/fold.inc"

#define TYPE_NAME i32
#define FLOATING 0
#define Value int32_t
#define Key int32_t
#define KeyBits uint32_t
#include "kernel/fold.inc"

#define TYPE_NAME u8
#define FLOATING 0
#define Value uint8_t
#define Key int8_t
#define KeyBits uint8_t
#include "kernel/fold.inc"

const SpFoldKernels SP_FOR_ISA(sp_fold_kernels) = {
    .of = {[SP_F64] = &loops_f64,
           [SP_F32] = &loops_f32,
           [SP_I64] = &loops_i64,
           [SP_I32] = &loops_i32,
           [SP_U8] = &loops_u8},
};
