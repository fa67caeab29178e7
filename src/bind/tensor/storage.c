/* The Storage userdata, a box around a vector that covers the whole storage; and the calls that point a
 * handle at other memory, or change its flags. */
#include "bind/core/handle.h"
#include "bind/core/submodules.h"
#include "ops/elementwise/eager.h"
#include "tensor/copy/copy.h"
#include "tensor/write.h"

#include <inttypes.h>

static int push_storage(lua_State *L, SpTensor *vector) {
  spb_check_has_layout(L);
  SpbBox *box = spb_new_box(L, SPB_STORAGE, spb_release_tensor);
  box->object = sp_tensor_retain(vector);
  return 1;
}

static SpTensor *check_storage(lua_State *L, int index) {
  SpTensor *vector = spb_unbox(L, index, SPB_STORAGE);
  spb_check_has_layout(L);
  spb_check_ok(L, sp_check_usable(spb_runtime(L), vector));
  return spb_pin_tensor(L, sp_tensor_retain(vector));
}

/* Every call that may reach past a tensor's own elements starts here. */
static int64_t capacity(lua_State *L, const SpTensor *tensor) {
  if (tensor->storage->has_gaps)
    spb_fail(
        L, "the host has lent only these elements, and not the memory between them; clone the tensor first");
  return tensor->storage->bytes / sp_dtype_size(tensor->dtype);
}

static SpTensor *run_of(lua_State *L, const SpTensor *base, int64_t offset, int64_t length) {
  return spb_pin_tensor(L, sp_tensor_view(spb_runtime(L), base, &(SpGeometry){1, offset, {length}, {1}}));
}

static SpTensor *zeroed_vector(lua_State *L, const SpDevice *device, SpDtype dtype, int64_t length) {
  SpTensor *vector = spb_pin_tensor(L, sp_tensor_new_on(spb_runtime(L), device, dtype, 1, &length));
  spb_check_ok(L, sp_fill(spb_runtime(L), vector, sp_integer(0)));
  return vector;
}

static int new_storage(lua_State *L) {
  spb_check_max_arguments(L, 2);
  int64_t length = spb_check_integer(L, 1, "a number of elements");
  return push_storage(L, zeroed_vector(L, NULL, spb_opt_dtype(L, 2, SP_F32), length));
}

static int storage_of(lua_State *L) {
  const SpTensor *tensor = spb_check_tensor(L, 1);
  return push_storage(L, run_of(L, tensor, 0, capacity(L, tensor)));
}

static int size(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)check_storage(L, 1)->count);
  return 1;
}

static int dtype(lua_State *L) {
  lua_pushstring(L, sp_dtype_name(check_storage(L, 1)->dtype));
  return 1;
}

static char *check_element(lua_State *L, const SpTensor *vector) {
  int64_t index = spb_check_index(L, 2, vector->count, "an index");
  return (char *)spb_values(L, vector) + index * sp_dtype_size(vector->dtype);
}

static int index_storage(lua_State *L) {
  if (lua_type(L, 2) == LUA_TSTRING) return spb_index_method(L);
  SpRuntime *rt = spb_open_module(L)->rt;
  int64_t position = spb_check_integer(L, 2, "a method's name or an index");
  const SpTensor *vector = spb_unbox(L, 1, SPB_STORAGE);
  spb_check_ok(L, sp_check_usable(rt, vector));
  if (position == 0 || position > vector->count || position < -vector->count) return 0;
  spb_check_ok(L, sp_check_converts(rt, vector->dtype));
  spb_push_scalar(L, sp_load_element(vector->dtype, check_element(L, vector)));
  return 1;
}

static int assign_element(lua_State *L) {
  const SpTensor *vector = check_storage(L, 1);
  char *element = check_element(L, vector);
  SpScalar value = spb_check_scalar(L, 3);
  spb_check_ok(L, sp_will_write(spb_runtime(L), vector) &&
                      sp_store_element(spb_runtime(L), vector->dtype, element, value));
  return 0;
}

static int same_storage(lua_State *L) {
  bool both = spb_test(L, 1, SPB_STORAGE) && spb_test(L, 2, SPB_STORAGE);
  lua_pushboolean(L, both && check_storage(L, 1)->storage == check_storage(L, 2)->storage);
  return 1;
}

static int to_string(lua_State *L) {
  const SpTensor *vector = ((SpbBox *)spb_check(L, 1, SPB_STORAGE))->object;
  if (vector)
    lua_pushfstring(L, "Storage %s %s", sp_dtype_name(vector->dtype), sp_shape_of(vector).text);
  else
    lua_pushliteral(L, "Storage (freed)");
  return 1;
}

static int free_storage(lua_State *L) { return spb_free_box(L, SPB_STORAGE); }

/* A shape at `index`, perhaps followed by strides, and by nothing else. */
static void check_geometry(lua_State *L, int index, SpGeometry *geometry) {
  SpShape shape, strides;
  spb_check_shape(L, index, &shape);
  spb_check_max_arguments(L, index + 1);
  spb_check_ok(L, sp_dense_geometry(spb_runtime(L), shape.rank, shape.sizes, geometry));
  if (lua_isnoneornil(L, index + 1)) return;
  spb_check_integers(L, index + 1, "strides (a list of integers)", &strides);
  if (strides.rank != shape.rank)
    spb_fail(L, "expected %d strides for shape %s, got %d", shape.rank,
             sp_shape_text(shape.rank, shape.sizes).text, strides.rank);
  for (int d = 0; d < shape.rank; d++) geometry->strides[d] = strides.sizes[d];
}

/* Reads a storage, an offset and a geometry, from `index` on. */
static SpTensor *view_of_storage(lua_State *L, int index) {
  const SpTensor *vector = check_storage(L, index);
  int64_t offset = spb_check_integer(L, index + 1, "an offset");
  if (offset < 1) spb_expected(L, index + 1, "an offset of at least 1");
  SpGeometry geometry;
  check_geometry(L, index + 2, &geometry);
  geometry.offset = offset - 1;
  return sp_tensor_view(spb_runtime(L), vector, &geometry);
}

static int from_storage(lua_State *L) { return spb_return_tensor(L, view_of_storage(L, 1)); }

static int set_storage(lua_State *L) {
  spb_peek_shape(L, 1);
  return spb_rebind_receiver(L, view_of_storage(L, 2));
}

static int set_to(lua_State *L) {
  spb_check_max_arguments(L, 2);
  spb_peek_shape(L, 1);
  return spb_rebind_receiver(L, sp_tensor_retain(spb_check_tensor(L, 2)));
}

/* How many elements a geometry spans. */
static int64_t check_span(lua_State *L, const SpGeometry *geometry) {
  int64_t span = 1;
  bool empty = false;
  for (int d = 0; d < geometry->rank; d++) {
    int64_t reach = 0;
    empty |= geometry->shape[d] == 0;
    if (geometry->strides[d] < 0 ||
        !sp_mul(sp_max(geometry->shape[d] - 1, 0), geometry->strides[d], &reach) ||
        !sp_add(span, reach, &span))
      spb_fail(L, "strides %s are negative or too large",
               sp_shape_text(geometry->rank, geometry->strides).text);
  }
  return empty ? 0 : span;
}

/* As in Torch, the storage is kept if it is large enough. Otherwise this handle alone moves to a new one,
 * which starts with what the old one held from the tensor's offset on, and goes on with zeros. */
static int resize_to(lua_State *L, const SpTensor *tensor, SpGeometry *geometry) {
  SpRuntime *rt = spb_runtime(L);
  spb_check_has_layout(L);
  int64_t span = check_span(L, geometry), room = capacity(L, tensor) - tensor->offset;
  geometry->offset = span <= room ? tensor->offset : 0;
  if (span <= room) return spb_rebind_receiver(L, sp_tensor_view(rt, tensor, geometry));
  const SpTensor *larger = zeroed_vector(L, tensor->storage->device, tensor->dtype, span);
  spb_check_ok(L, sp_copy(rt, run_of(L, larger, 0, room), run_of(L, tensor, tensor->offset, room)));
  SpTensor *resized = sp_tensor_view(rt, larger, geometry);
  if (resized) resized->readonly = tensor->readonly;
  return spb_rebind_receiver(L, resized);
}

static int resize(lua_State *L) {
  spb_gather_numbers(L, 2);
  SpTensor *tensor = spb_check_tensor(L, 1);
  SpGeometry geometry;
  check_geometry(L, 2, &geometry);
  if (lua_isnoneornil(L, 3) && sp_has_shape(tensor, geometry.rank, geometry.shape))
    return spb_rebind_receiver(L, sp_tensor_retain(tensor));
  return resize_to(L, tensor, &geometry);
}

static int resize_as(lua_State *L) {
  spb_check_max_arguments(L, 2);
  SpTensor *tensor = spb_check_tensor(L, 1);
  const SpTensor *reference = spb_peek_shape(L, 2);
  if (sp_same_shape(tensor, reference)) return spb_rebind_receiver(L, sp_tensor_retain(tensor));
  SpGeometry geometry;
  spb_check_ok(L, sp_dense_geometry(spb_runtime(L), reference->rank, reference->shape, &geometry));
  return resize_to(L, tensor, &geometry);
}

static int change_flag(lua_State *L, bool readonly) {
  const SpTensor *tensor = spb_check_tensor(L, 1);
  static const char what[] = "the flag \"readonly\"";
  if (!sp_same_string(spb_check_string(L, 2, what), sp_string("readonly"))) spb_expected(L, 2, what);
  if (!readonly && tensor->storage->readonly)
    spb_fail(L, "the memory itself is read-only; clone the tensor to change it");
  SpGeometry geometry;
  sp_geometry_of(tensor, &geometry);
  SpTensor *flagged = sp_tensor_view(spb_runtime(L), tensor, &geometry);
  if (flagged) flagged->readonly = readonly;
  return spb_rebind_receiver(L, flagged);
}

static int set_flag(lua_State *L) { return change_flag(L, true); }
static int clear_flag(lua_State *L) { return change_flag(L, false); }

void spb_open_storage(lua_State *L) {
  static const SpbFunction functions[] = {
      {"Storage", new_storage}, {"fromStorage", from_storage}, {NULL, NULL}};
  static const SpbFunction methods[] = {
      {"size", size},         {"__len", size},
      {"dtype", dtype},       {"__newindex", assign_element},
      {"__eq", same_storage}, {"__tostring", to_string},
      {"free", free_storage}, {"__close", free_storage},
      {NULL, NULL},
  };
  static const SpbFunction tensor_methods[] = {
      {"storage", storage_of},  {"setStorage_", set_storage}, {"setTo_", set_to},         {"resize_", resize},
      {"resizeAs_", resize_as}, {"setFlag_", set_flag},       {"clearFlag_", clear_flag}, {NULL, NULL},
  };
  spb_define_box(L, SPB_STORAGE, "Storage");
  spb_add_methods(L, SPB_STORAGE, methods);
  spb_set_index(L, SPB_STORAGE, index_storage);
  spb_add_methods(L, SPB_TENSOR, tensor_methods);
  spb_add_functions(L, SPB_PUBLIC, functions);
}
