# Writes OUTPUT, the C source of statepack_preload, with SCRIPTS inside. Both builds run it, since it needs no shell.

set(source "#include \"embed/host.h\"\nstatic const SpbScript scripts[] = {\n")
foreach(file IN LISTS SCRIPTS)
  file(SIZE ${file} size)
  file(READ ${file} bytes HEX)
  string(REGEX REPLACE ".." "0x\\0," bytes "${bytes}")
  string(REGEX REPLACE "^lua/(.*)" "\\1" path ${file})
  string(REGEX REPLACE "(/init)?[.]lua$" "" name ${path})
  string(REPLACE / . name ${name})
  string(APPEND source "  {\"${name}\", \"@${path}\", (const unsigned char[]){${bytes}}, ${size}},\n")
endforeach()
file(WRITE "${OUTPUT}" "${source}  {NULL, NULL, NULL, 0}};\n"
                       "bool statepack_preload(lua_State *L) { return spb_preload(L, scripts); }\n")
