# Adds the platform's flags, and sets `isas` and `module_options`. The compiler is asked, so cross builds are right.
include(CheckCCompilerFlag)
include(CheckSymbolExists)

check_symbol_exists(__x86_64__ "" STATEPACK_ON_X86_64)
check_symbol_exists(__i386__ "" STATEPACK_ON_I386)

set(isas base)
set(flags "")
if(STATEPACK_ON_X86_64 AND STATEPACK_AVX)
  list(APPEND isas ${X86_64_ISAS})
  list(APPEND flags -DSP_HAVE_X86_ISAS)
elseif(STATEPACK_ON_I386)
  list(APPEND flags ${I386_CFLAGS})
elseif(EMSCRIPTEN)
  list(APPEND flags ${WASM_CFLAGS})
endif()

if(MINGW)
  check_c_compiler_flag(${UNALIGNED_SPILLS} STATEPACK_HAS_UNALIGNED_SPILLS)
  list(APPEND flags ${MINGW_CFLAGS} $<$<BOOL:${STATEPACK_HAS_UNALIGNED_SPILLS}>:${UNALIGNED_SPILLS}>)
  set(module_options -static-libgcc)
elseif(APPLE)
  list(APPEND flags ${APPLE_CFLAGS})
  set(module_options "SHELL:-undefined dynamic_lookup")
else()
  # lua_close must not unmap code that OpenMP's idle workers still run.
  set(module_options LINKER:-z,nodelete)
endif()

target_compile_options(statepack_settings INTERFACE ${flags})
