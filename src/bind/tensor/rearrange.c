/* sp.rearrange, sp.reduce, sp.rep, sp.parseShape and the Rearrange userdata. */
#include "bind/core/handle.h"
#include "bind/core/submodules.h"
#include "ops/join/join.h"
#include "pattern/apply.h"
#include "pattern/describe.h"
#include "tensor/copy/copy.h"
#include "tensor/view.h"

/* Of each kind. A script that makes up patterns without end only empties the cache now and then. */
#define CACHED_PATTERNS 256

/* A Rearrange userdata, or an entry of the cache. The pattern comes right after it. */
typedef struct {
  SpLengths lengths; /* a Rearrange's own; in the cache, those of the latest plan */
  bool planned;
  SpPlan latest; /* since one call mostly has the shape of the one before */
} Rearrange;

static SpPattern *pattern_of(Rearrange *rearrange) { return (SpPattern *)(rearrange + 1); }

static _Noreturn void raise_with_shape(lua_State *L, int rank, const int64_t *shape) {
  spb_fail(L, "%s\n  input shape %s", spb_runtime(L)->error.message, sp_shape_text(rank, shape).text);
}

/* Raises a fault of the pattern, with the shape of its input if there is one yet. */
static void check_pattern_ok(lua_State *L, bool succeeded, const SpTensor *input) {
  if (!succeeded && input) raise_with_shape(L, input->rank, input->shape);
  spb_check_ok(L, succeeded);
}

/* Those before pack's, which are short and have no plan to keep. */
#define CACHED_KINDS SP_PATTERN_PACK
_Static_assert(SP_COUNT_OF(((SpbModule *)NULL)->patterns) == CACHED_KINDS, "a cache for each kind");

/* Adds the pattern on top of the stack to its cache, under the text at that index. */
static void remember(lua_State *L, SpPatternKind kind, int text) {
  SpbModule *module = spb_module(L);
  if (module->patterns[kind].count >= CACHED_PATTERNS) {
    lua_newtable(L);
    lua_rawseti(L, LUA_REGISTRYINDEX, module->patterns[kind].table);
    module->patterns[kind].count = 0;
  }
  lua_rawgeti(L, LUA_REGISTRYINDEX, module->patterns[kind].table);
  lua_pushvalue(L, text);
  lua_pushvalue(L, -3);
  lua_rawset(L, -3);
  lua_pop(L, 1);
  module->patterns[kind].count++;
}

/* The pattern whose text is argument `index`. It is left on the stack, and so outlasts the cache. */
static Rearrange *check_pattern(lua_State *L, int index, SpPatternKind kind, const SpTensor *input) {
  lua_rawgeti(L, LUA_REGISTRYINDEX, spb_module(L)->patterns[kind].table);
  lua_pushvalue(L, index);
  lua_rawget(L, -2);
  Rearrange *entry = lua_touserdata(L, -1);
  if (entry) return entry;
  SpString text = spb_check_string(L, index, "a pattern");
  entry = memset(spb_new_userdata(L, sizeof *entry + sp_pattern_size(text)), 0, sizeof *entry);
  check_pattern_ok(L, sp_parse_pattern(spb_runtime(L), kind, text, pattern_of(entry)), input);
  remember(L, kind, index);
  return entry;
}

static void read_lengths(lua_State *L, int index, const SpPattern *pattern, const SpTensor *input,
                         SpLengths *lengths) {
  sp_start_lengths(pattern, lengths);
  if (!lua_isnoneornil(L, index)) {
    if (!lua_istable(L, index)) spb_expected(L, index, "a table of axis lengths");
    for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
      SpString name = spb_check_string(L, -2, "an axis name as each key of the lengths");
      int64_t length = 0;
      if (!spb_to_integer(L, -1, &length))
        spb_expected(L, lua_gettop(L),
                     lua_pushfstring(L, "an integer length for axis %s", sp_quote(name).text));
      check_pattern_ok(L, sp_give_length(spb_runtime(L), pattern, lengths, name, length), input);
    }
  }
}

/* A tensor, or a list of them to stack. */
static SpTensor *check_input(lua_State *L, int index) {
  SpTensor *tensor = spb_test_tensor(L, index);
  if (tensor) return tensor;
  if (!lua_istable(L, index) && !spb_test(L, index, SPB_PACK)) spb_expected(L, index, "a Tensor");
  int64_t count = 0;
  SpTensor **pieces = spb_check_tensors(L, index, &count);
  if (count == 0) spb_fail(L, "expected a tensor or a list of tensors, got an empty list");
  return spb_pin_tensor(L, sp_stack(spb_runtime(L), pieces, count, 0));
}

/* The plan is good until the next Lua allocation, since a finalizer may use the same pattern. */
static SpPlan *make_plan(lua_State *L, Rearrange *self, int rank, const int64_t *shape) {
  const SpGrouping *input = &self->latest.input;
  bool same = self->planned && input->rank == rank;
  for (int d = 0; same && d < rank; d++) same = input->shape[d] == shape[d];
  if (!same) {
    SpRuntime *rt = spb_runtime(L);
    self->planned = sp_check_lengths(rt, pattern_of(self), &self->lengths) &&
                    sp_plan(rt, pattern_of(self), &self->lengths, rank, shape, &self->latest);
    if (!self->planned) raise_with_shape(L, rank, shape);
  }
  return &self->latest;
}

/* Reads the input, the pattern, and the lengths at argument `last`. Returns the input. */
static SpTensor *plan_call(lua_State *L, SpPatternKind kind, int last, SpPlan **plan) {
  spb_check_max_arguments(L, last);
  lua_settop(L, last);
  SpTensor *input = check_input(L, 1);
  Rearrange *entry = check_pattern(L, 2, kind, input);
  SpLengths lengths;
  read_lengths(L, last, pattern_of(entry), input, &lengths);
  for (int axis = 0; axis < pattern_of(entry)->axis_count; axis++) {
    entry->planned &= entry->lengths.of[axis] == lengths.of[axis];
    entry->lengths.of[axis] = lengths.of[axis];
  }
  *plan = make_plan(L, entry, input->rank, input->shape);
  return input;
}

/* Pushes a Rearrange whose lengths are still to be filled in. */
static Rearrange *push_rearrange(lua_State *L, SpString text) {
  Rearrange *rearrange = spb_new(L, SPB_REARRANGE, sizeof *rearrange + sp_pattern_size(text));
  spb_check_ok(L, sp_parse_pattern(spb_runtime(L), SP_PATTERN_REARRANGE, text, pattern_of(rearrange)));
  return rearrange;
}

static int new_rearrange(lua_State *L) {
  spb_check_max_arguments(L, 2);
  lua_settop(L, 2);
  Rearrange *rearrange = push_rearrange(L, spb_check_string(L, 1, "a pattern"));
  read_lengths(L, 2, pattern_of(rearrange), NULL, &rearrange->lengths);
  spb_check_ok(L, sp_check_lengths(spb_runtime(L), pattern_of(rearrange), &rearrange->lengths));
  return 1;
}

static int rearrange(lua_State *L) {
  if (lua_type(L, 1) == LUA_TSTRING) return new_rearrange(L);
  SpPlan *plan = NULL;
  SpTensor *input = plan_call(L, SP_PATTERN_REARRANGE, 3, &plan);
  return spb_return_tensor(L, sp_rearrange(spb_runtime(L), plan, input));
}

static int repeat(lua_State *L) {
  SpPlan *plan = NULL;
  SpTensor *input = plan_call(L, SP_PATTERN_REPEAT, 3, &plan);
  return spb_return_tensor(L, sp_repeat(spb_runtime(L), plan, input));
}

static SpReduction check_reduction(lua_State *L, int index) {
  static const struct {
    const char *name;
    SpReduction op;
  } reductions[] = {{"sum", SP_SUM},   {"mean", SP_MEAN}, {"min", SP_MIN}, {"max", SP_MAX},
                    {"prod", SP_PROD}, {"any", SP_ANY},   {"all", SP_ALL}};
  const char *what = "\"sum\", \"mean\", \"min\", \"max\", \"prod\", \"any\", \"all\" or a function";
  SpString name = spb_check_string(L, index, what);
  for (size_t i = 0; i < SP_COUNT_OF(reductions); i++)
    if (sp_same_string(name, sp_string(reductions[i].name))) return reductions[i].op;
  spb_fail(L, "expected %s, got %s", what, sp_quote(name).text);
}

/* As in einops, the function gets the axes with those to drop last, and a list of their dimensions. */
static SpTensor *reduce_by_function(lua_State *L, int function, SpPlan plan, const SpTensor *input) {
  SpRuntime *rt = spb_runtime(L);
  int kept = plan.output.axis_count, dropped = plan.input.axis_count - kept;
  if (dropped == 0) return sp_repeat(rt, &plan, input);
  SpTensor *axes = spb_pin_tensor(L, sp_axes_to_reduce(rt, &plan, input));
  int64_t dimensions[SP_MAX_AXES];
  for (int i = 0; i < dropped; i++) dimensions[i] = kept + i + 1;

  lua_pushvalue(L, function);
  spb_push_tensor(L, axes);
  spb_push_integers(L, dropped, dimensions);
  spb_callback(L, 2, 1);
  SpTensor *result = spb_test_tensor(L, lua_gettop(L));
  if (!result) spb_expected(L, -1, "the function to return a tensor");
  spb_check_ok(L, sp_check_shape(rt, result, kept, axes->shape) || sp_context(rt, "the function's result"));
  return sp_view(rt, spb_pin_tensor(L, sp_clone(rt, result)), plan.output.rank, plan.output.shape);
}

static int reduce(lua_State *L) {
  SpPlan *plan = NULL;
  bool by_function = lua_isfunction(L, 3);
  SpReduction op = by_function ? SP_SUM : check_reduction(L, 3);
  SpTensor *input = plan_call(L, SP_PATTERN_REDUCE, 4, &plan);
  return spb_return_tensor(L, by_function ? reduce_by_function(L, 3, *plan, input)
                                          : sp_reduce_axes(spb_runtime(L), plan, op, input));
}

static int parse_shape(lua_State *L) {
  spb_check_max_arguments(L, 2);
  lua_settop(L, 2);
  SpTensor *input = spb_check_tensor(L, 1);
  const SpPattern *pattern = pattern_of(check_pattern(L, 2, SP_PATTERN_SHAPE, input));
  SpLengths lengths;
  SpPlan plan;
  sp_start_lengths(pattern, &lengths);
  check_pattern_ok(L, sp_plan(spb_runtime(L), pattern, &lengths, input->rank, input->shape, &plan), input);
  lua_createtable(L, 0, pattern->axis_count);
  for (int axis = 0; axis < pattern->axis_count; axis++) {
    SpString name = sp_axis_name(pattern, axis);
    if (name.length == 0) continue;
    lua_pushlstring(L, name.bytes, name.length);
    spb_push_scalar(L, sp_integer(plan.lengths[axis]));
    lua_rawset(L, -3);
  }
  return 1;
}

/* Plans the receiver for the input at argument `last`, and returns that. */
static SpTensor *plan_for_input(lua_State *L, int last, SpPlan **plan) {
  Rearrange *self = spb_check(L, 1, SPB_REARRANGE);
  spb_check_max_arguments(L, last);
  SpTensor *input = check_input(L, last);
  *plan = make_plan(L, self, input->rank, input->shape);
  return input;
}

/* Plans the receiver for the shape at argument 2, and returns its pattern. */
static const SpPattern *plan_for_shape(lua_State *L, SpPlan *plan) {
  Rearrange *self = spb_check(L, 1, SPB_REARRANGE);
  spb_check_max_arguments(L, 2);
  SpShape shape;
  spb_check_shape(L, 2, &shape);
  *plan = *make_plan(L, self, shape.rank, shape.sizes);
  return pattern_of(self);
}

static int call(lua_State *L) {
  SpPlan *plan = NULL;
  SpTensor *input = plan_for_input(L, 2, &plan);
  return spb_return_tensor(L, sp_rearrange(spb_runtime(L), plan, input));
}

static int into(lua_State *L) {
  SpPlan *plan = NULL;
  SpTensor *input = plan_for_input(L, 3, &plan);
  spb_check_ok(L, sp_rearrange_into(spb_runtime(L), plan, spb_check_tensor(L, 2), input));
  lua_settop(L, 2);
  return 1;
}

static int output_shape(lua_State *L) {
  SpPlan plan;
  plan_for_shape(L, &plan);
  spb_push_integers(L, plan.output.rank, plan.output.shape);
  return 1;
}

static int inverse(lua_State *L) {
  SpPlan plan;
  const SpPattern *pattern = plan_for_shape(L, &plan);
  SpText *text = spb_new_text(L);
  sp_write_inverse(text, pattern, &plan);
  spb_push_text(L, text);
  Rearrange *undo = push_rearrange(L, spb_check_string(L, -1, "a pattern"));
  sp_inverse_lengths(pattern_of(undo), &plan, &undo->lengths);
  return 1;
}

static int explain(lua_State *L) {
  SpPlan plan;
  const SpPattern *pattern = plan_for_shape(L, &plan);
  SpText *text = spb_new_text(L);
  sp_explain(text, pattern, &plan);
  spb_push_text(L, text);
  return 1;
}

static int to_string(lua_State *L) {
  Rearrange *self = spb_check(L, 1, SPB_REARRANGE);
  SpText *text = spb_new_text(L);
  sp_describe_rearrange(text, pattern_of(self), &self->lengths);
  spb_push_text(L, text);
  return 1;
}

void spb_open_rearrange(lua_State *L) {
  static const SpbFunction functions[] = {{"rearrange", rearrange},
                                          {"reduce", reduce},
                                          {"rep", repeat},
                                          {"parseShape", parse_shape},
                                          {NULL, NULL}};
  static const SpbFunction methods[] = {
      {"into", into},       {"outputShape", output_shape}, {"inverse", inverse},
      {"explain", explain}, {"__tostring", to_string},     {NULL, NULL}};
  for (int kind = 0; kind < CACHED_KINDS; kind++) {
    lua_newtable(L);
    spb_module(L)->patterns[kind].table = luaL_ref(L, LUA_REGISTRYINDEX);
  }
  spb_add_functions(L, SPB_PUBLIC, functions);
  spb_add_methods(L, SPB_TENSOR, functions);
  spb_define_type(L, SPB_REARRANGE, "Rearrange");
  spb_add_methods(L, SPB_REARRANGE, methods);
  spb_push_function(L, "rearrange", call);
  spb_set_method(L, SPB_REARRANGE, "__call");
}
