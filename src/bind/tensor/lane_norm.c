/* The norm that PyTorch computes for f32 on x86, for `statepack merge` alone. PyTorch adds the squares in
 * eight running f32 sums, which for a million values is off in the fifth digit. mergekit's SLERP takes its
 * angle from that norm, so with our own, which is exact, a recipe would give other weights. */
#include "bind/core/args.h"
#include "bind/core/handle.h"
#include "bind/core/submodules.h"
#include "kernel/convert.h"

#include <math.h>

enum { LANES = 8, BLOCK = 128 * LANES };

/* (contiguous tensor) -> number */
static int lane_norm(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  const SpTensor *tensor = spb_check_tensor(L, 1);
  spb_check_ok(L, sp_check_computes(rt, tensor->dtype));
  if (!tensor->contiguous) spb_fail(L, "expected a contiguous tensor");

  SpLoop to_f32 = sp_convert_loop(rt->isa, tensor->dtype, SP_F32);
  float sums[LANES] = {0}, values[BLOCK], total = 0;
  for (int64_t first = 0; first < tensor->count; first += BLOCK) {
    int64_t count = sp_min(tensor->count - first, BLOCK);
    if (count < BLOCK) memset(values, 0, sizeof values);
    to_f32(values, sp_data(tensor) + first * sp_dtype_size(tensor->dtype), NULL, NULL, count);
    for (int i = 0; i < BLOCK; i += LANES)
#pragma GCC unroll 8
      for (int lane = 0; lane < LANES; lane++) sums[lane] += values[i + lane] * values[i + lane];
  }
  for (int lane = 0; lane < LANES; lane++) total += sums[lane];
  lua_pushnumber(L, sqrtf(total));
  return 1;
}

void spb_open_lane_norm(lua_State *L) {
  spb_add_functions(L, SPB_PRIVATE, (const SpbFunction[]){{"laneNorm", lane_norm}, {NULL, NULL}});
}
