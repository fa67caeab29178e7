
#include "bind/core/args.h"
#include "bind/core/handle.h"

#include <inttypes.h>
#include <stdio.h>

void spb_add_functions(lua_State *L, int table, const SpbFunction *functions) {
  table = lua_absindex(L, table);
  for (; functions->name; functions++) {
    spb_push_function(L, functions->name, functions->run);
    lua_setfield(L, table, functions->name);
  }
}

void spb_define_type(lua_State *L, SpbType type, const char *name) {
  SpbModule *module = spb_module(L);
  module->types[type].name = name;
  lua_newtable(L);
  module->types[type].address = lua_topointer(L, -1);
  lua_pushstring(L, name);
  lua_setfield(L, -2, "__name");
  /* Hidden, so that no script can call a finalizer or take it away. */
  lua_pushstring(L, name);
  lua_setfield(L, -2, "__metatable");

  lua_newtable(L);
  lua_pushvalue(L, -1);
  lua_setfield(L, -3, "__index");
  lua_getfield(L, SPB_PRIVATE, "methods");
  lua_pushvalue(L, -2);
  lua_setfield(L, -2, name);
  lua_pop(L, 1);
  module->types[type].methods = luaL_ref(L, LUA_REGISTRYINDEX);
  module->types[type].metatable = luaL_ref(L, LUA_REGISTRYINDEX);
}

static bool is_metamethod(const char *name) { return name[0] == '_' && name[1] == '_'; }

void spb_set_method(lua_State *L, SpbType type, const char *name) {
  SpbModule *module = spb_module(L);
  lua_rawgeti(L, LUA_REGISTRYINDEX,
              is_metamethod(name) ? module->types[type].metatable : module->types[type].methods);
  lua_insert(L, -2);
  lua_setfield(L, -2, name);
  lua_pop(L, 1);
}

static void add_methods(lua_State *L, SpbType type, const SpbFunction *methods,
                        void (*push)(lua_State *, const char *, lua_CFunction)) {
  for (; methods->name; methods++) {
    push(L, methods->name + (is_metamethod(methods->name) ? 2 : 0), methods->run);
    spb_set_method(L, type, methods->name);
  }
}

void spb_add_methods(lua_State *L, SpbType type, const SpbFunction *methods) {
  add_methods(L, type, methods, spb_push_function);
}

void spb_add_unguarded_methods(lua_State *L, SpbType type, const SpbFunction *methods) {
  add_methods(L, type, methods, spb_push_unguarded);
}

void spb_set_index(lua_State *L, SpbType type, lua_CFunction index) {
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_pushliteral(L, "index");
  lua_rawgeti(L, LUA_REGISTRYINDEX, spb_module(L)->types[type].methods);
  lua_pushcclosure(L, index, 3);
  spb_set_method(L, type, "__index");
}

void spb_finalize_late_objects(lua_State *L, const SpbModule *module) {
  if (!module->late_objects) return;
  lua_rawgeti(L, LUA_REGISTRYINDEX, module->late_objects);
  int set = lua_gettop(L);
  for (lua_pushnil(L); lua_next(L, set); lua_settop(L, set + 1)) luaL_callmeta(L, set + 1, "__gc");
}

void *spb_new(lua_State *L, SpbType type, size_t size) {
  void *userdata = memset(spb_new_userdata(L, size), 0, size);
  spb_set_type_in(L, spb_module(L), type);
  return userdata;
}

static const void *metatable_of(lua_State *L, int index) {
  if (lua_type(L, index) != LUA_TUSERDATA || !lua_getmetatable(L, index)) return NULL;
  const void *address = lua_topointer(L, -1);
  lua_pop(L, 1);
  return address;
}

SpbType spb_type_of(lua_State *L, int index) {
  const void *address = metatable_of(L, index);
  if (!address) return SPB_TYPE_COUNT;
  const SpbModule *module = spb_module(L);
  SpbType type = 0;
  while (type < SPB_TYPE_COUNT && module->types[type].address != address) type++;
  return type;
}

void *spb_test(lua_State *L, int index, SpbType type) {
  const void *address = metatable_of(L, index);
  return address && address == spb_module(L)->types[type].address ? lua_touserdata(L, index) : NULL;
}

SpPhrase spb_describe(lua_State *L, int index) {
  SpPhrase phrase = {""};
  int64_t integer = 0;
  SpbType type = spb_type_of(L, index);
  const SpbHandle *handle = spb_test(L, index, SPB_TENSOR);
  if (lua_type(L, index) == LUA_TSTRING)
    return sp_quote((SpString){lua_tostring(L, index), lua_rawlen(L, index)});
  if (spb_is_integer(L, index, &integer))
    snprintf(phrase.text, sizeof phrase.text, "%" PRId64, integer);
  else if (lua_type(L, index) == LUA_TNUMBER)
    phrase = sp_number_text(lua_tonumber(L, index), 14);
  else if (handle && handle->tensor && handle->tensor->is_number)
    snprintf(phrase.text, sizeof phrase.text,
             "a number that is known only at run time (take, put_ and stack accept one)");
  else if (lua_isnoneornil(L, index))
    snprintf(phrase.text, sizeof phrase.text, "nil");
  else if (lua_isboolean(L, index))
    snprintf(phrase.text, sizeof phrase.text, "the boolean %s", lua_toboolean(L, index) ? "true" : "false");
  else
    snprintf(phrase.text, sizeof phrase.text, "a %s",
             type < SPB_TYPE_COUNT ? spb_module(L)->types[type].name : luaL_typename(L, index));
  return phrase;
}

_Noreturn void spb_expected(lua_State *L, int index, const char *what) {
  spb_fail(L, "expected %s, got %s", what, spb_describe(L, index).text);
}

void *spb_check(lua_State *L, int index, SpbType type) {
  void *userdata = spb_test(L, index, type);
  if (userdata) return userdata;
  char what[32];
  snprintf(what, sizeof what, "a %s", spb_module(L)->types[type].name);
  spb_expected(L, index, what);
}

void spb_empty_box(SpRuntime *rt, SpbBox *box) {
  void *object = box->object;
  box->object = NULL;
  if (object) box->release(rt, object);
}

static int finalize_box(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  if (rt) spb_empty_box(rt, lua_touserdata(L, 1));
  return 0;
}

void spb_define_box(lua_State *L, SpbType type, const char *name) {
  spb_define_type(L, type, name);
  spb_push_unguarded(L, "gc", finalize_box);
  spb_set_method(L, type, "__gc");
}

int spb_free_box(lua_State *L, SpbType type) {
  spb_empty_box(spb_runtime(L), spb_check(L, 1, type));
  return 0;
}

SpbBox *spb_new_box(lua_State *L, SpbType type, SpbRelease release) {
  SpbBox *box = spb_new(L, type, sizeof *box);
  box->release = release;
  return box;
}

SpbBox *spb_new_function_box(lua_State *L, SpbType type, SpbRelease release, int index) {
  SpbBox *box = spb_new_holder(L, sizeof *box);
  *box = (SpbBox){NULL, release};
  spb_set_type_in(L, spb_module(L), type);
  lua_createtable(L, 1, 0);
  lua_pushvalue(L, index);
  lua_rawseti(L, -2, 1);
  spb_set_held(L, -2);
  return box;
}

void spb_push_boxed_function(lua_State *L, int index) {
  spb_get_held(L, index);
  lua_rawgeti(L, -1, 1);
  lua_remove(L, -2);
}

void *spb_contents(lua_State *L, const SpbBox *box, SpbType type) {
  if (!box->object) spb_fail(L, "this %s has been freed", spb_module(L)->types[type].name);
  return box->object;
}

void *spb_unbox(lua_State *L, int index, SpbType type) {
  return spb_contents(L, spb_check(L, index, type), type);
}
