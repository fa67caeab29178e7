/* The open trace, as lua/statepack/ sees it: its steps are the tape that grad/backward.lua reads. */
#include "bind/core/handle.h"
#include "bind/core/submodules.h"
#include "graph/demand.h"
#include "graph/trace.h"
#include "ops/elementwise/rules.h"
#include "tensor/overlap.h"

static int is_tracing(lua_State *L) {
  lua_pushboolean(L, spb_open_module(L)->rt->tracer != NULL);
  return 1;
}

static int is_run_time_number(lua_State *L) {
  const SpbHandle *handle = spb_test_handle(L, spb_open_module(L), 1);
  lua_pushboolean(L, handle && spb_is_operand_number(L, 1));
  return 1;
}

/* (number, low, high, expectation): has each run fail unless this run-time number is from low to high. */
static int demand(lua_State *L) {
  SpTensor *number = spb_check_tensor(L, 1);
  double low = spb_check_number(L, 2, "a number"), high = spb_check_number(L, 3, "a number");
  spb_check_ok(L,
               sp_demand_range(spb_runtime(L), number, low, high, spb_check_string(L, 4, "a string").bytes));
  return 0;
}

static void resume_trace(SpRuntime *rt, void *tracer) { rt->tracer = tracer; }

/* (f, ...) -> f's results, computed at once as if no function were traced. It must be given no stand-in. */
static int untraced(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  if (rt->tracer) spb_pin(L, rt->tracer, resume_trace);
  rt->tracer = NULL;
  lua_call(L, lua_gettop(L) - 1, LUA_MULTRET);
  return lua_gettop(L);
}

static SpTensor *same_view(lua_State *L, const SpTensor *tensor) {
  SpGeometry geometry;
  sp_geometry_of(tensor, &geometry);
  return spb_pin_tensor(L, sp_tensor_view(spb_runtime(L), tensor, &geometry));
}

static int detach(lua_State *L) {
  spb_check_max_arguments(L, 1);
  SpRuntime *rt = spb_runtime(L);
  SpTensor *tensor = spb_check_tensor(L, 1);
  SpTensor *view = same_view(L, tensor);
  view->alias = rt->tracer ? (uint32_t)(++rt->last_epoch % UINT32_MAX) + 1 : 0;
  view->is_number = tensor->is_number;
  spb_push_tensor(L, view);
  return 1;
}

/* (tensor) -> its storage's address, its alias, offset and strides, and whether it is contiguous. */
static int place_of(lua_State *L) {
  const SpTensor *tensor = spb_check_tensor(L, 1);
  lua_pushlightuserdata(L, tensor->storage);
  spb_push_scalar(L, sp_integer(tensor->alias));
  spb_push_scalar(L, sp_integer(tensor->offset));
  spb_push_integers(L, tensor->rank, tensor->strides);
  lua_pushboolean(L, tensor->contiguous);
  return 5;
}

/* (tensors) -> for each, the place of the first that is the same view. */
static int find_ties(lua_State *L) {
  int64_t count = 0;
  SpTensor **tensors = spb_check_tensors(L, 1, &count);
  int64_t *ties = spb_scratch(L, count, sizeof *ties);
  spb_check_ok(L, sp_find_ties(spb_runtime(L), tensors, count, ties));
  for (int64_t i = 0; i < count; i++) ties[i]++;
  spb_push_integers(L, (int)count, ties);
  return 1;
}

/* (tensor, offset, shape, strides) -> that view of its storage. */
static int as_strided(lua_State *L) {
  const SpTensor *tensor = spb_check_tensor(L, 1);
  SpShape shape, strides = {0};
  spb_check_shape(L, 3, &shape);
  spb_check_integers(L, 4, "strides", &strides);
  SpGeometry view = {.rank = shape.rank, .offset = spb_check_integer(L, 2, "an offset")};
  for (int d = 0; d < view.rank; d++) view.shape[d] = shape.sizes[d], view.strides[d] = strides.sizes[d];
  return spb_return_tensor(L, sp_tensor_view(spb_runtime(L), tensor, &view));
}

static SpList *open_steps(lua_State *L) {
  SpTrace *trace = sp_open_trace(spb_runtime(L));
  if (!trace) spb_fail(L, "no function is being traced");
  return &trace->graph->steps;
}

static int count_steps(lua_State *L) {
  spb_push_scalar(L, sp_integer(open_steps(L)->count));
  return 1;
}

/* (index): makes the last step the one at this index. */
static int move_last_step(lua_State *L) {
  SpList *steps = open_steps(L);
  int64_t index = spb_check_index(L, 1, steps->count, "a step");
  void *last = steps->items[steps->count - 1];
  for (int64_t i = steps->count - 1; i > index; i--) steps->items[i] = steps->items[i - 1];
  steps->items[index] = last;
  return 0;
}

/* Pushes a list. A run-time number is a plain tensor in it, and what is left out is false. */
static void push_operands(lua_State *L, const SpGraphStep *step, int64_t first, int64_t end) {
  int64_t first_number = step->outputs + step->inputs;
  lua_newtable(L);
  for (int64_t i = first; i < end; i++) {
    if (step->tensors[i])
      spb_push_tensor(L, same_view(L, step->tensors[i]));
    else if (i >= first_number)
      spb_push_scalar(L, step->numbers[i - first_number]);
    else
      lua_pushboolean(L, false);
    lua_rawseti(L, -2, (int)(i - first) + 1);
  }
}

static void push_attribute(lua_State *L, const SpGraphStep *step, const SpAttribute *attribute) {
  const void *value = (const char *)step->attributes + attribute->offset;
  int64_t dimensions[SP_MAX_RANK];
  int count = 0;
  switch (attribute->type) {
  case SP_DIMENSION_ATTRIBUTE: lua_pushinteger(L, *(const int *)value + 1); break;
  case SP_INTEGER_ATTRIBUTE: spb_push_scalar(L, sp_integer(*(const int64_t *)value)); break;
  case SP_REAL_ATTRIBUTE: lua_pushnumber(L, *(const double *)value); break;
  case SP_FLAG_ATTRIBUTE: lua_pushboolean(L, *(const bool *)value); break;
  case SP_DIMENSIONS_ATTRIBUTE:
    for (int d = 0; d < sp_inputs_of(step)[0]->rank; d++)
      if (*(const uint64_t *)value >> d & 1) dimensions[count++] = d + 1;
    spb_push_integers(L, count, dimensions);
  }
}

static void set_string(lua_State *L, const char *key, const char *value) {
  lua_pushstring(L, value);
  lua_setfield(L, -2, key);
}

#define NAME_ROW(id, name, ...) [SP_OP_##id] = #name,

static void push_instruction(lua_State *L, const SpGraphStep *step, SpIrInstruction instruction) {
  static const char *const names[] = {[SP_OP_POW] = "pow",
                                      [SP_OP_WHERE] = "where",
                                      [SP_OP_CONVERT] = "to",
                                      [SP_OP_INPUT] = "input",
                                      [SP_OP_NUMBER] = "input",
                                      [SP_OP_OUTPUT] = "output",
                                      SP_OPERATIONS(NAME_ROW) SP_VARIANTS(NAME_ROW) SP_COMBINED(NAME_ROW)};
  lua_newtable(L);
  set_string(L, "name", names[instruction.op]);
  set_string(L, "dtype", sp_dtype_name(instruction.dtype));
  set_string(L, "workType", sp_dtype_name(instruction.work_dtype));
  lua_pushboolean(L, !instruction.wide);
  lua_setfield(L, -2, "rounds");
  for (int i = 0; i < sp_max(sp_operand_count(instruction.op), 1); i++) {
    lua_pushinteger(L,
                    instruction.operands[i] + 1 + (instruction.op == SP_OP_NUMBER ? (int)step->inputs : 0));
    lua_rawseti(L, -2, i + 1);
  }
}

/* (index) -> a statepack.grad.Step. An input that the step updates is an output too. */
static int read_step(lua_State *L) {
  const SpList *steps = open_steps(L);
  const SpGraphStep *step = steps->items[spb_check_index(L, 1, steps->count, "a step")];
  lua_newtable(L);
  push_operands(L, step, 0, sp_written_count(step));
  lua_setfield(L, -2, "outputs");
  push_operands(L, step, step->outputs, sp_operand_total(step));
  lua_setfield(L, -2, "inputs");
  if (step->op) set_string(L, "name", step->op->name);
  lua_newtable(L);
  for (const SpAttribute *a = step->op ? step->op->described : NULL; a && a->name; a++) {
    push_attribute(L, step, a);
    lua_setfield(L, -2, a->name);
  }
  for (int i = 0; !step->op && i < sp_ir_length(step); i++) {
    push_instruction(L, step, ((const SpIrInstruction *)step->attributes)[i]);
    lua_rawseti(L, -2, i + 1);
  }
  lua_setfield(L, -2, step->op ? "attributes" : "instructions");
  return 1;
}

void spb_open_tape(lua_State *L) {
  static const SpbFunction functions[] = {{"untraced", untraced},
                                          {"placeOf", place_of},
                                          {"findTies", find_ties},
                                          {"demand", demand},
                                          {"asStrided", as_strided},
                                          {"countSteps", count_steps},
                                          {"moveLastStep", move_last_step},
                                          {"readStep", read_step},
                                          {NULL, NULL}};
  spb_add_functions(L, SPB_PRIVATE, functions);
  spb_add_methods(L, SPB_TENSOR, (const SpbFunction[]){{"detach", detach}, {NULL, NULL}});
  spb_push_unguarded(L, "isTracing", is_tracing);
  lua_setfield(L, SPB_PRIVATE, "isTracing");
  spb_push_unguarded(L, "isRunTimeNumber", is_run_time_number);
  lua_setfield(L, SPB_PRIVATE, "isRunTimeNumber");
}
