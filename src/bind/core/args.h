/* Reading arguments and pushing plain results. Each check raises unless the value is right; `what`
 * names it in the message, as in "a size". Tables are read raw, so no check runs a script's code. */
#ifndef SP_BIND_CORE_ARGS_H
#define SP_BIND_CORE_ARGS_H

#include "bind/core/types.h"
#include "tensor/tensor.h"

#include <inttypes.h>

/* Raises if there are more arguments than this, not counting trailing nils. */
void spb_check_max_arguments(lua_State *L, int count);

/* An integer, or a float with an integral value. */
bool spb_to_integer(lua_State *L, int index, int64_t *value);
int64_t spb_check_integer(lua_State *L, int index, const char *what);

/* The same, or the 64 bits of one of LuaJIT's cdata integers, as for a seed. */
int64_t spb_check_bits(lua_State *L, int index, const char *what);

/* A Lua number, or one of LuaJIT's 64-bit cdata integers. Reading such an integer, here or as a scalar or an
 * element, may run a finalizer. */
bool spb_is_number(lua_State *L, int index);
double spb_check_number(lua_State *L, int index, const char *what);
bool spb_check_boolean(lua_State *L, int index, const char *what);
void spb_check_function(lua_State *L, int index);

/* A string proper, not a number. It lasts while the value stays on the stack. */
SpString spb_check_string(lua_State *L, int index, const char *what);

/* A value of Lua's type number. Inline, since a callback's operations read many. */
static inline bool spb_to_lua_number(lua_State *L, int index, SpScalar *value) {
  int64_t integer = 0;
  if (lua_type(L, index) != LUA_TNUMBER) return false;
  *value = spb_is_integer(L, index, &integer) ? sp_integer(integer) : sp_real(lua_tonumber(L, index));
  return true;
}

/* A number or a boolean. */
bool spb_to_scalar(lua_State *L, int index, SpScalar *value);
SpScalar spb_check_scalar(lua_State *L, int index);

/* Stores the scalar at `index` as one element. On failure, returns false and leaves a message. */
bool spb_to_element(lua_State *L, int index, SpDtype dtype, void *element);

/* A table with no keys but 1 to n. Returns n. */
int64_t spb_check_list(lua_State *L, int index, const char *what);

/* Lua's position, from 1 or back from -1, among `count` things, as an index from 0. */
int64_t spb_check_index(lua_State *L, int index, int64_t count, const char *what);
int spb_check_dimension(lua_State *L, int index, const SpTensor *tensor);

/* The same for a position along a tensor's dimension. Inline, since it runs for each element. */
static inline int64_t spb_index_along(lua_State *L, int64_t position, const SpTensor *tensor, int d) {
  int64_t size = tensor->shape[d];
  if (position == 0 || position > size || position < -size)
    spb_fail(L, "index %" PRId64 " is out of range for dimension %d of shape %s%s", position, d + 1,
             sp_shape_of(tensor).text, position == 0 ? " (indices start at 1)" : "");
  return position > 0 ? position - 1 : size + position;
}

SpDtype spb_check_dtype(lua_State *L, int index);
SpDtype spb_opt_dtype(lua_State *L, int index, SpDtype fallback);
const SpDevice *spb_check_device(lua_State *L, int index);

/* Replaces the numbers that start at `index`, if any do, by one list of them: view(2, 3) is view{2, 3}. */
void spb_gather_numbers(lua_State *L, int index);

/* A list of at most SP_MAX_RANK integers, or one integer. spb_check_shape also holds them to a shape's
 * limits. */
void spb_check_integers(lua_State *L, int index, const char *what, SpShape *list);
void spb_check_shape(lua_State *L, int index, SpShape *shape);

/* Nothing, or a table with no keys but these. The list ends with NULL. */
void spb_check_options(lua_State *L, int index, const char *const *keys);

/* Pushes the option and returns true, or pushes nothing if it is not given. */
bool spb_get_option(lua_State *L, int index, const char *key);

/* Raises on an integer that this Lua's numbers cannot hold. */
void spb_push_scalar(lua_State *L, SpScalar value);
void spb_push_integers(lua_State *L, int count, const int64_t *values);

/* An empty text that lasts until the call ends; pushing it raises if it ran out of memory. */
SpText *spb_new_text(lua_State *L);
void spb_push_text(lua_State *L, const SpText *text);

#endif
