#include "fuse/formula.h"

bool sp_too_many_terms(SpRuntime *rt) {
  return sp_fail(rt, "a kernel is limited to %d operations, arguments and constants in all", SP_MAX_TERMS);
}

static inline bool append_term(SpFormula *formula, SpNode *node, int a, int b, int c, bool wide) {
  if (formula->count == SP_MAX_TERMS) return false;
  node->term = formula->count++;
  formula->nodes[node->term] = node;
  formula->terms[node->term] = (SpTerm){
      node->op, node->dtype, node->work_dtype, node->standing, {(uint16_t)a, (uint16_t)b, (uint16_t)c}, wide};
  return true;
}

static bool write_operation(SpFormula *formula, SpNode *node, uint64_t stamp, bool wide);

static inline bool write_term(SpFormula *formula, SpNode *node, uint64_t stamp, bool wide) {
  if (node->stamp == stamp) return true;
  node->stamp = stamp;
  if (sp_is_pending(node)) return write_operation(formula, node, stamp, wide);
  int index = node->op == SP_OP_INPUT ? formula->inputs++ : formula->numbers++;
  return append_term(formula, node, index, 0, 0, wide);
}

static bool write_operation(SpFormula *formula, SpNode *node, uint64_t stamp, bool wide) {
  SpNode *a = node->operands[0], *b = node->operands[1], *c = node->operands[2];
  return write_term(formula, a, stamp, wide) && (!b || write_term(formula, b, stamp, wide)) &&
         (!c || write_term(formula, c, stamp, wide)) &&
         append_term(formula, node, a->term, b ? b->term : 0, c ? c->term : 0, wide);
}

bool sp_formula_of(SpRuntime *rt, SpNode *const *roots, int count, bool wide, SpFormula *formula) {
  uint64_t stamp = ++rt->last_stamp;
  formula->count = formula->inputs = formula->numbers = 0;
  formula->outputs = count;
  for (int i = 0; i < count; i++)
    if (!write_term(formula, roots[i], stamp, wide)) return sp_too_many_terms(rt);
  for (int i = 0; i < count; i++)
    formula->terms[formula->count++] = (SpTerm){
        .op = SP_OP_OUTPUT, .dtype = roots[i]->dtype, .operands = {(uint16_t)roots[i]->term}, .wide = wide};
  return true;
}
