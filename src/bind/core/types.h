/* Userdata types, and where functions are put when the module opens. */
#ifndef SP_BIND_CORE_TYPES_H
#define SP_BIND_CORE_TYPES_H

#include "base/text.h"
#include "bind/core/call.h"
#include "bind/core/weak_set.h"

/* A submodule's open function finds these two tables on the stack, and leaves the stack as it was. */
#define SPB_PUBLIC 1  /* becomes `sp` */
#define SPB_PRIVATE 2 /* `internal`, for lua/statepack/ alone */

/* Lists of functions end with {NULL, NULL}. */
void spb_add_functions(lua_State *L, int table, const SpbFunction *functions);

/* Makes a type's metatable, whose __index is its table of methods until it is given another. */
void spb_define_type(lua_State *L, SpbType type, const char *name);

/* A name that starts with "__" goes to the metatable, and any other among the methods. */
void spb_add_methods(lua_State *L, SpbType type, const SpbFunction *methods);
void spb_add_unguarded_methods(lua_State *L, SpbType type, const SpbFunction *methods);

/* Pops a function, and adds it likewise. */
void spb_set_method(lua_State *L, SpbType type, const char *name);

/* Gives a type an unguarded __index function. */
void spb_set_index(lua_State *L, SpbType type, lua_CFunction index);

/* For such a function: replaces its key by the method of that name, or by nil, and returns 1. */
static inline int spb_index_method(lua_State *L) {
  lua_rawget(L, lua_upvalueindex(3));
  return 1;
}

/* Pushes a zeroed userdata of this type. */
void *spb_new(lua_State *L, SpbType type, size_t size);

/* Gives the userdata on top of the stack this type. Lua does not finalize what a finalizer makes during
 * lua_close, so whatever finalizers make is listed, for spb_finalize_late_objects. A call from outside a
 * finalizer shows that lua_close has not begun, and drops the list. */
static inline void spb_set_type_in(lua_State *L, SpbModule *module, SpbType type) {
  lua_rawgeti(L, LUA_REGISTRYINDEX, module->types[type].metatable);
  lua_setmetatable(L, -2);
  if (spb_may_be_finalizing(L)) {
    spb_add_to_weak_set(L, &module->late_objects);
  } else if (module->late_objects) {
    luaL_unref(L, LUA_REGISTRYINDEX, module->late_objects);
    module->late_objects = 0;
  }
}

void spb_finalize_late_objects(lua_State *L, const SpbModule *module);

/* The type of the userdata at `index`, or SPB_TYPE_COUNT if the value is none of ours. */
SpbType spb_type_of(lua_State *L, int index);

/* A value as a message shows it: a number, a string in quotes, or "a State". */
SpPhrase spb_describe(lua_State *L, int index);

/* Raises "expected WHAT, got ...", describing the value at `index`. */
_Noreturn void spb_expected(lua_State *L, int index, const char *what);

/* The userdata at `index` if it has this type. Otherwise spb_test is NULL, and spb_check raises. */
void *spb_test(lua_State *L, int index, SpbType type);
void *spb_check(lua_State *L, int index, SpbType type);

/* Most types are a box around one core object, which is released when the box is emptied. */
typedef SpbPin SpbBox;

/* Defines such a type, with a __gc that empties the box. */
void spb_define_box(lua_State *L, SpbType type, const char *name);

/* A `free` method for such a type. It may be repeated. */
int spb_free_box(lua_State *L, SpbType type);

/* Pushes an empty box. Fill it only afterwards, so that a failure here leaks nothing. */
SpbBox *spb_new_box(lua_State *L, SpbType type, SpbRelease release);
void spb_empty_box(SpRuntime *rt, SpbBox *box);

/* The same for a box that also keeps the Lua function at `index`, and pushing that function again. */
SpbBox *spb_new_function_box(lua_State *L, SpbType type, SpbRelease release, int index);
void spb_push_boxed_function(lua_State *L, int index);

/* The object in the box at `index`, not pinned. Raises if it was freed. */
void *spb_unbox(lua_State *L, int index, SpbType type);
void *spb_contents(lua_State *L, const SpbBox *box, SpbType type);

#endif
