/* The Tensor type: its life, what can be asked of it, and its plain copies. */
#include "bind/core/handle.h"
#include "bind/core/submodules.h"
#include "expr/node.h"
#include "tensor/copy/copy.h"
#include "tensor/equal.h"
#include "tensor/overlap.h"
#include "tensor/print.h"

#include <inttypes.h>

static int finalize(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  if (rt) spb_clear_handle(rt, lua_touserdata(L, 1));
  return 0;
}

/* Code that frees whatever is not a number must not take a run-time one away. */
static int free_handle(lua_State *L) {
  if (lua_type(L, 1) == LUA_TUSERDATA && spb_is_operand_number(L, 1)) return 0;
  spb_clear_handle(spb_runtime(L), spb_check(L, 1, SPB_TENSOR));
  return 0;
}

static SpDtype dtype_of_receiver(lua_State *L) {
  spb_open_module(L);
  const SpbHandle *handle = spb_check_handle(L, 1);
  return handle->tensor ? handle->tensor->dtype : handle->node->dtype;
}

static int dtype(lua_State *L) {
  lua_pushstring(L, sp_dtype_name(dtype_of_receiver(L)));
  return 1;
}

static int is_float(lua_State *L) {
  lua_pushboolean(L, sp_is_float(dtype_of_receiver(L)));
  return 1;
}

static int push_integer(lua_State *L, int64_t value) {
  lua_pushinteger(L, (lua_Integer)value);
  return 1;
}

static int push_boolean(lua_State *L, bool value) {
  lua_pushboolean(L, value);
  return 1;
}

/* A tensor whose place in memory is asked for. */
static const SpTensor *check_placed(lua_State *L, int index) {
  spb_check_has_layout(L);
  return spb_check_tensor(L, index);
}

static int shape(lua_State *L) {
  spb_check_max_arguments(L, 1);
  SpGeometry geometry;
  sp_geometry_of(spb_peek_shape(L, 1), &geometry);
  spb_push_integers(L, geometry.rank, geometry.shape);
  return 1;
}

static int strides(lua_State *L) {
  spb_check_max_arguments(L, 1);
  const SpTensor *tensor = check_placed(L, 1);
  spb_push_integers(L, tensor->rank, tensor->strides);
  return 1;
}

static int size(lua_State *L) {
  if (lua_gettop(L) == 1) return shape(L);
  const SpTensor *tensor = spb_peek_shape(L, 1);
  return push_integer(L, tensor->shape[spb_check_dimension(L, 2, tensor)]);
}

static int stride(lua_State *L) {
  if (lua_gettop(L) == 1) return strides(L);
  const SpTensor *tensor = check_placed(L, 1);
  return push_integer(L, tensor->strides[spb_check_dimension(L, 2, tensor)]);
}

static int length(lua_State *L) {
  const SpTensor *tensor = spb_peek_shape(L, 1);
  if (tensor->rank == 0) spb_fail(L, "a tensor of rank 0 has no length");
  return push_integer(L, tensor->shape[0]);
}

static int n_dimension(lua_State *L) { return push_integer(L, spb_peek_shape(L, 1)->rank); }
static int n_element(lua_State *L) { return push_integer(L, spb_peek_shape(L, 1)->count); }
static int storage_offset(lua_State *L) { return push_integer(L, check_placed(L, 1)->offset + 1); }
static int is_contiguous(lua_State *L) { return push_boolean(L, check_placed(L, 1)->contiguous); }

static int is_size(lua_State *L) {
  SpShape wanted;
  spb_check_integers(L, 2, "a shape (a list of integers)", &wanted);
  return push_boolean(L, sp_has_shape(spb_peek_shape(L, 1), wanted.rank, wanted.sizes));
}

static int is_set_to(lua_State *L) {
  const SpTensor *a = check_placed(L, 1), *b = check_placed(L, 2);
  return push_boolean(L, a->storage == b->storage && sp_same_view(a, b));
}

static int size_desc(lua_State *L) {
  SpText *text = spb_new_text(L);
  const SpTensor *tensor = spb_peek_shape(L, 1);
  sp_appendf(text, "[");
  for (int d = 0; d < tensor->rank; d++) sp_appendf(text, "%s%" PRId64, d ? " x " : "", tensor->shape[d]);
  sp_appendf(text, "]");
  spb_push_text(L, text);
  return 1;
}

static int device(lua_State *L) {
  const SpDevice *where = spb_check_tensor(L, 1)->storage->device;
  lua_pushstring(L, where ? where->name : "cpu");
  return 1;
}

/* A debugger prints whatever it finds, so this describes a handle that can no longer be used. */
static const char *why_unusable(const SpbHandle *handle) {
  if (handle->tensor) return handle->tensor->storage->revoked ? "revoked" : NULL;
  if (!handle->node) return handle->recording ? "expired" : "freed";
  return handle->node->value            ? NULL
         : handle->node->expired        ? "expired"
         : !handle->node->source.tensor ? "being traced"
                                        : NULL;
}

static int to_string(lua_State *L) {
  const char *reason = why_unusable(spb_check(L, 1, SPB_TENSOR));
  if (reason) {
    lua_pushfstring(L, "Tensor (%s)", reason);
    return 1;
  }
  const SpTensor *tensor = spb_check_tensor(L, 1);
  SpText *text = spb_new_text(L);
  sp_appendf(text, "Tensor %s %s%s", sp_dtype_name(tensor->dtype), sp_shape_of(tensor).text,
             tensor->rank > 1 ? "\n" : " ");
  sp_print_values(text, tensor);
  spb_push_text(L, text);
  return 1;
}

static int equal(lua_State *L) {
  if (!spb_test(L, 1, SPB_TENSOR) || !spb_test(L, 2, SPB_TENSOR)) return push_boolean(L, false);
  const SpTensor *a = spb_check_tensor(L, 1), *b = spb_check_tensor(L, 2);
  spb_check_ok(L, sp_check_comparable(spb_runtime(L), a, b));
  return push_boolean(L, sp_tensors_equal(spb_runtime(L), a, b));
}

static int refuse_order(lua_State *L) {
  spb_fail(L, "< and <= would give one boolean, so they cannot compare tensors, or values that are known "
              "only at run time; use lt, le, gt or ge for a mask, sp.where(s:lt(1), a, b) in place of a "
              "branch, and s:minimum(1) or s:maximum(1) in place of math.min and math.max");
}

static int clone(lua_State *L) {
  spb_check_max_arguments(L, 1);
  return spb_return_tensor(L, sp_clone(spb_runtime(L), spb_check_tensor(L, 1)));
}

static int to_device(lua_State *L) {
  spb_check_max_arguments(L, 2);
  const SpTensor *tensor = spb_check_tensor(L, 1);
  SpRuntime *rt = spb_runtime(L);
  SpTensor *moved = sp_tensor_new_on(rt, spb_check_device(L, 2), tensor->dtype, tensor->rank, tensor->shape);
  return spb_return_tensor(L, sp_keep_if(rt, moved && sp_copy(rt, moved, tensor), moved));
}

void spb_open_tensor(lua_State *L) {
  static const SpbFunction unguarded[] = {
      {"__gc", finalize}, {"dtype", dtype}, {"isFloat", is_float}, {NULL, NULL}};
  static const SpbFunction methods[] = {
      {"free", free_handle},
      {"__close", free_handle},
      {"shape", shape},
      {"strides", strides},
      {"size", size},
      {"stride", stride},
      {"__len", length},
      {"nDimension", n_dimension},
      {"nElement", n_element},
      {"storageOffset", storage_offset},
      {"isContiguous", is_contiguous},
      {"isSize", is_size},
      {"isSetTo", is_set_to},
      {"sizeDesc", size_desc},
      {"device", device},
      {"__tostring", to_string},
      {"__eq", equal},
      {"__lt", refuse_order},
      {"__le", refuse_order},
      {"clone", clone},
      {"toDevice", to_device},
      {NULL, NULL},
  };
  spb_define_type(L, SPB_TENSOR, "Tensor");
  spb_add_unguarded_methods(L, SPB_TENSOR, unguarded);
  spb_add_methods(L, SPB_TENSOR, methods);
}
