#include "graph/operation.h"
#include "graph/evaluate.h"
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
    if (operand->op == SP_OP_NUMBER &&
        (operand->parameter >= 0 || operand->number.integer < sp_dtypes[dtype].least ||
         operand->number.integer > sp_dtypes[dtype].most))
      return true;
  }
  return false;
}

/* The usual case, which needs no promotion or check: tensors of one floating type, and numbers. */
static SpDtype common_float_dtype(int count, SpNode *const *operands) {
  SpDtype dtype = SP_ANY_DTYPE;
  for (int i = 0; i < count; i++) {
    if (operands[i]->category == SP_LUA_NUMBER) continue;
    if (operands[i]->dtype > SP_BF16 || (dtype != SP_ANY_DTYPE && operands[i]->dtype != dtype))
      return SP_ANY_DTYPE;
    dtype = operands[i]->dtype;
  }
  return dtype;
}

static bool infer_dtype(SpRuntime *rt, SpNode *node) {
  int count = sp_operand_count(node->op), first = node->op == SP_OP_WHERE;
  SpTypeRule rule = sp_type_rule(node->op);
  SpDtype common =
      first || rule == SP_RULE_BITWISE ? SP_ANY_DTYPE : common_float_dtype(count, node->operands);
  if (common != SP_ANY_DTYPE) {
    node->work_dtype = (uint8_t)common;
    node->dtype = (uint8_t)(rule == SP_RULE_TEST ? SP_BOOL : common);
    return true;
  }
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

  if (node->category == SP_LUA_NUMBER && rule != SP_RULE_BITWISE) {
    dtype = SP_F32; /* which is how a Lua float promotes */
    node->work_dtype = SP_F64;
  } else {
    node->work_dtype = (uint8_t)(needs_i64(node, dtype) ? SP_I64 : dtype);
  }
  node->dtype = (uint8_t)(rule == SP_RULE_TEST ? SP_BOOL : dtype);
  return true;
}

static inline bool infer_shape(SpRuntime *rt, SpNode *node) {
  for (int i = 0; i < 3 && node->operands[i]; i++) {
    const SpNode *operand = node->operands[i];
    SpTensor *known = node->source.tensor, *other = operand->source.tensor;
    if (operand->category < node->category) node->category = operand->category;
    if (!other || (known && (known == other || sp_same_shape(known, other)))) continue;
    if (!known) {
      node->source.tensor = sp_tensor_retain(other);
      continue;
    }
    SpShape shape = {0};
    if (!sp_broadcast_shape(rt, &shape, known->rank, known->shape) ||
        !sp_broadcast_shape(rt, &shape, other->rank, other->shape))
      return false;
    node->source.tensor = sp_meta_tensor(rt, SP_ANY_DTYPE, shape.rank, shape.sizes);
    sp_tensor_release(rt, known);
    if (!node->source.tensor) return false;
  }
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
  bool tracing = recording && recording->tracing;
  int limit = tracing ? SP_MAX_IR_LENGTH : SP_MAX_RECORDED;
  /* The running weight counts a shared operand once for each use. */
  if (node->weight > limit) node->weight = count_nodes(node, ++rt->last_epoch);
  if (node->weight <= limit) return true;
  if (tracing) return sp_ir_too_long(rt);
  node->weight = 4;
  return sp_evaluate(rt, node->operands, sp_operand_count(node->op));
}

static SpNode *kept_if(SpRuntime *rt, bool sound, SpNode *node) {
  if (sound) return node;
  sp_node_release(rt, node);
  return NULL;
}

/* The general power function is some twenty times slower than these, which are PyTorch's choice too. */
static SpOp power_op(const SpNode *base, const SpNode *exponent) {
  if (exponent->op != SP_OP_NUMBER || exponent->parameter >= 0) return SP_OP_POW;
  double power = sp_as_real(exponent->number);
  if (power == 0.5) return SP_OP_SQRT;
  if (power == -0.5) return SP_OP_RSQRT;
  if (!sp_is_float(base->dtype)) return SP_OP_POW;
  if (power == 2) return SP_OP_MUL;
  if (power == 3) return SP_OP_CUBE;
  if (power == -1) return SP_OP_INVERSE;
  return power == -2 ? SP_OP_INVERSE_SQUARE : SP_OP_POW;
}

SpNode *sp_node_apply(SpRuntime *rt, SpRecording *recording, SpOp op, SpNode *const *operands) {
  SpNode *bases[] = {operands[0], operands[0]};
  if (op == SP_OP_POW) {
    op = power_op(operands[0], operands[1]);
    if (op != SP_OP_POW) operands = bases;
  }
  SpNode *node = sp_node_pending(rt, recording, op, sp_operand_count(op), operands);
  return kept_if(rt,
                 node && infer_shape(rt, node) && infer_dtype(rt, node) &&
                     (node->weight <= SP_MAX_RECORDED || limit_size(rt, recording, node)),
                 node);
}

SpNode *sp_node_convert(SpRuntime *rt, SpRecording *recording, SpNode *operand, SpDtype dtype) {
  if (operand->dtype != dtype && !(sp_check_converts(rt, operand->dtype) && sp_check_converts(rt, dtype)))
    return NULL;
  SpNode *node = sp_node_pending(rt, recording, SP_OP_CONVERT, 1, &operand);
  if (!node) return NULL;
  node->dtype = node->work_dtype = (uint8_t)dtype;
  node->category = SP_RANK_ZERO;
  return kept_if(rt, infer_shape(rt, node) && limit_size(rt, recording, node), node);
}
