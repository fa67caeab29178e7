/* Engines often flush denormals to zero. Our arithmetic runs in the IEEE default mode whatever
 * the host's is, and gives the host's back. */
#ifndef SP_BASE_FENV_H
#define SP_BASE_FENV_H

#include <stdint.h>

typedef uint64_t SpFloatMode;

#if defined(__x86_64__) || defined(__i386__)

#define SP_IEEE_MODE 0x1F80 /* round to nearest, keep denormals, trap nothing */
#define SP_MODE_BITS 0xFFC0

static inline SpFloatMode sp_float_mode(void) { return __builtin_ia32_stmxcsr(); }
static inline void sp_set_float_mode(SpFloatMode mode) {
  uint32_t word = (uint32_t)mode;
  __asm__ volatile("ldmxcsr %0" : : "m"(word) : "memory");
}

#elif defined(__aarch64__)

#define SP_IEEE_MODE 0
#define SP_MODE_BITS UINT64_MAX

static inline SpFloatMode sp_float_mode(void) {
  SpFloatMode mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
static inline void sp_set_float_mode(SpFloatMode mode) {
  __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}

#else

#define SP_IEEE_MODE 0
#define SP_MODE_BITS 0

static inline SpFloatMode sp_float_mode(void) { return 0; }
static inline void sp_set_float_mode(SpFloatMode mode) { (void)mode; }

#endif

/* Compilers move arithmetic across these two unless it is in a call or goes through memory. */
static inline SpFloatMode sp_enter_ieee(void) {
  SpFloatMode host = sp_float_mode();
  if ((host & SP_MODE_BITS) != SP_IEEE_MODE) sp_set_float_mode(SP_IEEE_MODE);
  return host;
}

static inline void sp_leave_ieee(SpFloatMode host) {
  if ((host & SP_MODE_BITS) != SP_IEEE_MODE) sp_set_float_mode(host);
}

#endif
