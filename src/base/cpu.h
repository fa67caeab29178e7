/* Which instruction sets this processor and operating system can run. */
#ifndef SP_BASE_CPU_H
#define SP_BASE_CPU_H

#define SP_CACHE_LINE 64

typedef enum { SP_ISA_BASE, SP_ISA_AVX2, SP_ISA_AVX512 } SpIsa;

/* The best one that is built in and runs here, or a lower one that STATEPACK_ISA names. */
SpIsa sp_best_isa(void);

const char *sp_isa_name(SpIsa isa);

#endif
