/* Arithmetic and copies of whole containers, each one batch. Real checkpoints mix types, so each call
 * says what becomes of the entries that are not floating. */
#include "bind/core/recording.h"
#include "bind/core/submodules.h"
#include "graph/operation.h"
#include "ops/elementwise/eager.h"
#include "tensor/overlap.h"

typedef struct {
  SpOp op;
  const SpState *other; /* the second operand, matched; or NULL */
  SpScalar number;      /* the last operand, if the operation has one more */
} Arithmetic;

static SpNode *entry_node(SpRuntime *rt, const Arithmetic *call, SpTensor *first, int64_t index) {
  SpNode *operands[3] = {sp_node_input(rt, first)};
  int count = 1;
  if (call->other) operands[count++] = sp_node_input(rt, call->other->tensors[index]);
  if (count < sp_operand_count(call->op)) {
    /* Scaling by 2.0 is as good as by 2 for a counter. */
    int64_t whole = 0;
    bool as_integer =
        sp_kind(first->dtype) == SP_INTEGER && sp_store_element(rt, SP_I64, &whole, call->number);
    operands[count++] = sp_node_number(rt, as_integer ? sp_integer(whole) : call->number);
  }
  bool ok = true;
  for (int i = 0; i < count; i++) ok = ok && operands[i];
  SpNode *node = ok ? sp_node_apply(rt, NULL, call->op, operands) : NULL;
  for (int i = 0; i < count; i++) sp_node_release(rt, operands[i]);
  return node;
}

/* Adds the job for one entry. `*out` is NULL unless the work is in place. */
static bool add_entry(SpBatch *batch, const Arithmetic *call, SpTensor *first, int64_t index,
                      SpTensor **out) {
  SpRuntime *rt = batch->rt;
  bool kept = call->op == SP_OP_LERP && !sp_is_float(first->dtype);
  if (kept && batch->in_place) return true;
  SpNode *node = kept ? NULL : entry_node(rt, call, first, index);
  if (!kept && !node) return false;
  if (node && sp_is_float(node->dtype) && !sp_is_float(first->dtype)) {
    sp_node_release(rt, node);
    return sp_fail(
        rt, "cannot store a float result in %s values; lerp, merges and kernels leave such entries alone",
        sp_dtype_name(first->dtype));
  }
  SpDtype dtype = node && call->op == SP_OP_LERP ? node->dtype : first->dtype;
  if (!*out) *out = sp_tensor_new(rt, dtype, first->rank, first->shape);
  bool ok = *out && (kept ? sp_batch_add_copy(batch, *out, first, index)
                          : sp_batch_add_node(batch, *out, node, index));
  sp_node_release(rt, node);
  return ok;
}

/* Whether a floating entry has the types of the last job's operands, and so takes the same program. */
static bool repeats_last_job(const SpBatch *batch, const Arithmetic *call, const SpState *first,
                             int64_t index) {
  if (batch->job_count == 0 || !sp_is_float(first->tensors[index]->dtype)) return false;
  const SpJob *last = &batch->jobs[batch->job_count - 1];
  return sp_same_types(first, last->label, index) &&
         (!call->other || (sp_same_types(call->other, last->label, index) && last->program->inputs == 2));
}

static bool repeat_last_job(SpBatch *batch, const Arithmetic *call, SpTensor *first, int64_t index,
                            SpTensor **out) {
  const SpJob *last = &batch->jobs[batch->job_count - 1];
  if (!*out)
    *out = sp_tensor_new(batch->rt, batch->tensors[last->first_tensor]->dtype, first->rank, first->shape);
  SpTensor *tensors[] = {*out, first, call->other ? call->other->tensors[index] : NULL};
  return *out && sp_batch_add(batch, last->program, tensors, NULL, index);
}

static int compute(lua_State *L, SpOp op, bool in_place) {
  SpState *first = spb_check_container(L, 1);
  int count = sp_operand_count(op);
  bool scales = op == SP_OP_MUL || op == SP_OP_DIV;
  Arithmetic call = {.op = op, .other = scales || count == 1 ? NULL : spb_check_matching(L, 2, first)};
  if (scales || op == SP_OP_LERP) {
    spb_check_number(L, count, scales ? "a number to scale by" : "a weight (a number)");
    call.number = spb_check_scalar(L, count);
  }
  spb_check_max_arguments(L, count);
  SpState *result = in_place ? first : spb_pin_state(L, sp_state_like(spb_runtime(L), first));
  SpBatch *batch = spb_new_batch(L, in_place, first->count);
  for (int64_t i = 0; i < first->count; i++) {
    SpTensor **out = &result->tensors[i];
    if (!(repeats_last_job(batch, &call, first, i) ? repeat_last_job(batch, &call, first->tensors[i], i, out)
                                                   : add_entry(batch, &call, first->tensors[i], i, out)))
      spb_raise_at(L, first, i);
  }
  spb_run_batch(L, batch, first);
  lua_settop(L, 1);
  return in_place ? 1 : spb_push_state(L, spb_type_of(L, 1), result);
}

static int add(lua_State *L) { return compute(L, SP_OP_ADD, false); }
static int sub(lua_State *L) { return compute(L, SP_OP_SUB, false); }
static int scale(lua_State *L) { return compute(L, SP_OP_MUL, false); }
static int lerp(lua_State *L) { return compute(L, SP_OP_LERP, false); }
static int add_in_place(lua_State *L) { return compute(L, SP_OP_ADD, true); }
static int sub_in_place(lua_State *L) { return compute(L, SP_OP_SUB, true); }
static int scale_in_place(lua_State *L) { return compute(L, SP_OP_MUL, true); }
static int lerp_in_place(lua_State *L) { return compute(L, SP_OP_LERP, true); }

static int multiply(lua_State *L) {
  if (lua_type(L, 1) == LUA_TNUMBER) lua_insert(L, 1);
  return scale(L);
}

static int divide(lua_State *L) { return compute(L, SP_OP_DIV, false); }

static int negate(lua_State *L) {
  lua_settop(L, 1); /* Lua passes the operand twice */
  return compute(L, SP_OP_NEG, false);
}

/* Copies every entry to a device, with tied entries staying tied. A floating `dtype` applies to the
 * floating entries, any other to all of them, and SP_ANY_DTYPE to none. */
static int push_copy(lua_State *L, const SpDevice *device, SpDtype dtype) {
  SpRuntime *rt = spb_runtime(L);
  const SpState *state = spb_check_container(L, 1);
  int64_t *first_tied = spb_scratch(L, state->count, sizeof *first_tied);
  spb_check_ok(L, sp_find_ties(rt, state->tensors, state->count, first_tied));
  SpState *copy = spb_pin_state(L, sp_state_like(rt, state));
  SpBatch *batch = spb_new_batch(L, false, state->count);
  for (int64_t i = 0; i < state->count; i++) {
    SpTensor *from = state->tensors[i];
    if (first_tied[i] != i) {
      copy->tensors[i] = sp_tensor_retain(copy->tensors[first_tied[i]]);
      continue;
    }
    bool kept = dtype == SP_ANY_DTYPE || (sp_is_float(dtype) && !sp_is_float(from->dtype));
    copy->tensors[i] = sp_tensor_new_on(rt, device, kept ? from->dtype : dtype, from->rank, from->shape);
    if (!copy->tensors[i] || !sp_batch_add_copy(batch, copy->tensors[i], from, i)) spb_raise_at(L, state, i);
  }
  spb_run_batch(L, batch, state);
  return spb_push_state(L, spb_type_of(L, 1), copy);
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

static int copy_in_place(lua_State *L) {
  spb_check_max_arguments(L, 2);
  const SpState *state = spb_check_container(L, 1), *source = spb_check_matching(L, 2, state);
  SpBatch *batch = spb_new_batch(L, true, state->count);
  for (int64_t i = 0; i < state->count; i++) {
    SpTensor *out = state->tensors[i], *from = source->tensors[i];
    if (!sp_check_storable(batch->rt, from->dtype, out->dtype) || !sp_batch_add_copy(batch, out, from, i))
      spb_raise_at(L, state, i);
  }
  spb_run_batch(L, batch, state);
  lua_settop(L, 1);
  return 1;
}

static int fill_in_place(lua_State *L) {
  spb_check_max_arguments(L, 2);
  const SpState *state = spb_check_container(L, 1);
  SpScalar value = spb_check_scalar(L, 2);
  SpBatch *batch = spb_new_batch(L, true, state->count);
  for (int64_t i = 0; i < state->count; i++)
    if (!sp_batch_add_fill(batch, state->tensors[i], value, i)) spb_raise_at(L, state, i);
  spb_run_batch(L, batch, state);
  lua_settop(L, 1);
  return 1;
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
}
