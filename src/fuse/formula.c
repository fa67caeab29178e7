#include "fuse/formula.h"

bool sp_too_many_terms(SpRuntime *rt) {
  return sp_fail(rt, "a kernel is limited to %d operations, arguments and constants in all", SP_MAX_TERMS);
}

static bool write_term(SpFormula *formula, SpNode *node, uint64_t stamp, bool wide) {
  uint16_t operands[3] = {0};
  for (int i = 0; i < 3 && node->operands[i]; i++) {
    if (node->operands[i]->stamp != stamp && !write_term(formula, node->operands[i], stamp, wide)) return false;
    operands[i] = (uint16_t)node->operands[i]->term;
  }
  if (formula->count == SP_MAX_TERMS) return false;
  if (node->op == SP_OP_INPUT) operands[0] = (uint16_t)formula->inputs++;
  if (node->op == SP_OP_NUMBER) operands[0] = (uint16_t)formula->numbers++;
  node->stamp = stamp;
  node->term = formula->count++;
  formula->nodes[node->term] = node;
  formula->terms[node->term] = (SpTerm){
      node->op, node->dtype, node->work_dtype, node->standing, {operands[0], operands[1], operands[2]}, wide};
  return true;
}

bool sp_formula_of(SpRuntime *rt, SpNode *const *roots, int count, bool wide, SpFormula *formula) {
  uint64_t stamp = ++rt->last_stamp;
  formula->count = formula->inputs = formula->numbers = 0;
  formula->outputs = count;
  for (int i = 0; i < count; i++)
    if (roots[i]->stamp != stamp && !write_term(formula, roots[i], stamp, wide)) return sp_too_many_terms(rt);
  for (int i = 0; i < count; i++)
    formula->terms[formula->count++] = (SpTerm){
        .op = SP_OP_OUTPUT, .dtype = roots[i]->dtype, .operands = {(uint16_t)roots[i]->term}, .wide = wide};
  return true;
}
