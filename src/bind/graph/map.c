/* map and zipWith. The callback runs for each entry, on tensors that record what is done to them; what it
 * returns is computed afterwards, all in one batch. */
#include "base/thresholds.h"
#include "bind/core/handle.h"
#include "bind/core/submodules.h"
#include "bind/graph/kernel.h"

#define MAX_CONTAINERS 1000

typedef struct {
  int64_t count;   /* of the entries that have a result so far */
  SpNode *nodes[]; /* NULL where the callback returned an ordinary tensor to map */
} Results;

static void release_results(SpRuntime *rt, void *object) {
  Results *results = object;
  for (int64_t i = 0; i < results->count; i++) sp_node_release(rt, results->nodes[i]);
  sp_free(rt, results);
}

typedef struct {
  int count; /* of containers; the callback is on the stack after them */
  const SpState **inputs;
  SpState *mapped; /* NULL in place */
  Results *results;
  SpbModule *module;
  int64_t first_pending, tiny_run, min_live;
} Mapping;

static void compute_pending(lua_State *L, SpNode *const *nodes, int64_t count) {
  SpRuntime *rt = spb_runtime(L);
  spb_check_ok(L, sp_evaluate(rt, nodes, count) || (spb_made_room(L) && sp_evaluate(rt, nodes, count)));
}

/* Takes the callback's result off the stack. */
static bool take_result(lua_State *L, const Mapping *mapping, int64_t index) {
  SpbModule *module = mapping->module;
  SpRuntime *rt = module->rt;
  SpbHandle *handle = spb_test_handle(L, module, -1);
  if (!handle)
    return sp_fail(rt, "expected the callback to return a Tensor, got %s", spb_describe(L, -1).text);
  spb_refresh_handle(L, -1, handle);
  const SpTensor *entry = mapping->inputs[0]->tensors[index],
                 *shape = handle->tensor ? handle->tensor : handle->node->source.tensor;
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
  const SpState *first = mapping->inputs[0];
  SpNode **nodes = mapping->results->nodes;
  if (!take_result(L, mapping, index)) spb_raise_at(L, first, index);
  mapping->tiny_run = first->tensors[index]->count <= SP_TINY_ENTRY ? mapping->tiny_run + 1 : 0;
  if (mapping->tiny_run == SP_TINY_RUN && mapping->mapped) {
    compute_pending(L, nodes + index + 1 - SP_TINY_RUN, SP_TINY_RUN);
    for (; mapping->tiny_run > 0; mapping->tiny_run--)
      adopt_result(rt, mapping, index + 1 - mapping->tiny_run);
  }
  if (first->tensors[index]->count > SP_TINY_ENTRY)
    spb_collect_if_due(L); /* for what it computed and dropped */
  mapping->min_live = sp_min(mapping->min_live, rt->heap.live);
  if (rt->heap.live - mapping->min_live >= SP_MAX_HELD_BYTES) {
    compute_pending(L, nodes + mapping->first_pending, index + 1 - mapping->first_pending);
    mapping->first_pending = index + 1;
    mapping->min_live = rt->heap.live;
  }
}

static void run_callbacks(lua_State *L, Mapping *mapping) {
  uint64_t recording = spb_begin_recording(L, false)->serial;
  SpbVisit *visit = spb_begin_visit(L, mapping->inputs[0]);
  mapping->min_live = mapping->module->rt->heap.live;
  luaL_checkstack(L, mapping->count + LUA_MINSTACK, NULL);
  for (int64_t index = 0; index < mapping->inputs[0]->count; index++) {
    lua_pushvalue(L, mapping->count + 1);
    for (int i = 0; i < mapping->count; i++) {
      SpbHandle *handle = spb_push_handle(L, mapping->module);
      *handle = (SpbHandle){sp_tensor_retain(mapping->inputs[i]->tensors[index]), NULL, recording};
    }
    visit->index = index;
    spb_push_key(L, mapping->inputs[0], index);
    spb_callback(L, mapping->count + 1, 1);
    finish_entry(L, mapping, index);
  }
}

/* In this and the next, `mark` is from before the recording began. */
static void finish_new(lua_State *L, Mapping *mapping, int64_t mark) {
  SpRuntime *rt = mapping->module->rt;
  const Results *results = mapping->results;
  if (results->count > 0) compute_pending(L, results->nodes, results->count);
  for (int64_t i = 0; i < results->count; i++) adopt_result(rt, mapping, i);
  spb_unpin(mapping->module, mark);
}

static void finish_in_place(lua_State *L, const Mapping *mapping, SpBatch *batch, int64_t mark) {
  SpRuntime *rt = spb_runtime(L);
  const SpState *first = mapping->inputs[0];
  SpNode **nodes = mapping->results->nodes;
  int64_t called = mapping->results->count;
  for (int64_t i = 0; i < called; i++) {
    SpNode *source = nodes[i]->value ? sp_node_input(rt, nodes[i]->value) : sp_node_retain(nodes[i]);
    bool added = source && sp_batch_add_node(batch, first->tensors[i], source, i);
    sp_node_release(rt, source);
    if (!added) spb_raise_at(L, first, i);
  }
  /* The graph goes first, or the write barrier would copy every entry for it. */
  for (int64_t i = 0; i < called; i++) {
    if (sp_is_pending(nodes[i])) continue;
    sp_node_release(rt, nodes[i]);
    nodes[i] = NULL;
  }
  spb_unpin(spb_module(L), mark);
  spb_run_batch(L, batch, first);
  /* A returned value that the script has kept now lives in its entry. */
  for (int64_t i = 0; i < called; i++) {
    SpTensor *written = batch->tensors[batch->jobs[i].first_tensor];
    if (nodes[i] && nodes[i]->expired && !nodes[i]->value && written && written->dtype == nodes[i]->dtype)
      nodes[i]->value = sp_tensor_retain(written);
  }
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
  const SpState *first = mapping.inputs[0] = spb_check_container(L, 1);
  for (int i = 1; i < count; i++) mapping.inputs[i] = spb_check_matching(L, i + 1, first);
  if (!lua_isfunction(L, count + 1)) spb_expected(L, count + 1, "a function or a Kernel");
  spb_check_max_arguments(L, count + 1);

  if (!in_place) spb_collect_if_due(L);
  mapping.results = spb_pin(
      L, sp_alloc_zeroed(rt, 1, sizeof(Results) + (size_t)first->count * sizeof(SpNode *)), release_results);
  SpBatch *batch = in_place ? spb_new_batch(L, true, first->count) : NULL;
  if (!in_place) mapping.mapped = spb_pin_state(L, sp_state_like(rt, first));
  int64_t mark = mapping.module->pin_count;
  if (first->count > 0) run_callbacks(L, &mapping);
  if (in_place)
    finish_in_place(L, &mapping, batch, mark);
  else
    finish_new(L, &mapping, mark);
  lua_settop(L, 1);
  return in_place ? 1 : spb_push_state(L, spb_type_of(L, 1), mapping.mapped);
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
