# Sets `lua` to the target of the host's Lua, and makes statepack_lua_headers, for the files that include it.

set(lua ${STATEPACK_LUA_TARGET})
if(NOT lua)
  find_package(Lua 5.4 REQUIRED)
  set(lua statepack_system_lua)
  add_library(${lua} INTERFACE)
  target_include_directories(${lua} INTERFACE ${LUA_INCLUDE_DIR})
  target_link_libraries(${lua} INTERFACE ${LUA_LIBRARIES})
endif()

add_library(statepack_lua_headers INTERFACE)
target_link_libraries(statepack_lua_headers INTERFACE ${lua})

# Compiled as C++, Lua has mangled names, and raises its errors as exceptions, which must pass through our C.
set(lua_bridge "")
if(STATEPACK_LUA_IS_CXX)
  enable_language(CXX)
  set(bridge "${PROJECT_BINARY_DIR}/lua_bridge")
  set(lua_bridge ${bridge}.cpp ${bridge}.h)
  add_custom_command(
    OUTPUT ${lua_bridge}
    COMMAND "${CMAKE_COMMAND}" "-DFOLDERS=$<TARGET_PROPERTY:${lua},INTERFACE_INCLUDE_DIRECTORIES>" "-DOUTPUT=${bridge}"
            -P "${PROJECT_SOURCE_DIR}/tools/cmake/bridge.cmake"
    DEPENDS tools/cmake/bridge.cmake
    VERBATIM)
  target_compile_options(statepack_lua_headers INTERFACE -fexceptions)
  target_compile_definitions(statepack_lua_headers INTERFACE SP_LUA_BRIDGE="${bridge}.h")
endif()
