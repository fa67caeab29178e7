/* map and zipWith. The callback runs once for each entry, on tensors that record what is done to them;
 * what it returns is computed afterwards, all in one batch. */
#include "bind/areas.h"
#include "bind/kernel.h"
#include "bind/sheet.h"

/* When callbacks have allocated this much, the pending results that may hold it alive are computed. */
#define MOST_HELD ((int64_t)64 << 20)

/* Tiny results gain nothing from threads, so a run of them is computed while its graphs are in the cache. */
#define TINY_ELEMENTS 1024
#define TINY_RUN 16

#define MOST_CONTAINERS 1000

typedef struct {
  int64_t count;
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
} Mapping;

static void compute_pending(lua_State *L, SpNode *const *nodes, int64_t count) {
  SpRuntime *rt = spb_runtime(L);
  spb_must(L, sp_evaluate(rt, nodes, count) || (spb_made_room(L) && sp_evaluate(rt, nodes, count)));
}

/* Takes the callback's result off the stack. */
static bool take_result(lua_State *L, const SpbModule *module, const Mapping *mapping, int64_t index) {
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

static void run_callbacks(lua_State *L, const Mapping *mapping) {
  const SpbModule *module = spb_module(L);
  const SpHeap *heap = &module->rt->heap;
  const SpState *model = mapping->inputs[0];
  uint64_t serial = spb_begin_recording(L, false)->serial;
  SpbVisit *visit = model->count > 0 ? spb_begin_visit(L, model) : NULL;
  int64_t first_pending = 0, tiny_run = 0, least_live = heap->live;
  luaL_checkstack(L, mapping->count + LUA_MINSTACK, NULL);
  lua_pushnil(L);
  int sheet = lua_gettop(L);
  for (int64_t index = 0; index < model->count; index++) {
    int64_t remaining = (model->count - index - 1) * mapping->count;
    lua_pushvalue(L, mapping->count + 1);
    for (int i = 0; i < mapping->count; i++)
      spb_push_argument(L, module, sheet, mapping->inputs[i]->tensors[index], serial, remaining);
    spb_push_key(L, model, index);
    visit->index = index;
    spb_callback(L, mapping->count + 1, 1);
    if (!take_result(L, module, mapping, index)) spb_raise_at(L, model, index);
    tiny_run = model->tensors[index]->count <= TINY_ELEMENTS ? tiny_run + 1 : 0;
    if (tiny_run == TINY_RUN && mapping->mapped) {
      compute_pending(L, mapping->results->nodes + index + 1 - TINY_RUN, TINY_RUN);
      for (; tiny_run > 0; tiny_run--) adopt_result(module->rt, mapping, index + 1 - tiny_run);
    }
    least_live = sp_min(least_live, heap->live);
    if (heap->live - least_live >= MOST_HELD) {
      compute_pending(L, mapping->results->nodes + first_pending, index + 1 - first_pending);
      first_pending = index + 1;
      least_live = heap->live;
    }
  }
}

static int finish_new(lua_State *L, const Mapping *mapping) {
  SpRuntime *rt = spb_runtime(L);
  compute_pending(L, mapping->results->nodes, mapping->mapped->count);
  for (int64_t i = 0; i < mapping->mapped->count; i++) adopt_result(rt, mapping, i);
  return spb_push_state(L, spb_type_of(L, 1), mapping->mapped);
}

/* `mark` is from before the recording began. */
static int finish_in_place(lua_State *L, const Mapping *mapping, SpBatch *batch, int64_t mark) {
  SpRuntime *rt = spb_runtime(L);
  const SpState *model = mapping->inputs[0];
  SpNode **nodes = mapping->results->nodes;
  for (int64_t i = 0; i < model->count; i++) {
    SpNode *source = nodes[i]->value ? sp_node_input(rt, nodes[i]->value) : sp_node_retain(nodes[i]);
    bool added = source && sp_batch_add_node(batch, model->tensors[i], source, i);
    sp_node_release(rt, source);
    if (!added) spb_raise_at(L, model, i);
  }
  /* The graph goes first, or the write barrier would copy every entry for it. */
  for (int64_t i = 0; i < model->count; i++) {
    if (sp_is_pending(nodes[i])) continue;
    sp_node_release(rt, nodes[i]);
    nodes[i] = NULL;
  }
  spb_unpin(spb_module(L), mark);
  spb_run_batch(L, batch, model);
  /* A returned value that the script has kept now lives in its entry. */
  for (int64_t i = 0; i < model->count; i++) {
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
  Mapping mapping = {.count = count, .inputs = spb_scratch(L, count, sizeof(SpState *))};
  const SpState *model = mapping.inputs[0] = spb_check_container(L, 1);
  for (int i = 1; i < count; i++) mapping.inputs[i] = spb_check_matching(L, i + 1, model);
  if (!lua_isfunction(L, count + 1)) spb_expected(L, count + 1, "a function or a Kernel");
  spb_check_at_most(L, count + 1);

  mapping.results = spb_pin(
      L, sp_alloc_zeroed(rt, 1, sizeof(Results) + (size_t)model->count * sizeof(SpNode *)), release_results);
  mapping.results->count = model->count;
  SpBatch *batch = in_place ? spb_new_batch(L, true) : NULL;
  if (!in_place) mapping.mapped = spb_pin_state(L, sp_state_like(rt, model));
  int64_t mark = spb_module(L)->pin_count;
  run_callbacks(L, &mapping);
  return in_place ? finish_in_place(L, &mapping, batch, mark) : finish_new(L, &mapping);
}

static int map(lua_State *L) { return map_over(L, 1, false); }
static int map_in_place(lua_State *L) { return map_over(L, 1, true); }
static int zip_with(lua_State *L) { return map_over(L, 2, false); }
static int zip_with_in_place(lua_State *L) { return map_over(L, 2, true); }

static int zip_list_with(lua_State *L) {
  int64_t count = spb_check_list(L, 1, "a list of containers");
  if (count < 1 || count > MOST_CONTAINERS)
    spb_fail(L, "expected a list of 1 to %d containers", MOST_CONTAINERS);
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
