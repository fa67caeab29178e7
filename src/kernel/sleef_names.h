/* SLEEF's functions on this instruction set's vectors: SP_SLEEF_F64(exp, u10) is exp to within one unit in
 * the last place. The macros are not defined where SLEEF is left out or has no such vectors.
 *
 * Its trigonometric functions change method when any one lane is large, so that a result may depend on its
 * neighbours: see by_size in transcendental.c. */
#ifndef SP_KERNEL_SLEEF_NAMES_H
#define SP_KERNEL_SLEEF_NAMES_H

#ifdef SP_HAVE_SLEEF
#if defined(__AVX512F__)
#define SP_SLEEF_F32(name, error) Sleef_##name##f16_##error##avx512f
#define SP_SLEEF_F64(name, error) Sleef_##name##d8_##error##avx512f
#elif defined(__AVX2__)
#define SP_SLEEF_F32(name, error) Sleef_##name##f8_##error##avx2
#define SP_SLEEF_F64(name, error) Sleef_##name##d4_##error##avx2
#elif defined(__SSE2__)
#define SP_SLEEF_F32(name, error) Sleef_##name##f4_##error##sse2
#define SP_SLEEF_F64(name, error) Sleef_##name##d2_##error##sse2
#elif defined(__aarch64__)
#define SP_SLEEF_F32(name, error) Sleef_##name##f4_##error##advsimd
#define SP_SLEEF_F64(name, error) Sleef_##name##d2_##error##advsimd
#endif
#endif

#ifdef SP_SLEEF_F32
#include <sleef.h>
#endif

#endif
