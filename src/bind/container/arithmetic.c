/* Arithmetic and copies of whole containers, each one batch. Real checkpoints mix types, so each call
 * says what becomes of the entries that are not floating. */
#include "bind/container/drive.h"
#include "bind/core/submodules.h"
#include "expr/evaluate.h"
#include "expr/operation.h"
#include "ops/elementwise/eager.h"

typedef struct {
  SpOp op;
  SpScalar number; /* the last operand, if the operation has one more than there are containers */
} Arithmetic;

static SpNode *entry_node(const SpDriver *driver, int64_t index) {
  SpRuntime *rt = driver->batch->rt;
  const Arithmetic *call = driver->context;
  SpOperand operands[3] = {{0}};
  int count = 0;
  for (; count < driver->operand_count; count++)
    operands[count].tensor = driver->operands[count]->tensors[index];
  if (count < sp_operand_count(call->op)) {
    /* Scaling by 2.0 is as good as by 2 for a counter. */
    int64_t whole = 0;
    bool as_integer = call->number.kind == SP_FLOATING &&
                      sp_kind(driver->operands[0]->tensors[index]->dtype) == SP_INTEGER &&
                      sp_store_element(rt, SP_I64, &whole, call->number);
    operands[count].number = as_integer ? sp_integer(whole) : call->number;
  }
  return sp_node_apply(rt, NULL, call->op, operands);
}

static bool add_node(SpDriver *driver, int64_t index, SpNode *node) {
  const Arithmetic *call = driver->context;
  SpDtype dtype = driver->operands[0]->tensors[index]->dtype;
  if (sp_is_float(node->dtype) && !sp_is_float(dtype))
    return sp_fail(
        driver->batch->rt,
        "cannot store a float result in %s values; lerp, merges and kernels leave such entries alone",
        sp_dtype_name(dtype));
  SpTensor *result = sp_entry_result(driver, 0, index, call->op == SP_OP_LERP ? node->dtype : dtype);
  return result && sp_batch_add_node(driver->batch, result, node, index);
}

static bool compute_entry(SpDriver *driver, int64_t index) {
  SpNode *node = entry_node(driver, index);
  bool added = node && add_node(driver, index, node);
  sp_node_release(driver->batch->rt, node);
  return added;
}

static int compute_some(lua_State *L, SpOp op, bool in_place, bool floats_only) {
  SpState *first = spb_check_container(L, 1);
  int count = sp_operand_count(op);
  bool scales = op == SP_OP_MUL || op == SP_OP_DIV;
  const SpState *second = scales || count == 1 ? NULL : spb_check_matching(L, 2, first);
  Arithmetic call = {.op = op};
  if (scales || op == SP_OP_LERP) {
    if (!spb_is_operand_number(L, count))
      spb_expected(L, count, scales ? "a number to scale by" : "a weight (a number)");
    call.number = spb_check_operand_number(L, count);
  }
  spb_check_max_arguments(L, count);
  SpDriver driver = {.step = compute_entry,
                     .context = &call,
                     .in_place = in_place,
                     .counters = floats_only ? SP_COUNTERS_KEPT : SP_COUNTERS_COMPUTED};
  return spb_drive_receiver(L, driver, first, second);
}

static int compute(lua_State *L, SpOp op, bool in_place) {
  return compute_some(L, op, in_place, op == SP_OP_LERP);
}

static int add(lua_State *L) { return compute(L, SP_OP_ADD, false); }
static int sub(lua_State *L) { return compute(L, SP_OP_SUB, false); }
static int scale(lua_State *L) { return compute(L, SP_OP_MUL, false); }
static int lerp(lua_State *L) { return compute(L, SP_OP_LERP, false); }
static int add_in_place(lua_State *L) { return compute(L, SP_OP_ADD, true); }
static int sub_in_place(lua_State *L) { return compute(L, SP_OP_SUB, true); }
static int scale_in_place(lua_State *L) { return compute(L, SP_OP_MUL, true); }
static int lerp_in_place(lua_State *L) { return compute(L, SP_OP_LERP, true); }
static int scale_floats(lua_State *L) { return compute_some(L, SP_OP_MUL, true, true); }

static int multiply(lua_State *L) {
  if (spb_is_number(L, 1)) lua_insert(L, 1);
  return scale(L);
}

static int divide(lua_State *L) { return compute(L, SP_OP_DIV, false); }

static int negate(lua_State *L) {
  lua_settop(L, 1); /* Lua passes the operand twice */
  return compute(L, SP_OP_NEG, false);
}

static bool convert_entry(SpDriver *driver, int64_t index) {
  SpDtype dtype = *(const SpDtype *)driver->context;
  SpTensor *from = driver->operands[0]->tensors[index];
  SpTensor *to = sp_entry_result(driver, 0, index, dtype == SP_ANY_DTYPE ? from->dtype : dtype);
  return to && sp_batch_add_copy(driver->batch, to, from, index);
}

/* Copies every entry to a device, with tied entries staying tied. A floating `dtype` applies to the
 * floating entries, any other to all of them, and SP_ANY_DTYPE to none. */
static int push_copy(lua_State *L, const SpDevice *device, SpDtype dtype) {
  SpDriver driver = {.step = convert_entry,
                     .context = &dtype,
                     .counters = sp_is_float(dtype) ? SP_COUNTERS_KEPT : SP_COUNTERS_COMPUTED,
                     .keeps_ties = true,
                     .device = device};
  return spb_drive_receiver(L, driver, spb_check_container(L, 1), NULL);
}

static int clone(lua_State *L) {
  spb_check_max_arguments(L, 1);
  return push_copy(L, NULL, SP_ANY_DTYPE);
}

static int to(lua_State *L) {
  spb_check_max_arguments(L, 2);
  return push_copy(L, NULL, spb_check_dtype(L, 2));
}

static int to_device(lua_State *L) {
  spb_check_max_arguments(L, 2);
  return push_copy(L, spb_check_device(L, 2), SP_ANY_DTYPE);
}

static bool assign_entry(SpDriver *driver, int64_t index) {
  SpTensor *to = driver->results[0]->tensors[index], *from = driver->operands[1]->tensors[index];
  return sp_check_storable(driver->batch->rt, from->dtype, to->dtype) &&
         sp_batch_add_copy(driver->batch, to, from, index);
}

static int copy_in_place(lua_State *L) {
  spb_check_max_arguments(L, 2);
  SpState *state = spb_check_container(L, 1);
  SpDriver driver = {.step = assign_entry, .in_place = true};
  return spb_drive_receiver(L, driver, state, spb_check_matching(L, 2, state));
}

static bool fill_entry(SpDriver *driver, int64_t index) {
  return sp_batch_add_fill(driver->batch, driver->results[0]->tensors[index], *(SpScalar *)driver->context,
                           index);
}

static int fill_in_place(lua_State *L) {
  spb_check_max_arguments(L, 2);
  SpState *state = spb_check_container(L, 1);
  SpScalar value = spb_check_operand_number(L, 2);
  return spb_drive_receiver(L, (SpDriver){.step = fill_entry, .context = &value, .in_place = true}, state,
                            NULL);
}

void spb_open_arithmetic(lua_State *L) {
  static const SpbFunction methods[] = {
      {"add", add},
      {"sub", sub},
      {"scale", scale},
      {"lerp", lerp},
      {"add_", add_in_place},
      {"sub_", sub_in_place},
      {"scale_", scale_in_place},
      {"lerp_", lerp_in_place},
      {"__add", add},
      {"__sub", sub},
      {"__mul", multiply},
      {"__div", divide},
      {"__unm", negate},
      {"fill_", fill_in_place},
      {"clone", clone},
      {"to", to},
      {"toDevice", to_device},
      {"copy_", copy_in_place},
      {NULL, NULL},
  };
  spb_add_container_methods(L, methods);
  spb_add_functions(L, SPB_PRIVATE, (const SpbFunction[]){{"scaleFloats", scale_floats}, {NULL, NULL}});
}
