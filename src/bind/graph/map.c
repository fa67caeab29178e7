/* map and zipWith. The callback runs for each entry, on tensors that record what is done to them; what it
 * returns is computed afterwards, all in one batch. A call that would provably repeat an earlier one is left
 * out. */
#include "bind/core/sheet.h"
#include "bind/core/submodules.h"
#include "bind/core/watch.h"
#include "bind/graph/kernel.h"
#include "state/recipes.h"

/* When callbacks have allocated this much, the pending results that may hold it alive are computed. */
#define MAX_HELD ((int64_t)64 << 20)

/* Tiny results gain nothing from threads, so a run of them is computed while its graphs are in the cache. */
#define TINY_ELEMENTS 1024
#define TINY_RUN 16

/* These keep a watch cheap beside the calls that it may spare. */
#define MAX_WATCHES 16
#define WATCHED_VALUES_PER_ENTRY 8
#define MAX_WATCHED_VALUES 1024

#define MAX_CONTAINERS 1000

typedef struct {
  SpRecipes recipes;
  int64_t count;   /* of the entries that have a result so far; the rest are left to the recipes */
  SpNode *nodes[]; /* NULL where the callback returned an ordinary tensor to map */
} Results;

static void release_results(SpRuntime *rt, void *object) {
  Results *results = object;
  for (int64_t i = 0; i < results->count; i++) sp_node_release(rt, results->nodes[i]);
  sp_recipes_clear(rt, &results->recipes);
  sp_free(rt, results);
}

typedef struct {
  int count; /* of containers; the callback is on the stack after them */
  const SpState **inputs;
  SpState *mapped; /* NULL in place */
  Results *results;
  SpbModule *module;
  SpbVisit *visit;
  uint64_t recording;
  int sheet; /* its place on the stack */
  int64_t first_pending, tiny_run, least_live;
} Mapping;

static void compute_pending(lua_State *L, SpNode *const *nodes, int64_t count) {
  SpRuntime *rt = spb_runtime(L);
  spb_check_ok(L, sp_evaluate(rt, nodes, count) || (spb_made_room(L) && sp_evaluate(rt, nodes, count)));
}

/* Takes the callback's result off the stack. */
static bool take_result(lua_State *L, const Mapping *mapping, int64_t index) {
  const SpbModule *module = mapping->module;
  SpRuntime *rt = module->rt;
  const SpbSlip *slip = spb_as_slip(L, -1, lua_touserdata(L, -1), module);
  SpbHandle *handle = slip ? slip->handle : spb_test(L, -1, SPB_TENSOR);
  if (!handle)
    return sp_fail(rt, "expected the callback to return a Tensor, got %s", spb_describe(L, -1).text);
  spb_refresh_handle(L, handle);
  const SpTensor *entry = mapping->inputs[0]->tensors[index],
                 *shape = handle->tensor ? handle->tensor : handle->node->tensor;
  if (!shape) return spb_captured_tensor(rt);
  if (!sp_same_shape(shape, entry))
    return sp_fail(rt, "expected %s, got %s from the callback (flatMap may change shapes)",
                   sp_shape_of(entry).text, sp_shape_of(shape).text);
  if (mapping->mapped && handle->tensor)
    mapping->mapped->tensors[index] = sp_tensor_retain(handle->tensor);
  else if (!(mapping->results->nodes[index] = spb_node_of(rt, handle)))
    return false;
  mapping->results->count = index + 1;
  lua_pop(L, 1);
  return true;
}

/* Moves a computed result into the new container. */
static void adopt_result(SpRuntime *rt, const Mapping *mapping, int64_t index) {
  SpNode **node = &mapping->results->nodes[index];
  if (*node) mapping->mapped->tensors[index] = sp_tensor_retain((*node)->value);
  sp_node_release(rt, *node);
  *node = NULL;
}

/* Takes the callback's result, and computes those that should not wait for the end. */
static void finish_entry(lua_State *L, Mapping *mapping, int64_t index) {
  SpRuntime *rt = mapping->module->rt;
  const SpState *model = mapping->inputs[0];
  SpNode **nodes = mapping->results->nodes;
  if (!take_result(L, mapping, index)) spb_raise_at(L, model, index);
  mapping->tiny_run = model->tensors[index]->count <= TINY_ELEMENTS ? mapping->tiny_run + 1 : 0;
  if (mapping->tiny_run == TINY_RUN && mapping->mapped) {
    compute_pending(L, nodes + index + 1 - TINY_RUN, TINY_RUN);
    for (; mapping->tiny_run > 0; mapping->tiny_run--)
      adopt_result(rt, mapping, index + 1 - mapping->tiny_run);
  }
  mapping->least_live = sp_min(mapping->least_live, rt->heap.live);
  if (rt->heap.live - mapping->least_live >= MAX_HELD) {
    compute_pending(L, nodes + mapping->first_pending, index + 1 - mapping->first_pending);
    mapping->first_pending = index + 1;
    mapping->least_live = rt->heap.live;
  }
}

/* Pushes the callback and its tensors. */
static void start_entry(lua_State *L, const Mapping *mapping, int64_t index, int64_t calls_to_come) {
  lua_pushvalue(L, mapping->count + 1);
  for (int i = 0; i < mapping->count; i++)
    spb_push_argument(L, mapping->module, mapping->sheet, mapping->inputs[i]->tensors[index],
                      mapping->recording, calls_to_come * mapping->count);
  mapping->visit->index = index;
}

/* Calls back for each entry before `end` that has no result. */
static void call_up_to(lua_State *L, Mapping *mapping, int64_t end) {
  for (int64_t index = mapping->results->count; index < end; index++) {
    start_entry(L, mapping, index, end - index - 1);
    spb_push_key(L, mapping->inputs[0], index);
    spb_callback(L, mapping->count + 1, 1);
    finish_entry(L, mapping, index);
  }
}

/* Pops the callback's result if it makes a recipe. */
static bool learn_result(lua_State *L, const Mapping *mapping, int64_t index) {
  SpRuntime *rt = mapping->module->rt;
  SpbHandle *handle = spb_test(L, -1, SPB_TENSOR);
  if (!handle) return false;
  spb_refresh_handle(L, handle);
  SpNode *node = spb_node_of(rt, handle);
  bool learnt = node && sp_recipes_learn(rt, &mapping->results->recipes, index, node);
  sp_node_release(rt, node);
  if (learnt) lua_pop(L, 1);
  return learnt;
}

/* Gives results to the entries before `end` that were left to the recipes. In place nothing may be written
 * yet, so there they are recorded by the calls that were left out. */
static void catch_up(lua_State *L, Mapping *mapping, int64_t end) {
  SpRuntime *rt = mapping->module->rt;
  Results *results = mapping->results;
  if (!mapping->mapped) call_up_to(L, mapping, end);
  if (results->count == end) return;
  spb_check_ok(L, sp_recipes_run(rt, &results->recipes, results->count, end, mapping->mapped) ||
                      (spb_made_room(L) &&
                       sp_recipes_run(rt, &results->recipes, results->count, end, mapping->mapped)));
  results->count = end;
}

/* Watches the callback on each new combination of types. Is true if recipes then cover all that has no
 * result. */
static bool learn_recipes(lua_State *L, Mapping *mapping) {
  int64_t count = mapping->inputs[0]->count;
  int watches = 0, most_values = (int)sp_min(WATCHED_VALUES_PER_ENTRY * count, MAX_WATCHED_VALUES);
  SpbWatch watch;
  if (count == 1 || !spb_begin_watch(L, &watch, mapping->count + 1, mapping->count, most_values))
    return false;
  for (int64_t index = 0; index < count; index++) {
    if (sp_recipes_cover(&mapping->results->recipes, index)) continue;
    /* The next call may do anything, such as write to the entries before it. */
    catch_up(L, mapping, index);
    if (++watches > MAX_WATCHES) return false;
    start_entry(L, mapping, index, 0);
    bool proved = spb_watch_callback(L, &watch);
    if (!proved || !learn_result(L, mapping, index)) finish_entry(L, mapping, index);
    if (!proved) return false;
  }
  return true;
}

static void run_callbacks(lua_State *L, Mapping *mapping) {
  mapping->recording = spb_begin_recording(L, false)->serial;
  mapping->visit = spb_begin_visit(L, mapping->inputs[0]);
  mapping->least_live = mapping->module->rt->heap.live;
  luaL_checkstack(L, mapping->count + LUA_MINSTACK, NULL);
  lua_pushnil(L);
  mapping->sheet = lua_gettop(L);
  if (!learn_recipes(L, mapping)) call_up_to(L, mapping, mapping->inputs[0]->count);
}

static int finish_new(lua_State *L, Mapping *mapping) {
  SpRuntime *rt = mapping->module->rt;
  const Results *results = mapping->results;
  if (results->count > 0) compute_pending(L, results->nodes, results->count);
  for (int64_t i = 0; i < results->count; i++) adopt_result(rt, mapping, i);
  catch_up(L, mapping, mapping->mapped->count);
  return spb_push_state(L, spb_type_of(L, 1), mapping->mapped);
}

/* `mark` is from before the recording began. */
static int finish_in_place(lua_State *L, const Mapping *mapping, SpBatch *batch, int64_t mark) {
  SpRuntime *rt = spb_runtime(L);
  const SpState *model = mapping->inputs[0];
  SpNode **nodes = mapping->results->nodes;
  int64_t called = mapping->results->count;
  for (int64_t i = 0; i < called; i++) {
    SpNode *source = nodes[i]->value ? sp_node_input(rt, nodes[i]->value) : sp_node_retain(nodes[i]);
    bool added = source && sp_batch_add_node(batch, model->tensors[i], source, i);
    sp_node_release(rt, source);
    if (!added) spb_raise_at(L, model, i);
  }
  spb_check_ok(L, sp_batch_add_recipes(batch, &mapping->results->recipes, called));
  /* The graph goes first, or the write barrier would copy every entry for it. */
  for (int64_t i = 0; i < called; i++) {
    if (sp_is_pending(nodes[i])) continue;
    sp_node_release(rt, nodes[i]);
    nodes[i] = NULL;
  }
  spb_unpin(spb_module(L), mark);
  spb_run_batch(L, batch, model);
  /* A returned value that the script has kept now lives in its entry. */
  for (int64_t i = 0; i < called; i++) {
    SpTensor *written = batch->tensors[batch->jobs[i].first_tensor];
    if (nodes[i] && nodes[i]->expired && !nodes[i]->value && written && written->dtype == nodes[i]->dtype)
      nodes[i]->value = sp_tensor_retain(written);
  }
  lua_settop(L, 1);
  return 1;
}

/* Turns (containers..., kernel, extras...) into a call of the kernel. */
static int map_kernel(lua_State *L, int count, bool in_place) {
  for (int i = 1; i <= count; i++) spb_check_container(L, i);
  lua_pushvalue(L, count + 1);
  lua_remove(L, count + 1);
  lua_insert(L, 1);
  if (!in_place) return spb_call_kernel(L);
  lua_pushvalue(L, 2);
  lua_insert(L, 2);
  return spb_call_kernel_into(L);
}

/* The stack has `count` containers, then the callback. */
static int map_over(lua_State *L, int count, bool in_place) {
  SpRuntime *rt = spb_runtime(L);
  if (spb_test(L, count + 1, SPB_KERNEL)) return map_kernel(L, count, in_place);
  Mapping mapping = {
      .module = spb_module(L), .count = count, .inputs = spb_scratch(L, count, sizeof(SpState *))};
  const SpState *model = mapping.inputs[0] = spb_check_container(L, 1);
  for (int i = 1; i < count; i++) mapping.inputs[i] = spb_check_matching(L, i + 1, model);
  if (!lua_isfunction(L, count + 1)) spb_expected(L, count + 1, "a function or a Kernel");
  spb_check_max_arguments(L, count + 1);

  mapping.results = spb_pin(
      L, sp_alloc_zeroed(rt, 1, sizeof(Results) + (size_t)model->count * sizeof(SpNode *)), release_results);
  mapping.results->recipes = (SpRecipes){count, mapping.inputs, in_place, NULL};
  SpBatch *batch = in_place ? spb_new_batch(L, true, model->count) : NULL;
  if (!in_place) mapping.mapped = spb_pin_state(L, sp_state_like(rt, model));
  int64_t mark = spb_module(L)->pin_count;
  if (model->count > 0) run_callbacks(L, &mapping);
  return in_place ? finish_in_place(L, &mapping, batch, mark) : finish_new(L, &mapping);
}

static int map(lua_State *L) { return map_over(L, 1, false); }
static int map_in_place(lua_State *L) { return map_over(L, 1, true); }
static int zip_with(lua_State *L) { return map_over(L, 2, false); }
static int zip_with_in_place(lua_State *L) { return map_over(L, 2, true); }

static int zip_list_with(lua_State *L) {
  int64_t count = spb_check_list(L, 1, "a list of containers");
  if (count < 1 || count > MAX_CONTAINERS)
    spb_fail(L, "expected a list of 1 to %d containers", MAX_CONTAINERS);
  luaL_checkstack(L, (int)count + LUA_MINSTACK, NULL);
  for (int i = (int)count; i >= 1; i--) {
    lua_rawgeti(L, 1, i);
    lua_insert(L, 2);
  }
  lua_remove(L, 1);
  return map_over(L, (int)count, false);
}

void spb_open_map(lua_State *L) {
  static const SpbFunction methods[] = {
      {"map", map}, {"map_", map_in_place}, {"zipWith", zip_with}, {"zipWith_", zip_with_in_place},
      {NULL, NULL},
  };
  static const SpbFunction functions[] = {{"zipWith", zip_list_with}, {NULL, NULL}};
  spb_add_container_methods(L, methods);
  spb_add_functions(L, SPB_PUBLIC, functions);
}
