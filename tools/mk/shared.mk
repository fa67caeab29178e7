# What the Makefile and CMakeLists.txt both build from. CMake reads this file too, so each line is a plain
# NAME := WORDS, with no variable or function in it.

SOURCE_PATTERNS := src/*/*.c src/*/*/*.c
KERNEL_PATTERNS := src/kernel/*.c
INCLUDE_FOLDERS := src src/include

# The Lua layer, without the command, whose modules need argparse and lyaml.
SCRIPT_FOLDER := lua/statepack
COMMAND_FOLDER := lua/statepack/cli

# Results repeat bit for bit only while the compiler fuses no multiply-add of its own.
COMMON_CFLAGS := -std=c11 -D_DEFAULT_SOURCE -D_FILE_OFFSET_BITS=64 -fvisibility=hidden
MATH_CFLAGS := -ffp-contract=off -fno-math-errno -fno-strict-aliasing
VECTOR_CFLAGS := -O3 -fopenmp-simd -fno-trapping-math

# clang would warn of each loop that it cannot vectorise as asked.
CLANG_VECTOR_CFLAGS := -Wno-pass-failed

# Kernels are compiled once for each instruction set.
X86_64_ISAS := avx2 avx512
ISA_CFLAGS_avx2 := -mavx2 -mfma -mf16c
ISA_CFLAGS_avx512 := -mavx2 -mfma -mf16c -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512

# The x87 keeps more bits than a float has, so 32-bit x86 needs SSE2.
I386_CFLAGS := -msse2 -mfpmath=sse -mno-mmx -Wno-psabi
WASM_CFLAGS := -msimd128
APPLE_CFLAGS := -D_DARWIN_C_SOURCE
MINGW_CFLAGS := -D__USE_MINGW_ANSI_STDIO=1

# GCC spills AVX registers with aligned moves, to a stack that Windows aligns to 16 bytes only.
UNALIGNED_SPILLS := -Wa,-muse-unaligned-vector-move
