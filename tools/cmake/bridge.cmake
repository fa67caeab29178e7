# Lets C call a Lua that was compiled as C++. Writes OUTPUT.cpp, which has a pointer with a C name to each of Lua's
# functions, and OUTPUT.h, which turns each call into one through that pointer. Lua's headers are in one of FOLDERS.

find_path(folder lauxlib.h PATHS ${FOLDERS} NO_DEFAULT_PATH REQUIRED)
set(source "#include <lauxlib.h>\n#include <lua.h>\n")
set(header "${source}")
foreach(file lua.h lauxlib.h)
  file(READ "${folder}/${file}" text)
  string(REGEX MATCHALL "\nLUA(LIB)?_API [^;[]*" declarations "${text}")
  foreach(declaration IN LISTS declarations)
    # Type names have a capital after the underscore.
    string(REGEX MATCH "luaL?_[a-z][a-z_]*" name "${declaration}")
    string(APPEND source "extern \"C\" decltype(&${name}) const sp_bridge_${name} = &${name};\n")
    string(APPEND header "extern __typeof__(${name}) *const sp_bridge_${name};\n#define ${name} (*sp_bridge_${name})\n")
  endforeach()
endforeach()
file(WRITE "${OUTPUT}.cpp" "${source}")
file(WRITE "${OUTPUT}.h" "${header}")
