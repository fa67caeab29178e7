/* What lua/statepack/ needs, so that both layers check, fail and print alike. */
#include "bind/core/args.h"
#include "bind/core/submodules.h"
#include "state/nearest.h"

#include <stdio.h>

static int guard_function(lua_State *L) {
  const char *name = spb_check_string(L, 1, "a name").bytes;
  spb_check_function(L, 2);
  lua_settop(L, 2);
  spb_guard_function(L, name);
  return 1;
}

/* Takes the folder of the caller, init.lua, which cannot ask for itself where a host withholds `debug`. */
static int set_library_source(lua_State *L) {
  SpbModule *module = spb_module(L);
  lua_Debug caller;
  if (!lua_getstack(L, 2, &caller) || !lua_getinfo(L, "S", &caller)) return 0;
  snprintf(module->library_source, sizeof module->library_source, "%s", caller.source);
  char *file = strrchr(module->library_source, '/');
  if (!file || strchr(file, '\\')) file = strrchr(module->library_source, '\\');
  if (file) file[1] = '\0';
  return 0;
}

static int type_of(lua_State *L) {
  lua_settop(L, 1);
  SpbType type = spb_type_of(L, 1);
  lua_pushstring(L, type < SPB_TYPE_COUNT ? spb_module(L)->types[type].name : luaL_typename(L, 1));
  return 1;
}

static int describe(lua_State *L) {
  lua_pushstring(L, spb_describe(L, 1).text);
  return 1;
}

static int check_list(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)spb_check_list(L, 1, spb_check_string(L, 2, "a description").bytes));
  return 1;
}

static int check_options(lua_State *L) {
  int64_t count = spb_check_list(L, 2, "a list of keys");
  const char **keys = spb_scratch(L, count + 1, sizeof(char *));
  for (int i = 0; i < count; i++) {
    lua_rawgeti(L, 2, i + 1);
    keys[i] = spb_check_string(L, -1, "a key").bytes;
    lua_pop(L, 1);
  }
  spb_check_options(L, 1, keys);
  if (lua_isnil(L, 1))
    lua_newtable(L);
  else
    lua_pushvalue(L, 1);
  return 1;
}

/* (name) -> the name with its control characters escaped. */
static int escape(lua_State *L) {
  SpText *text = spb_new_text(L);
  sp_append_escaped(text, spb_check_string(L, 1, "a name"));
  spb_push_text(L, text);
  return 1;
}

/* (name, candidates) -> the one that a mistyped name was probably meant to be, or nil. */
static int nearest(lua_State *L) {
  SpNearest search = sp_nearest_start(spb_check_string(L, 1, "a name"));
  int64_t count = spb_check_list(L, 2, "a list of names");
  lua_settop(L, 2);
  lua_pushnil(L);
  for (int i = 1; i <= count; i++) {
    lua_rawgeti(L, 2, i);
    SpString candidate = spb_check_string(L, -1, "a name");
    sp_nearest_offer(&search, candidate);
    lua_remove(L, search.found.bytes == candidate.bytes ? -2 : -1);
  }
  return 1;
}

void spb_open_internal(lua_State *L) {
  static const SpbFunction functions[] = {
      {"guard", guard_function},
      {"setLibrarySource", set_library_source},
      {"describe", describe},
      {"checkList", check_list},
      {"checkOptions", check_options},
      {"escape", escape},
      {"nearest", nearest},
      {NULL, NULL},
  };
  spb_add_functions(L, SPB_PRIVATE, functions);
  spb_push_unguarded(L, "typeOf", type_of);
  lua_setfield(L, SPB_PRIVATE, "typeOf");
  lua_pushliteral(L, SPB_ERROR_MARK);
  lua_setfield(L, SPB_PRIVATE, "errorMark");
  lua_newtable(L);
  lua_setfield(L, SPB_PRIVATE, "methods");
}
