/* A plan as people read it. */
#include "graph/plan.h"

#include <inttypes.h>

#define NAME_ROW(id, name, ...) [SP_OP_##id] = #name,

static const char *const names[SP_OP_OUTPUT + 1] = {
    [SP_OP_POW] = "pow",     [SP_OP_CUBE] = "pow",   [SP_OP_GELU_TANH] = "gelu",
    [SP_OP_WHERE] = "where", [SP_OP_CONVERT] = "to", SP_OPERATIONS(NAME_ROW)};

static void explain_program(SpText *text, const SpGraphStep *step) {
  const SpIrInstruction *ir = step->attributes;
  int named = 0;
  for (int i = 0; i < sp_ir_length(step); i++)
    if (names[ir[i].op]) sp_appendf(text, "%s%s", named++ ? " + " : "", names[ir[i].op]);
  if (!named) sp_appendf(text, step->inputs ? "copy" : "fill");
}

void sp_explain_plan(SpText *text, const SpGraph *plan) {
  for (int64_t i = 0; i < plan->steps.count; i++) {
    const SpGraphStep *step = sp_step_at(plan, i);
    if (!step->is_epilogue) sp_appendf(text, "%3" PRId64 "  ", step->time);
    if (step->op)
      sp_appendf(text, "%s", step->op->name);
    else
      explain_program(text, step);
    if (step->call.epilogue.run)
      sp_appendf(text, " + ");
    else
      sp_appendf(text, " -> %s %s\n", sp_dtype_name(step->tensors[0]->dtype),
                 sp_shape_of(step->tensors[0]).text);
  }
  sp_appendf(text, "%" PRId64 " scratch bytes", plan->arena_bytes);
}
