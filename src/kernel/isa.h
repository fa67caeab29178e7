/* Every .c file in this folder is compiled once for each instruction set, with SP_ISA defined as its
 * name, and fills a constant table of inner loops. The loops never fail or allocate.
 *
 *   in x.h:      SP_DECLARE_KERNELS(SpThings, sp_things);
 *   in x.c:      const SpThings SP_FOR_ISA(sp_things) = {...};
 *   elsewhere:   SP_KERNELS(rt->isa, sp_things)->loop(...);
 */
#ifndef SP_KERNEL_ISA_H
#define SP_KERNEL_ISA_H

#include "base/cpu.h"

#define SP_PASTE_NOW(a, b) a##_##b
#define SP_PASTE(a, b) SP_PASTE_NOW(a, b)
#define SP_FOR_ISA(table) SP_PASTE(table, SP_ISA)

#ifdef SP_HAVE_X86_ISAS
#define SP_DECLARE_KERNELS(Type, table) extern const Type table##_base, table##_avx2, table##_avx512
#define SP_KERNELS(isa, table)                                                                               \
  ((isa) == SP_ISA_AVX512 ? &table##_avx512 : (isa) == SP_ISA_AVX2 ? &table##_avx2 : &table##_base)
#else
#define SP_DECLARE_KERNELS(Type, table) extern const Type table##_base
#define SP_KERNELS(isa, table) ((void)(isa), &table##_base)
#endif

#if defined(__AVX512F__)
#define SP_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define SP_VECTOR_BYTES 32
#else
#define SP_VECTOR_BYTES 16
#endif

/* Before a loop whose turns do not depend on each other. */
#define SP_SIMD _Pragma("omp simd")

/* For a loop that is written once, and compiled anew for the constants that each caller passes. */
#define SP_SPECIALISED static inline __attribute__((always_inline))

#endif
