#include "base/cpu.h"

#include <stdlib.h>
#include <string.h>

static SpIsa supported_isa(void) {
#ifdef SP_HAVE_X86_ISAS
  /* These also ask whether the operating system saves the wide registers. Every processor with
   * AVX2 and FMA has F16C too, which not every compiler can ask for. */
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return SP_ISA_BASE;
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
    return SP_ISA_AVX512;
  return SP_ISA_AVX2;
#else
  return SP_ISA_BASE;
#endif
}

SpIsa sp_best_isa(void) {
  SpIsa best = supported_isa();
  const char *wanted = getenv("STATEPACK_ISA");
  for (SpIsa isa = SP_ISA_BASE; wanted && isa < best; isa++)
    if (strcmp(wanted, sp_isa_name(isa)) == 0) return isa;
  return best;
}

const char *sp_isa_name(SpIsa isa) {
  static const char *const names[] = {"base", "avx2", "avx512"};
  return names[isa];
}
