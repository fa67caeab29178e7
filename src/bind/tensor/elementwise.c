/* Elementwise operations on tensors. With a recording operand they join its recording, and otherwise they
 * run at once. A callback makes several such calls for each entry, so they do without a guard. */
#include "bind/core/handle.h"
#include "bind/core/recording.h"
#include "bind/core/states.h"
#include "bind/core/submodules.h"
#include "expr/operation.h"
#include "tensor/view.h"

#include <math.h>

/* What a call was given. */
typedef struct {
  SpbHandle *handles[3]; /* NULL for a number */
  SpOperand values[3];
} Operands;

static void read_other(lua_State *L, int index, SpOp op, SpScalar *number) {
  if (!spb_to_scalar(L, index, number)) spb_expected(L, index, "a Tensor or a number");
  if (number->kind == SP_BOOLEAN && op != SP_OP_EQ && op != SP_OP_NE)
    spb_fail(L,
             "expected a Tensor or a number, got a Lua boolean; == gives one boolean, and eq gives a mask");
}

/* Returns true if the values need no further check: each is a Lua number, or a tensor or pending value of the
 * innermost recording. Otherwise they are good only after check_operands. */
SP_SPECIALISED bool read_operands(lua_State *L, SpbModule *module, SpOp op, int count, Operands *operands) {
  const SpRecording *recording = module->rt->recording;
  bool ready = recording && !module->rt->revoked_count, any_handle = false;
  int others = 0;
#pragma GCC unroll 3
  for (int i = 0; i < 3 && i < count; i++) {
    const SpbHandle *handle = operands->handles[i] = spb_test_handle(L, module, i + 1);
    SpOperand *value = &operands->values[i];
    value->node = handle ? handle->node : NULL;
    value->tensor = handle ? handle->tensor : NULL;
    if (handle) {
      any_handle = true;
      ready = ready && handle->recording == recording->serial && (!value->node || sp_is_pending(value->node));
    } else if (!spb_to_lua_number(L, i + 1, &value->number)) {
      read_other(L, i + 1, op, &value->number);
      others++;
    }
  }
  if (!any_handle) spb_expected(L, 1, "a Tensor");
  return ready && !others;
}

/* Checks what the handles hold, so nothing may allocate in Lua between this and their use.
 * Returns the innermost recording that any of them is part of, or NULL. */
static SpRecording *check_operands(lua_State *L, SpRuntime *rt, int count, Operands *operands) {
  SpRecording *innermost = NULL;
  for (int i = 0; i < count; i++) {
    SpbHandle *handle = operands->handles[i];
    if (!handle) continue;
    spb_refresh_handle(L, i + 1, handle);
    SpRecording *recording = sp_find_recording(rt, handle->recording);
    if (recording && (!innermost || recording->serial > innermost->serial)) innermost = recording;
  }
  for (int i = 0; i < count; i++) {
    const SpbHandle *handle = operands->handles[i];
    if (!handle) continue;
    if (innermost && handle->recording != innermost->serial &&
        (innermost->is_kernel || (handle->node && !handle->node->source.tensor)))
      spb_check_ok(L, spb_captured_tensor(rt));
    operands->values[i].node = handle->node;
    operands->values[i].tensor = handle->tensor;
  }
  return innermost;
}

static inline bool fill_result(lua_State *L, SpbModule *module, SpbHandle *result, SpOp op, SpDtype dtype) {
  SpRuntime *rt = module->rt;
  SpRecording *recording = rt->recording;
  Operands operands;
  int count = sp_operand_count(op);
  bool all_recorded = read_operands(L, module, op, count, &operands);
  if (!all_recorded) recording = check_operands(L, rt, count, &operands);
  SpNode *node = op == SP_OP_CONVERT ? sp_node_convert(rt, recording, operands.values, dtype)
                                     : sp_node_apply(rt, recording, op, operands.values);
  bool ok = node && (recording || sp_evaluate(rt, &node, 1));
  if (ok && recording) {
    *result = (SpbHandle){.node = node, .recording = recording->serial};
  } else {
    if (ok) result->tensor = sp_tensor_retain(node->value);
    sp_node_release(rt, node);
  }
  /* A callback that works on other tensors than its recorded ones may be leaving garbage. */
  if (ok && rt->recording && !all_recorded) spb_collect_if_due(L);
  return ok;
}

/* Raises the first fault of a call with too few or too many operands. Trailing nils do not count. */
static void check_count(lua_State *L, SpbModule *module, SpOp op) {
  read_operands(L, module, op, sp_operand_count(op), &(Operands){0});
  spb_check_max_arguments(L, sp_operand_count(op));
}

/* `dtype` is for a conversion. The result is pushed first, since that may run finalizers. */
static int operate(lua_State *L, SpbModule *module, SpOp op, SpDtype dtype) {
  if (lua_gettop(L) != sp_operand_count(op)) check_count(L, module, op);
  if (!module->rt->recording) spb_collect_if_due(L);
  SpbHandle *result = spb_push_handle(L, module);
  for (bool retried = false; !fill_result(L, module, result, op, dtype); retried = true)
    spb_check_ok(L, !retried && spb_made_room(L));
  return 1;
}

#define DEFINE_METHOD(id, name, ...)                                                                         \
  static int method_##name(lua_State *L) { return operate(L, spb_open_module(L), SP_OP_##id, SP_ANY_DTYPE); }

SP_OPERATIONS(DEFINE_METHOD)
DEFINE_METHOD(POW, pow, 2)

/* Lua passes a unary operator's operand twice. */
static int operator_unm(lua_State *L) {
  lua_settop(L, 1);
  return method_neg(L);
}

static int operator_bnot(lua_State *L) {
  lua_settop(L, 1);
  return method_bnot(L);
}

/* Lua asks the left operand first, but `rate * state` is the container's to compute, or to refuse. */
static int operator_mul(lua_State *L) {
  SpbModule *module = spb_open_module(L);
  if (lua_type(L, 2) != LUA_TUSERDATA || spb_test_handle(L, module, 2) ||
      !spb_is_container(spb_type_of(L, 2)))
    return operate(L, module, SP_OP_MUL, SP_ANY_DTYPE);
  luaL_getmetafield(L, 2, "__mul");
  lua_pushvalue(L, 2);
  lua_pushvalue(L, 1);
  lua_call(L, 2, 1);
  return 1;
}

static int where(lua_State *L) {
  SpbModule *module = spb_open_module(L);
  int type = lua_type(L, 1);
  if (type == LUA_TBOOLEAN)
    spb_fail(L, "expected a bool Tensor, got a Lua boolean; == gives one boolean, and eq gives a mask");
  if (type != LUA_TUSERDATA) spb_expected(L, 1, "a Tensor");
  return operate(L, module, SP_OP_WHERE, SP_ANY_DTYPE);
}

static int to(lua_State *L) {
  SpbModule *module = spb_open_module(L);
  SpDtype dtype = spb_check_dtype(L, 2);
  spb_check_max_arguments(L, 2);
  lua_settop(L, 1);
  return operate(L, module, SP_OP_CONVERT, dtype);
}

/* Either bound may be nil. */
static int clamp(lua_State *L) {
  SpbModule *module = spb_open_module(L);
  bool lower = !lua_isnoneornil(L, 2), upper = !lua_isnoneornil(L, 3);
  if (!lower && !upper) spb_fail(L, "expected a lower bound, an upper bound or both");
  /* At a tie, a clamp's gradient is not that of minimum or maximum, so floats keep their operation. */
  const SpbHandle *x = lower && upper ? NULL : spb_test_handle(L, module, 1);
  if (x && (x->node ? sp_is_float(x->node->dtype) : x->tensor && sp_is_float(x->tensor->dtype))) {
    if (lua_gettop(L) < 3) lua_settop(L, 3);
    lua_pushnumber(L, lower ? INFINITY : -INFINITY);
    lua_replace(L, lower ? 3 : 2);
    lower = upper = true;
  }
  if (!lower) lua_remove(L, 2);
  return operate(L, module, !lower ? SP_OP_MINIMUM : !upper ? SP_OP_MAXIMUM : SP_OP_CLAMP, SP_ANY_DTYPE);
}

static int gelu(lua_State *L) {
  SpbModule *module = spb_open_module(L);
  spb_check_max_arguments(L, 2);
  spb_check_options(L, 2, (const char *const[]){"tanh", NULL});
  bool approximate = spb_get_option(L, 2, "tanh") && spb_check_boolean(L, -1, "true or false for tanh");
  lua_settop(L, 1);
  return operate(L, module, approximate ? SP_OP_GELU_TANH : SP_OP_GELU, SP_ANY_DTYPE);
}

static int operate_in_place(lua_State *L, SpOp op) {
  SpRuntime *rt = spb_runtime(L);
  spb_check_max_arguments(L, sp_operand_count(op));
  SpTensor *destination = spb_check_tensor(L, 1);
  SpBatch *batch = spb_new_batch(L, true, 1);
  Operands operands;
  read_operands(L, spb_module(L), op, sp_operand_count(op), &operands);
  check_operands(L, rt, sp_operand_count(op), &operands);
  SpNode *node = sp_node_apply(rt, NULL, op, operands.values);
  bool added = node && sp_batch_add_node(batch, destination, node, 0);
  sp_node_release(rt, node);
  spb_check_ok(L, added);
  spb_run_batch(L, batch, NULL);
  lua_settop(L, 1);
  return 1;
}

static int add_in_place(lua_State *L) { return operate_in_place(L, SP_OP_ADD); }
static int sub_in_place(lua_State *L) { return operate_in_place(L, SP_OP_SUB); }
static int mul_in_place(lua_State *L) { return operate_in_place(L, SP_OP_MUL); }
static int div_in_place(lua_State *L) { return operate_in_place(L, SP_OP_DIV); }
static int lerp_in_place(lua_State *L) { return operate_in_place(L, SP_OP_LERP); }

#define METHOD_ROW(id, name, ...) {#name, method_##name},

void spb_open_elementwise(lua_State *L) {
  static const SpbFunction unguarded[] = {
      SP_OPERATIONS(METHOD_ROW){"pow", method_pow},
      {"to", to},
      {"clamp", clamp}, /* this and the next take the place of their rows' */
      {"gelu", gelu},
      {"__add", method_add},
      {"__sub", method_sub},
      {"__mul", operator_mul},
      {"__div", method_div},
      {"__idiv", method_idiv},
      {"__mod", method_mod},
      {"__pow", method_pow},
      {"__unm", operator_unm},
      {"__band", method_band},
      {"__bor", method_bor},
      {"__bxor", method_bxor},
      {"__shl", method_shl},
      {"__shr", method_shr},
      {"__bnot", operator_bnot},
      {NULL, NULL},
  };
  static const SpbFunction in_place[] = {
      {"add_", add_in_place}, {"sub_", sub_in_place},   {"mul_", mul_in_place},
      {"div_", div_in_place}, {"lerp_", lerp_in_place}, {NULL, NULL},
  };
  spb_add_unguarded_methods(L, SPB_TENSOR, unguarded);
  spb_add_methods(L, SPB_TENSOR, in_place);
  spb_push_unguarded(L, "where", where);
  lua_setfield(L, SPB_PUBLIC, "where");
}
