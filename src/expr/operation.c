#include "expr/operation.h"
#include "expr/evaluate.h"
#include "tensor/view.h"

/* As in PyTorch, an operand of a lower category counts only if it is of a higher kind. */
static SpDtype promoted_dtype(int count, SpNode *const *operands) {
  SpDtype best[] = {SP_ANY_DTYPE, SP_ANY_DTYPE, SP_ANY_DTYPE}, result = SP_ANY_DTYPE;
  for (int i = 0; i < count; i++) {
    SpDtype *slot = &best[operands[i]->category];
    *slot = *slot == SP_ANY_DTYPE ? operands[i]->dtype : sp_promote(*slot, operands[i]->dtype);
  }
  for (SpCategory category = SP_DIMENSIONED; category <= SP_LUA_NUMBER; category++)
    if (best[category] != SP_ANY_DTYPE &&
        (result == SP_ANY_DTYPE || sp_kind(best[category]) > sp_kind(result)))
      result = best[category];
  return result;
}

/* Wrapping a Lua integer into a narrow type first would change the answer of u8:lt(300), say. */
static bool needs_i64(const SpNode *node, SpDtype dtype) {
  if (sp_kind(dtype) != SP_INTEGER || node->op == SP_OP_ADD || node->op == SP_OP_SUB || node->op == SP_OP_MUL)
    return false;
  for (int i = 0; i < 3 && node->operands[i]; i++) {
    const SpNode *operand = node->operands[i];
    if (!sp_is_number_node(operand)) continue;
    bool is_known = operand->op == SP_OP_NUMBER && operand->parameter < 0;
    if (!is_known || operand->number.integer < sp_dtypes[dtype].min ||
        operand->number.integer > sp_dtypes[dtype].max)
      return true;
  }
  return false;
}

static bool infer_dtype(SpRuntime *rt, SpNode *node) {
  int count = sp_operand_count(node->op), first = node->op == SP_OP_WHERE;
  SpTypeRule rule = sp_type_rule(node->op);
  for (int i = 0; i < count; i++)
    if (!sp_check_computes(rt, node->operands[i]->dtype)) return false;
  if (first && node->operands[0]->dtype != SP_BOOL)
    return sp_fail(rt, "expected a bool condition, got %s values", sp_dtype_name(node->operands[0]->dtype));

  SpDtype dtype = promoted_dtype(count - first, node->operands + first);
  if (rule == SP_RULE_BITWISE && sp_is_float(dtype))
    return sp_fail(rt, "expected bool or integer values, got %s", sp_dtype_name(dtype));
  if (dtype == SP_BOOL && (node->op == SP_OP_SUB || node->op == SP_OP_NEG))
    return sp_fail(rt, "bool values have no negatives; use bnot or bxor, or convert them with to");
  if (dtype == SP_BOOL && (node->op == SP_OP_SHL || node->op == SP_OP_SHR))
    return sp_fail(rt, "expected integer values, got bool; convert them with to");
  if (rule == SP_RULE_REAL && !sp_is_float(dtype)) dtype = SP_F32;

  /* Arithmetic among run-time numbers gives an integer where Lua's does. */
  bool stays_integer = dtype == SP_I64 && node->op != SP_OP_POW;
  if (node->category == SP_LUA_NUMBER && rule != SP_RULE_BITWISE && !stays_integer) {
    dtype = SP_F32; /* which is how a Lua float promotes */
    node->work_dtype = SP_F64;
  } else {
    node->work_dtype = (uint8_t)(needs_i64(node, dtype) ? SP_I64 : dtype);
  }
  node->dtype = (uint8_t)(rule == SP_RULE_TEST ? SP_BOOL : dtype);
  return true;
}

static bool broadcast(SpRuntime *rt, SpNode *node, const SpTensor *other) {
  SpTensor *known = node->source.tensor;
  SpShape shape = {0};
  if (!sp_broadcast_shape(rt, &shape, known->rank, known->shape) ||
      !sp_broadcast_shape(rt, &shape, other->rank, other->shape))
    return false;
  node->source.tensor = sp_meta_tensor(rt, SP_ANY_DTYPE, shape.rank, shape.sizes);
  sp_tensor_release(rt, known);
  return node->source.tensor != NULL;
}

/* A kernel's numbers are not shared, so that its IR does not depend on which of them are equal. */
SP_SPECIALISED SpNode *number_node(SpRuntime *rt, SpRecording *recording, const SpScalar *number) {
  if (!recording || recording->is_kernel) return sp_node_number(rt, *number);
  SpNode **shared =
      &recording->numbers[((uint64_t)number->integer * 0x9E3779B97F4A7C15 >> 61) % SP_SHARED_NUMBERS];
  if (!*shared || (*shared)->number.integer != number->integer || (*shared)->number.kind != number->kind) {
    sp_node_release(rt, *shared);
    if (!(*shared = sp_node_number(rt, *number))) return NULL;
  }
  return sp_node_retain(*shared);
}

/* Gives a new node its next operand, and widens its shape and category for it. */
SP_SPECIALISED bool add_operand(SpRuntime *rt, SpRecording *recording, SpNode *node, int position,
                                const SpOperand *given) {
  SpNode *operand = given->node     ? sp_node_retain(given->node)
                    : given->tensor ? sp_node_input(rt, given->tensor)
                                    : number_node(rt, recording, &given->number);
  if (!operand) return false;
  node->operands[position] = operand;
  operand->users++;
  node->weight += operand->weight;
  if (operand->category < node->category) node->category = operand->category;
  SpTensor *known = position > 0 ? node->source.tensor : NULL, *other = operand->source.tensor;
  if (other && !known) node->source.tensor = sp_tensor_retain(other);
  return !other || !known || known == other || sp_same_shape(known, other) || broadcast(rt, node, other);
}

/* The type that an operand shares with those before it, which have `dtype`, or SP_BOOL if they differ. */
static inline SpDtype common_dtype(SpDtype dtype, const SpNode *operand) {
  if (!operand || operand->category == SP_LUA_NUMBER) return dtype;
  return dtype == SP_ANY_DTYPE || dtype == operand->dtype ? operand->dtype : SP_BOOL;
}

/* The usual case, which needs no promotion or check: tensors of one floating type, and numbers. */
static inline bool infer_common_float(SpNode *node, SpOp op) {
  SpNode *const *operands = node->operands;
  if (op == SP_OP_WHERE && operands[0]->dtype != SP_BOOL) return false;
  SpDtype dtype = op == SP_OP_WHERE ? SP_ANY_DTYPE : common_dtype(SP_ANY_DTYPE, operands[0]);
  dtype = common_dtype(common_dtype(dtype, operands[1]), operands[2]);
  SpTypeRule rule = sp_type_rule(op);
  if (dtype > SP_BF16 || rule == SP_RULE_BITWISE) return false;
  node->work_dtype = (uint8_t)dtype;
  node->dtype = (uint8_t)(rule == SP_RULE_TEST ? SP_BOOL : dtype);
  return true;
}

static int count_nodes(SpNode *node, uint64_t epoch) {
  if (node->epoch == epoch) return 0;
  node->epoch = epoch;
  int count = 1;
  for (int i = 0; i < 3 && node->operands[i]; i++) count += count_nodes(node->operands[i], epoch);
  return count;
}

static bool limit_size(SpRuntime *rt, const SpRecording *recording, SpNode *node) {
  bool is_kernel = recording && recording->is_kernel;
  int limit = is_kernel ? SP_MAX_IR_LENGTH : SP_MAX_RECORDED;
  /* The running weight counts a shared operand once for each use. */
  if (node->weight > limit) node->weight = count_nodes(node, ++rt->last_epoch);
  if (node->weight <= limit) return true;
  if (is_kernel) return sp_ir_too_long(rt);
  node->weight = 4;
  return sp_evaluate(rt, node->operands, sp_operand_count(node->op));
}

static inline SpNode *finish(SpRuntime *rt, SpRecording *recording, SpNode *node, bool ok) {
  if (ok && recording) sp_link_reader(&recording->pending, &node->source);
  /* So that a kernel can tell which of its numbers led nowhere, whatever the collector does meanwhile. */
  if (ok && node->category == SP_LUA_NUMBER && recording && recording->is_kernel)
    sp_node_retain(node)->is_kept = true;
  if (ok && (node->weight <= SP_MAX_RECORDED || limit_size(rt, recording, node))) return node;
  sp_node_release(rt, node);
  return NULL;
}

static SpOp power_op(const SpOperand *base, const SpOperand *exponent) {
  if (exponent->node || exponent->tensor || sp_is_traced_number(exponent->number)) return SP_OP_POW;
  SpOp op = sp_quick_power(sp_as_real(exponent->number));
  bool is_root = op == SP_OP_SQRT || op == SP_OP_RSQRT;
  return is_root || sp_is_float(base->node ? base->node->dtype : base->tensor->dtype) ? op : SP_OP_POW;
}

/* Lua's // of floats rounds their quotient down, so 2 // 0.1 is 20. A tensor's is exact, and gives 19. */
static SpNode *floor_of_quotient(SpRuntime *rt, SpRecording *recording, SpNode *division) {
  division->op = SP_OP_DIV;
  SpOperand quotient = {.node = finish(rt, recording, division, true)};
  SpNode *result = quotient.node ? sp_node_apply(rt, recording, SP_OP_FLOOR, &quotient) : NULL;
  sp_node_release(rt, quotient.node);
  return result;
}

SpNode *sp_node_apply(SpRuntime *rt, SpRecording *recording, SpOp op, const SpOperand *operands) {
  SpOperand bases[2];
  if (op == SP_OP_POW && (op = power_op(&operands[0], &operands[1])) != SP_OP_POW) {
    bases[0] = bases[1] = operands[0];
    operands = bases;
  }
  int count = sp_operand_count(op);
  SpNode *node = sp_node_new(rt, op, SP_F32, SP_LUA_NUMBER);
  bool ok = node && add_operand(rt, recording, node, 0, &operands[0]) &&
            (count < 2 || add_operand(rt, recording, node, 1, &operands[1])) &&
            (count < 3 || add_operand(rt, recording, node, 2, &operands[2]));
  if (ok && !infer_common_float(node, op)) {
    ok = infer_dtype(rt, node);
    if (ok && op == SP_OP_IDIV && node->category == SP_LUA_NUMBER && node->work_dtype == SP_F64)
      return floor_of_quotient(rt, recording, node);
  }
  return finish(rt, recording, node, ok);
}

SpNode *sp_node_convert(SpRuntime *rt, SpRecording *recording, const SpOperand *operand, SpDtype dtype) {
  SpDtype from = operand->node ? operand->node->dtype : operand->tensor->dtype;
  if (from != dtype && !(sp_check_converts(rt, from) && sp_check_converts(rt, dtype))) return NULL;
  SpNode *node = sp_node_new(rt, SP_OP_CONVERT, dtype, SP_RANK_ZERO);
  return finish(rt, recording, node, node && add_operand(rt, recording, node, 0, operand));
}
