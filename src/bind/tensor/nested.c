#include "bind/tensor/nested.h"
#include "base/fenv.h"

#include <inttypes.h>
#include <math.h>

typedef struct {
  const SpShape *nesting;
  SpDtype dtype;
  char *next;
  int64_t path[SP_MAX_RANK]; /* Lua's indices of the value being read */
} Reader;

int spb_nested_shape(lua_State *L, int index, SpShape *shape) {
  shape->rank = 0;
  lua_pushvalue(L, index);
  while (lua_istable(L, -1)) {
    if (shape->rank == SP_MAX_RANK)
      spb_fail(L, "the lists are nested past the limit of rank %d", SP_MAX_RANK);
    int64_t length = (int64_t)lua_rawlen(L, -1);
    shape->sizes[shape->rank++] = length > 0 ? length : spb_check_list(L, -1, "a list of numbers");
    lua_rawgeti(L, -1, 1);
    lua_remove(L, -2);
  }
  int type = lua_type(L, -1);
  lua_pop(L, 1);
  return type;
}

static _Noreturn void raise_at(lua_State *L, const Reader *reader, int depth) {
  if (depth > 0) sp_context(spb_runtime(L), "at index %s", sp_shape_text(depth, reader->path).text);
  spb_raise(L);
}

static void read_value(lua_State *L, Reader *reader, int depth) {
  if (!spb_to_element(L, -1, reader->dtype, reader->next)) raise_at(L, reader, depth);
  reader->next += sp_dtype_size(reader->dtype);
}

/* What a game does every frame. Stops at the first value that is not a plain number, and returns how many it
 * read. */
static int read_floats(lua_State *L, Reader *reader, int length) {
  float *out = (float *)reader->next;
  int table = lua_gettop(L), done = 0;
  SpFloatMode host = sp_enter_ieee();
  for (; done < length; done++) {
    lua_rawgeti(L, table, done + 1);
    if (lua_type(L, -1) != LUA_TNUMBER) break;
    double number = lua_tonumber(L, -1);
    if (fabs(number) >= 0x1p53) break; /* an integer may have been rounded once already */
    out[done] = (float)number;
    if (done % 8 == 7) lua_settop(L, table);
  }
  sp_leave_ieee(host);
  lua_settop(L, table);
  reader->next = (char *)(out + done);
  return done;
}

/* Reads what is on top of the stack. */
static void read_from(lua_State *L, Reader *reader, int depth) {
  if (depth == reader->nesting->rank) {
    read_value(L, reader, depth);
    return;
  }
  int64_t length = reader->nesting->sizes[depth];
  if (!lua_istable(L, -1) || (int64_t)lua_rawlen(L, -1) != length || length > INT32_MAX) {
    if (lua_istable(L, -1))
      sp_fail(spb_runtime(L), "expected a list of %" PRId64 ", got one of %" PRId64, length,
              (int64_t)lua_rawlen(L, -1));
    else
      sp_fail(spb_runtime(L), "expected a list of %" PRId64 ", got %s", length, spb_describe(L, -1).text);
    raise_at(L, reader, depth);
  }
  bool floats = depth + 1 == reader->nesting->rank && reader->dtype == SP_F32;
  for (int i = floats ? read_floats(L, reader, (int)length) : 0; i < length; i++) {
    reader->path[depth] = i + 1;
    lua_rawgeti(L, -1, i + 1);
    read_from(L, reader, depth + 1);
    lua_pop(L, 1);
  }
}

SpTensor *spb_read_nested(lua_State *L, int index, const SpShape *nesting, SpDtype dtype, int rank,
                          const int64_t *shape) {
  void *values = NULL;
  SpTensor *tensor = spb_pin_tensor(L, sp_literal_new(spb_runtime(L), dtype, rank, shape, &values));
  Reader reader = {.nesting = nesting, .dtype = dtype, .next = values};
  luaL_checkstack(L, nesting->rank + 12, NULL);
  lua_pushvalue(L, index);
  read_from(L, &reader, 0);
  lua_pop(L, 1);
  return tensor;
}
