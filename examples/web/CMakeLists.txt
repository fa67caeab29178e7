# The page's program, for emcmake. LUA_SOURCES is the src folder of Lua 5.4.
cmake_minimum_required(VERSION 3.24)
project(digits C)

file(GLOB lua_sources "${LUA_SOURCES}/*.c")
list(FILTER lua_sources EXCLUDE REGEX "/luac?[.]c$")
add_library(lua STATIC ${lua_sources})
target_include_directories(lua PUBLIC "${LUA_SOURCES}")

set(STATEPACK_LUA_TARGET lua)
add_subdirectory(../.. statepack)

add_executable(digits main.c)
target_link_libraries(digits PRIVATE statepack::statepack)
target_link_options(digits PRIVATE -sALLOW_MEMORY_GROWTH -sTOTAL_STACK=1MB -sSINGLE_FILE
                    -sEXPORTED_FUNCTIONS=_main,_pixels,_classify
                    "SHELL:--embed-file ${PROJECT_SOURCE_DIR}/digits.lua@digits.lua"
                    "SHELL:--embed-file ${PROJECT_SOURCE_DIR}/../checkpoints/tuned-a.safetensors@net.safetensors")
configure_file(index.html index.html COPYONLY)
