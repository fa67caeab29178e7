/* The Rng userdata, and the calls that fill tensors and containers from it. */
#include "ops/random/random.h"
#include "bind/container/container.h"
#include "bind/core/recording.h"
#include "bind/core/submodules.h"
#include "tensor/overlap.h"
#include "tensor/write.h"

#include <inttypes.h>

static SpRng *check_drawing(lua_State *L, int index) {
  SpRng *rng = spb_check(L, index, SPB_RNG);
  spb_check_not_tracing(L, "a random draw");
  return rng;
}

static int new_rng(lua_State *L) {
  spb_check_max_arguments(L, 1);
  SpRng seeded = sp_rng_seeded(spb_check_integer(L, 1, "a seed"));
  *(SpRng *)spb_new(L, SPB_RNG, sizeof seeded) = seeded;
  return 1;
}

static int rng_random(lua_State *L) {
  SpRng *rng = check_drawing(L, 1);
  spb_check_max_arguments(L, 3);
  if (lua_isnoneornil(L, 2) && lua_isnoneornil(L, 3)) {
    lua_pushnumber(L, sp_random_fraction(spb_runtime(L), rng));
    return 1;
  }
  bool both = !lua_isnoneornil(L, 3);
  int64_t least = both ? spb_check_integer(L, 2, "a lower bound") : 1;
  int64_t most = spb_check_integer(L, both ? 3 : 2, "an upper bound");
  if (least > most) spb_fail(L, "there is no integer from %" PRId64 " to %" PRId64, least, most);
  SpRng next = *rng;
  spb_push_scalar(L, sp_integer(sp_random_integer(spb_runtime(L), &next, least, most)));
  *rng = next;
  return 1;
}

/* Drawing into what exists */

/* For each entry, the first one that is the same view. */
static int64_t *find_ties(lua_State *L, const SpState *state) {
  int64_t *first = spb_scratch(L, state->count, sizeof *first);
  spb_check_ok(L, sp_find_ties(spb_runtime(L), state->tensors, state->count, first));
  return first;
}

static void fill_container(lua_State *L, SpRng *rng, const SpDistribution *distribution) {
  SpRuntime *rt = spb_runtime(L);
  const SpState *state = spb_check_container(L, 1);
  const int64_t *first = find_ties(L, state);
  SpTensor **targets = spb_scratch(L, state->count, sizeof(SpTensor *));
  int64_t *entries = spb_scratch(L, state->count, sizeof *entries), count = 0, culprit = -1;
  for (int64_t i = 0; i < state->count; i++) {
    SpTensor *tensor = state->tensors[i];
    if (!sp_is_float(tensor->dtype)) continue;
    if (!sp_check_draws(rt, distribution, tensor->dtype) || !sp_will_write(rt, tensor))
      spb_raise_at(L, state, i);
    if (first[i] != i) continue;
    entries[count] = i;
    targets[count++] = tensor;
  }
  spb_check_ok(L, sp_find_overlap(rt, targets, count, &culprit));
  if (culprit >= 0) {
    sp_overlap_error(rt, count > 1);
    spb_raise_at(L, state, entries[culprit]);
  }
  spb_check_ok(L, sp_draw(rt, rng, distribution, targets, count));
}

static int fill(lua_State *L, SpLaw law, const char *first, const char *second) {
  SpRuntime *rt = spb_runtime(L);
  SpRng *rng = check_drawing(L, 2);
  spb_check_max_arguments(L, 4);
  SpDistribution distribution = {law, lua_isnoneornil(L, 3) ? 0 : spb_check_number(L, 3, first),
                                 lua_isnoneornil(L, 4) ? 1 : spb_check_number(L, 4, second)};
  spb_check_ok(L, sp_check_distribution(rt, &distribution));
  if (spb_is_container(spb_type_of(L, 1))) {
    fill_container(L, rng, &distribution);
  } else {
    SpTensor *tensor = spb_check_tensor(L, 1);
    spb_check_ok(L, sp_check_draws(rt, &distribution, tensor->dtype) && sp_will_overwrite(rt, tensor) &&
                        sp_draw(rt, rng, &distribution, &tensor, 1));
  }
  lua_settop(L, 1);
  return 1;
}

static int fill_uniform(lua_State *L) { return fill(L, SP_UNIFORM, "a lower bound", "an upper bound"); }
static int fill_normal(lua_State *L) { return fill(L, SP_NORMAL, "a mean", "a standard deviation"); }

/* Drawing into new memory. The result is pushed first, so that nothing can fail after the draw. */

static int draw_container(lua_State *L, SpRng *rng, const SpDistribution *distribution, SpDtype wanted) {
  SpRuntime *rt = spb_runtime(L);
  const SpState *like = spb_check_container(L, 2);
  const int64_t *first = find_ties(L, like);
  SpState *result = spb_pin_state(L, sp_state_like(rt, like));
  SpTensor **targets = spb_scratch(L, like->count, sizeof(SpTensor *));
  int64_t count = 0;
  for (int64_t i = 0; i < like->count; i++) {
    const SpTensor *model = like->tensors[i];
    if (first[i] != i) {
      result->tensors[i] = sp_tensor_retain(result->tensors[first[i]]);
      continue;
    }
    bool drawn = distribution->law == SP_BERNOULLI || sp_is_float(model->dtype);
    SpDtype dtype = drawn && wanted != SP_ANY_DTYPE ? wanted : model->dtype;
    if (drawn && !sp_check_draws(rt, distribution, dtype)) spb_raise_at(L, like, i);
    SpTensor *tensor = result->tensors[i] = sp_tensor_new(rt, dtype, model->rank, model->shape);
    if (!tensor) spb_raise_at(L, like, i);
    if (drawn)
      targets[count++] = tensor;
    else
      memset(sp_data(tensor), 0, (size_t)sp_byte_count(tensor));
  }
  spb_push_state(L, spb_type_of(L, 2), result);
  spb_check_ok(L, sp_draw(rt, rng, distribution, targets, count));
  return 1;
}

/* `dtype` is SP_ANY_DTYPE to follow the model, which is argument 2. */
static int draw_like(lua_State *L, SpDistribution distribution, SpDtype dtype) {
  SpRuntime *rt = spb_runtime(L);
  SpRng *rng = check_drawing(L, 1);
  spb_check_max_arguments(L, 3);
  spb_check_ok(L, sp_check_distribution(rt, &distribution));
  SpbType type = spb_type_of(L, 2);
  if (spb_is_container(type)) return draw_container(L, rng, &distribution, dtype);

  SpShape shape;
  if (type == SPB_TENSOR) {
    const SpTensor *model = spb_check_tensor(L, 2);
    shape.rank = model->rank;
    for (int d = 0; d < model->rank; d++) shape.sizes[d] = model->shape[d];
    if (dtype == SP_ANY_DTYPE && sp_is_float(model->dtype)) dtype = model->dtype;
  } else {
    if (!lua_istable(L, 2) && lua_type(L, 2) != LUA_TNUMBER)
      spb_expected(L, 2, "a shape, a tensor or a container");
    spb_check_shape(L, 2, &shape);
  }
  if (dtype == SP_ANY_DTYPE) dtype = SP_F32;
  spb_check_ok(L, sp_check_draws(rt, &distribution, dtype));
  SpTensor *result = spb_pin_tensor(L, sp_tensor_new(rt, dtype, shape.rank, shape.sizes));
  spb_push_tensor(L, result);
  spb_check_ok(L, sp_draw(rt, rng, &distribution, &result, 1));
  return 1;
}

static int rng_uniform(lua_State *L) {
  return draw_like(L, (SpDistribution){SP_UNIFORM, 0, 1}, spb_opt_dtype(L, 3, SP_ANY_DTYPE));
}

static int rng_normal(lua_State *L) {
  return draw_like(L, (SpDistribution){SP_NORMAL, 0, 1}, spb_opt_dtype(L, 3, SP_ANY_DTYPE));
}

static int rng_bernoulli(lua_State *L) {
  return draw_like(L, (SpDistribution){SP_BERNOULLI, spb_check_number(L, 3, "a probability"), 0}, SP_BOOL);
}

/* Saved state. Each 32-bit word is an i64, which every format stores and every Lua reads. */

static void add_words(lua_State *L, SpState *state, const char *name, const uint32_t *words, int64_t count) {
  SpTensor *tensor = spb_pin_tensor(L, sp_tensor_new(spb_runtime(L), SP_I64, 1, &count));
  for (int64_t i = 0; i < count; i++) ((int64_t *)sp_data(tensor))[i] = words[i];
  spb_check_ok(L, sp_state_add(spb_runtime(L), state, sp_string(name), tensor));
}

static SpState *state_of(lua_State *L, const SpRng *rng) {
  SpState *state = spb_pin_state(L, sp_state_new(spb_runtime(L)));
  add_words(L, state, "key", rng->key, SP_COUNT_OF(rng->key));
  add_words(L, state, "counter", rng->counter, SP_COUNT_OF(rng->counter));
  return state;
}

static bool read_words(SpRuntime *rt, const SpTensor *tensor, uint32_t *words) {
  if (sp_kind(tensor->dtype) != SP_INTEGER)
    return sp_fail(rt, "expected integers, got %s", sp_dtype_name(tensor->dtype));
  SpCursor cursor;
  sp_cursor_start(&cursor, tensor);
  for (int64_t i = 0; i < tensor->count; i++)
    if (!sp_store_element(rt, SP_U32, words + i, sp_load_element(tensor->dtype, sp_cursor_next(&cursor))))
      return false;
  return true;
}

static int rng_state(lua_State *L) {
  const SpRng *rng = spb_check(L, 1, SPB_RNG);
  spb_check_max_arguments(L, 1);
  return spb_push_state(L, SPB_STATE, state_of(L, rng));
}

static int rng_load(lua_State *L) {
  SpRng *rng = spb_check(L, 1, SPB_RNG), loaded = *rng;
  spb_check_max_arguments(L, 2);
  const SpState *model = state_of(L, rng), *saved = spb_check_matching(L, 2, model);
  if (!read_words(spb_runtime(L), saved->tensors[0], loaded.key)) spb_raise_at(L, model, 0);
  if (!read_words(spb_runtime(L), saved->tensors[1], loaded.counter)) spb_raise_at(L, model, 1);
  *rng = loaded;
  lua_settop(L, 1);
  return 1;
}

void spb_open_random(lua_State *L) {
  static const SpbFunction functions[] = {{"rng", new_rng}, {NULL, NULL}};
  static const SpbFunction methods[] = {{"uniform", rng_uniform},
                                        {"normal", rng_normal},
                                        {"bernoulli", rng_bernoulli},
                                        {"random", rng_random},
                                        {"state", rng_state},
                                        {"load", rng_load},
                                        {NULL, NULL}};
  static const SpbFunction fills[] = {{"uniform_", fill_uniform}, {"normal_", fill_normal}, {NULL, NULL}};
  spb_define_type(L, SPB_RNG, "Rng");
  spb_add_methods(L, SPB_RNG, methods);
  spb_add_functions(L, SPB_PUBLIC, functions);
  spb_add_methods(L, SPB_TENSOR, fills);
  spb_add_container_methods(L, fills);
}
