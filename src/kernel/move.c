#include "kernel/move.h"
#include "kernel/stream.h"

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
/* Only whole cache lines gain; parts of lines are stored as usual. */
static void stream(void *to, const void *from, int64_t bytes) {
  int64_t at = (int64_t)(-(uintptr_t)to % SP_CACHE_LINE);
  if (at > bytes) at = bytes;
  if (at) memcpy(to, from, (size_t)at);
  for (; at + SP_CACHE_LINE <= bytes; at += SP_CACHE_LINE)
    sp_stream_line((char *)to + at, (const char *)from + at);
  if (at < bytes) memcpy((char *)to + at, (const char *)from + at, (size_t)(bytes - at));
}
#else
static void stream(void *to, const void *from, int64_t bytes) { memcpy(to, from, (size_t)bytes); }
#endif

const SpMoveKernels SP_FOR_ISA(sp_move_kernels) = {
    .copy = {copy_8, copy_16, copy_32, copy_64},
    .fill = {fill_8, fill_16, fill_32, fill_64},
    .gather = {gather_8, gather_16, gather_32, gather_64},
    .scatter = {scatter_8, scatter_16, scatter_32, scatter_64},
    .stream = stream,
    .finish_streaming = sp_stream_fence,
};
