#include "fuse/formula.h"

bool sp_too_many_terms(SpRuntime *rt) {
  return sp_fail(rt, "a kernel is limited to %d operations, arguments and constants in all", SP_MAX_TERMS);
}

static inline bool append_term(SpFormula *formula, SpNode *node, SpTerm term) {
  if (formula->count == SP_MAX_TERMS) return false;
  term.op = node->op, term.dtype = node->dtype, term.work_dtype = node->work_dtype,
  term.standing = node->standing;
  node->term = formula->count++;
  formula->nodes[node->term] = node;
  formula->terms[node->term] = term;
  return true;
}

static bool write_operation(SpFormula *formula, SpNode *node, uint64_t stamp, bool wide);

static inline bool write_term(SpFormula *formula, SpNode *node, uint64_t stamp, bool wide) {
  if (node->stamp == stamp) return true;
  node->stamp = stamp;
  if (sp_is_pending(node)) return write_operation(formula, node, stamp, wide);
  int index = node->op == SP_OP_INPUT ? formula->inputs++ : formula->numbers++;
  return append_term(formula, node, (SpTerm){.operands = {(uint16_t)index}, .wide = wide});
}

static bool write_operation(SpFormula *formula, SpNode *node, uint64_t stamp, bool wide) {
  SpTerm term = {.wide = wide};
  for (int i = 0; i < 3 && node->operands[i]; i++) {
    if (!write_term(formula, node->operands[i], stamp, wide)) return false;
    term.operands[i] = (uint16_t)node->operands[i]->term;
  }
  return append_term(formula, node, term);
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
