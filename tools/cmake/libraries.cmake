# Finds the libraries. Sets `libraries` to link, `packages` for an installed copy to find again, and
# `bundled_objects` to go inside ours.
include(FetchContent)

set(libraries "")
set(packages "")
set(bundled_objects "")

macro(statepack_use_package package target)
  target_link_libraries(statepack_settings INTERFACE ${target})
  list(APPEND libraries ${target})
  list(APPEND packages ${package})
endmacro()

# Sets STATEPACK_HAVE_<name> if the header and all the libraries after it are there.
macro(statepack_find name header)
  find_path(STATEPACK_${name}_INCLUDE_DIR ${header})
  set(found ${STATEPACK_${name}_INCLUDE_DIR})
  foreach(library ${ARGN})
    find_library(STATEPACK_${library}_LIBRARY ${library})
    list(APPEND found ${STATEPACK_${library}_LIBRARY})
  endforeach()
  if(NOT found MATCHES NOTFOUND)
    set(STATEPACK_HAVE_${name} ON)
    list(POP_FRONT found folder)
    list(APPEND libraries ${found})
    target_include_directories(statepack_settings SYSTEM INTERFACE ${folder})
    target_compile_definitions(statepack_settings INTERFACE SP_HAVE_${name})
  endif()
endmacro()

if(NOT EMSCRIPTEN)
  find_package(Threads REQUIRED)
  statepack_use_package(Threads Threads::Threads)
  list(APPEND libraries m)
endif()

if(STATEPACK_OPENMP AND NOT EMSCRIPTEN)
  find_package(OpenMP COMPONENTS C)
  if(OpenMP_C_FOUND)
    statepack_use_package(OpenMP OpenMP::OpenMP_C)
  endif()
endif()

if(STATEPACK_MINIZIP)
  statepack_find(MINIZIP minizip/unzip.h minizip z)
endif()
if(STATEPACK_SLEEF)
  statepack_find(SLEEF sleef.h sleef)
endif()
if(STATEPACK_PCRE2)
  statepack_find(PCRE2 pcre2.h pcre2-8)
endif()
if(STATEPACK_DLPACK)
  statepack_find(DLPACK dlpack/dlpack.h)
endif()

# Every build reads safetensors, so jansson is fetched if it is not there.
if(NOT FETCHCONTENT_SOURCE_DIR_JANSSON)
  statepack_find(JANSSON jansson.h jansson)
endif()
if(NOT STATEPACK_HAVE_JANSSON)
  FetchContent_Declare(
    jansson
    URL https://github.com/akheron/jansson/archive/refs/tags/v2.14.tar.gz
    URL_HASH SHA256=c739578bf6b764aa0752db9a2fdadcfe921c78f1228c7ec0bb47fa804c55d17b
    DOWNLOAD_EXTRACT_TIMESTAMP OFF)
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW) # so that its options heed these variables
  set(CMAKE_POLICY_VERSION_MINIMUM 3.5) # which CMake 4 demands of it
  set(JANSSON_BUILD_DOCS OFF)
  set(JANSSON_EXAMPLES OFF)
  set(JANSSON_INSTALL OFF)
  set(JANSSON_WITHOUT_TESTS ON)
  FetchContent_MakeAvailable(jansson)
  set(bundled_objects $<TARGET_OBJECTS:jansson>)
  target_include_directories(statepack_settings SYSTEM INTERFACE "${jansson_BINARY_DIR}/include")
  target_compile_definitions(statepack_settings INTERFACE SP_HAVE_JANSSON)
endif()
