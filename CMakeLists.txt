# For hosts that build with CMake: see docs/embedding.md. The Makefile is the main build, and tools/mk/shared.mk has
# the sources and flags of both.
cmake_minimum_required(VERSION 3.24)

file(STRINGS src/base/runtime.h version REGEX "define SP_VERSION")
string(REGEX MATCH "[0-9]+[.][0-9.]+" version "${version}")
project(statepack VERSION ${version} LANGUAGES C)

set(STATEPACK_LUA_TARGET "" CACHE STRING "The target of the host's own Lua; without one, the system's is used")
option(STATEPACK_LUA_IS_CXX "Whether that Lua is compiled as C++" OFF)
option(STATEPACK_AVX "On x86-64, add kernels for AVX2 and AVX-512, which are chosen at run time" ON)
option(STATEPACK_MODULE "Build the module for require, besides the static library" ${PROJECT_IS_TOP_LEVEL})
option(STATEPACK_INSTALL "Add rules to install statepack" ${PROJECT_IS_TOP_LEVEL})
foreach(library OPENMP MINIZIP SLEEF PCRE2 DLPACK)
  option(STATEPACK_${library} "Use ${library} if it is found" ON)
endforeach()

if(CMAKE_C_COMPILER_ID STREQUAL MSVC OR CMAKE_C_COMPILER_FRONTEND_VARIANT STREQUAL MSVC)
  message(FATAL_ERROR "statepack is GNU C: build it with gcc, or with clang's GNU driver")
endif()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS tools/mk/shared.mk)
file(STRINGS tools/mk/shared.mk lines REGEX "^[A-Za-z0-9_]+ := ")
foreach(line IN LISTS lines)
  string(REGEX MATCH "^([^ ]+) := (.*)" line "${line}")
  string(REPLACE " " ";" ${CMAKE_MATCH_1} "${CMAKE_MATCH_2}")
endforeach()

# How every file of ours is compiled. It gathers the platform's flags, and the libraries' headers.
add_library(statepack_settings INTERFACE)
list(TRANSFORM INCLUDE_FOLDERS PREPEND "${PROJECT_SOURCE_DIR}/")
target_include_directories(statepack_settings INTERFACE ${INCLUDE_FOLDERS})
target_compile_options(statepack_settings INTERFACE "$<$<COMPILE_LANGUAGE:C>:${COMMON_CFLAGS};${MATH_CFLAGS}>")
if(NOT EMSCRIPTEN)
  set(CMAKE_POSITION_INDEPENDENT_CODE ON)
endif()

include(tools/cmake/platform.cmake)
include(tools/cmake/libraries.cmake)
include(tools/cmake/lua.cmake)

file(GLOB kernel_sources CONFIGURE_DEPENDS ${KERNEL_PATTERNS})
file(GLOB plain_sources CONFIGURE_DEPENDS ${SOURCE_PATTERNS})
list(REMOVE_ITEM plain_sources ${kernel_sources})

set(objects "")
foreach(isa IN LISTS isas)
  add_library(statepack_${isa} OBJECT ${kernel_sources})
  target_link_libraries(statepack_${isa} PRIVATE statepack_settings)
  target_compile_options(statepack_${isa} PRIVATE ${VECTOR_CFLAGS} ${ISA_CFLAGS_${isa}} -DSP_ISA=${isa}
                                                  $<$<C_COMPILER_ID:Clang,AppleClang>:${CLANG_VECTOR_CFLAGS}>)
  list(APPEND objects $<TARGET_OBJECTS:statepack_${isa}>)
endforeach()

add_library(statepack_plain OBJECT ${plain_sources} ${lua_bridge})
target_link_libraries(statepack_plain PRIVATE statepack_settings statepack_lua_headers)
list(APPEND objects $<TARGET_OBJECTS:statepack_plain> ${bundled_objects})

file(GLOB_RECURSE scripts CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" ${SCRIPT_FOLDER}/*.lua)
list(FILTER scripts EXCLUDE REGEX "^${COMMAND_FOLDER}/")
add_custom_command(
  OUTPUT scripts.c
  COMMAND "${CMAKE_COMMAND}" "-DSCRIPTS=${scripts}" "-DOUTPUT=${PROJECT_BINARY_DIR}/scripts.c" -P tools/cmake/embed.cmake
  DEPENDS ${scripts} tools/cmake/embed.cmake
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  VERBATIM)
add_library(statepack_scripts OBJECT "${PROJECT_BINARY_DIR}/scripts.c")
target_link_libraries(statepack_scripts PRIVATE statepack_settings statepack_lua_headers)
add_dependencies(statepack_scripts statepack_plain)

# The static library, with the Lua layer inside. Once installed it names no Lua, since the host brings its own.
add_library(statepack STATIC ${objects} $<TARGET_OBJECTS:statepack_scripts>)
add_library(statepack::statepack ALIAS statepack)
set_target_properties(statepack PROPERTIES LINKER_LANGUAGE C)
target_include_directories(statepack INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src/include>"
                                               $<INSTALL_INTERFACE:include>)
target_compile_definitions(statepack INTERFACE $<$<BOOL:${STATEPACK_LUA_IS_CXX}>:STATEPACK_LUA_IS_CXX>)
target_link_libraries(statepack PRIVATE ${libraries} PUBLIC $<BUILD_INTERFACE:${lua}>)

if(STATEPACK_MODULE)
  add_library(statepack_module MODULE ${objects})
  set_target_properties(statepack_module PROPERTIES OUTPUT_NAME core PREFIX "" LINKER_LANGUAGE C
                                                    LIBRARY_OUTPUT_DIRECTORY module/statepack)
  # Elsewhere than on Windows, the program that loads a module gives it Lua's functions.
  target_link_libraries(statepack_module PRIVATE ${libraries} $<$<BOOL:${WIN32}>:${lua}>)
  target_link_options(statepack_module PRIVATE ${module_options})
endif()

if(STATEPACK_INSTALL)
  include(CMakePackageConfigHelpers)
  configure_file(tools/cmake/statepackConfig.cmake.in statepackConfig.cmake @ONLY)
  write_basic_package_version_file(statepackConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
  install(TARGETS statepack EXPORT statepackTargets ARCHIVE DESTINATION lib)
  install(EXPORT statepackTargets NAMESPACE statepack:: DESTINATION lib/cmake/statepack)
  install(FILES "${PROJECT_BINARY_DIR}/statepackConfig.cmake" "${PROJECT_BINARY_DIR}/statepackConfigVersion.cmake"
          DESTINATION lib/cmake/statepack)
  install(FILES src/include/statepack.h DESTINATION include)
endif()
