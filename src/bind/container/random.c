/* The Rng userdata, and the calls that fill tensors and containers from it. */
#include "ops/random/random.h"
#include "bind/container/drive.h"
#include "bind/core/recording.h"
#include "bind/core/submodules.h"
#include "tensor/iterator.h"
#include "tensor/overlap.h"
#include "tensor/write.h"

#include <inttypes.h>

static SpTensor *check_generator(lua_State *L, int index) {
  SpTensor *generator = spb_unbox(L, index, SPB_RNG);
  spb_check_ok(L, sp_check_usable(spb_runtime(L), generator));
  return spb_pin_tensor(L, sp_tensor_retain(generator));
}

static SpTensor *check_drawing(lua_State *L, int index) {
  SpTensor *generator = check_generator(L, index);
  spb_check_not_in_kernel(L, "a random draw");
  return generator;
}

static int new_rng(lua_State *L) {
  spb_check_max_arguments(L, 1);
  int64_t seed = spb_check_bits(L, 1, "a seed");
  SpbBox *box = spb_new_box(L, SPB_RNG, spb_release_tensor);
  box->object = sp_new_generator(spb_runtime(L), seed);
  spb_check_ok(L, box->object != NULL);
  return 1;
}

static int rng_random(lua_State *L) {
  SpRng *rng = spb_values(L, check_drawing(L, 1));
  spb_check_max_arguments(L, 3);
  if (lua_isnoneornil(L, 2) && lua_isnoneornil(L, 3)) {
    lua_pushnumber(L, sp_random_fraction(spb_runtime(L), rng));
    return 1;
  }
  bool both = !lua_isnoneornil(L, 3);
  int64_t min = both ? spb_check_integer(L, 2, "a lower bound") : 1;
  int64_t max = spb_check_integer(L, both ? 3 : 2, "an upper bound");
  if (min > max) spb_fail(L, "there is no integer from %" PRId64 " to %" PRId64, min, max);
  SpRng next = *rng;
  spb_push_scalar(L, sp_integer(sp_random_integer(spb_runtime(L), &next, min, max)));
  *rng = next;
  return 1;
}

/* Containers. The driver lists the entries to be drawn, and then one draw fills them all. */

typedef struct {
  const SpDistribution *distribution;
  SpDtype dtype; /* SP_ANY_DTYPE for each entry's own */
  int64_t count;
  SpTensor **targets;
  int64_t *entries; /* the index of each target */
} Targets;

static bool add_target(SpDriver *driver, int64_t index) {
  Targets *list = driver->context;
  SpRuntime *rt = driver->batch->rt;
  SpDtype dtype = list->dtype == SP_ANY_DTYPE ? driver->operands[0]->tensors[index]->dtype : list->dtype;
  if (!sp_check_draws(rt, list->distribution, dtype)) return false;
  SpTensor *target = sp_entry_result(driver, 0, index, dtype);
  if (!target || (driver->in_place && !sp_will_write(rt, target))) return false;
  list->entries[list->count] = index;
  list->targets[list->count++] = target;
  return true;
}

/* Returns the container that the targets belong to. */
static SpState *list_targets(lua_State *L, Targets *list, SpState *state, bool in_place) {
  list->targets = spb_scratch(L, state->count, sizeof(SpTensor *));
  list->entries = spb_scratch(L, state->count, sizeof *list->entries);
  SpDriver driver = {.step = add_target, .context = list, .step_every_entry = true, .keeps_ties = true};
  driver.in_place = in_place;
  if (list->distribution->kind != SP_BERNOULLI)
    driver.counters = in_place ? SP_COUNTERS_KEPT : SP_COUNTERS_ZEROED;
  return spb_drive_over(L, driver, state, NULL);
}

/* Drawing into what exists */

static void fill_container(lua_State *L, SpTensor *generator, const SpDistribution *distribution) {
  SpRuntime *rt = spb_runtime(L);
  Targets list = {.distribution = distribution, .dtype = SP_ANY_DTYPE};
  const SpState *state = list_targets(L, &list, spb_check_container(L, 1), true);
  int64_t culprit = -1;
  spb_check_ok(L, sp_find_overlap(rt, list.targets, list.count, &culprit));
  if (culprit >= 0) {
    sp_overlap_error(rt, list.count > 1);
    spb_raise_at(L, state, list.entries[culprit]);
  }
  spb_check_ok(L, sp_draw_into(rt, generator, distribution, list.targets, list.count));
}

static int fill(lua_State *L, SpDistributionKind kind, const char *first, const char *second) {
  SpRuntime *rt = spb_runtime(L);
  SpTensor *generator = check_drawing(L, 2);
  spb_check_max_arguments(L, 4);
  SpDistribution distribution = {kind, lua_isnoneornil(L, 3) ? 0 : spb_check_number(L, 3, first),
                                 lua_isnoneornil(L, 4) ? 1 : spb_check_number(L, 4, second)};
  spb_check_ok(L, sp_check_distribution(rt, &distribution));
  if (spb_is_container(spb_type_of(L, 1))) {
    fill_container(L, generator, &distribution);
  } else {
    SpTensor *tensor = spb_check_tensor(L, 1);
    spb_check_ok(L, sp_check_draws(rt, &distribution, tensor->dtype) && sp_will_overwrite(rt, tensor) &&
                        sp_draw_into(rt, generator, &distribution, &tensor, 1));
  }
  lua_settop(L, 1);
  return 1;
}

static int fill_uniform(lua_State *L) { return fill(L, SP_UNIFORM, "a lower bound", "an upper bound"); }
static int fill_normal(lua_State *L) { return fill(L, SP_NORMAL, "a mean", "a standard deviation"); }

/* Drawing into new memory. The result's userdata is pushed first, so that nothing can fail after the draw. */

static int draw_container(lua_State *L, SpTensor *generator, const SpDistribution *distribution,
                          SpDtype dtype) {
  Targets list = {.distribution = distribution, .dtype = dtype};
  spb_push_state(L, spb_type_of(L, 2), list_targets(L, &list, spb_check_container(L, 2), false));
  spb_check_ok(L, sp_draw_into(spb_runtime(L), generator, distribution, list.targets, list.count));
  return 1;
}

/* `dtype` is SP_ANY_DTYPE to follow argument 2. */
static int draw_like(lua_State *L, SpDistribution distribution, SpDtype dtype) {
  SpRuntime *rt = spb_runtime(L);
  SpTensor *generator = check_drawing(L, 1);
  spb_check_max_arguments(L, 3);
  spb_check_ok(L, sp_check_distribution(rt, &distribution));
  SpbType type = spb_type_of(L, 2);
  if (spb_is_container(type)) return draw_container(L, generator, &distribution, dtype);

  SpShape shape = {0};
  if (type == SPB_TENSOR && !spb_is_operand_number(L, 2)) {
    const SpTensor *like = spb_check_tensor(L, 2);
    shape.rank = like->rank;
    for (int d = 0; d < like->rank; d++) shape.sizes[d] = like->shape[d];
    if (dtype == SP_ANY_DTYPE && sp_is_float(like->dtype)) dtype = like->dtype;
  } else {
    if (!lua_istable(L, 2) && lua_type(L, 2) != LUA_TNUMBER)
      spb_expected(L, 2, "a shape, a tensor or a container");
    spb_check_shape(L, 2, &shape);
  }
  if (dtype == SP_ANY_DTYPE) dtype = SP_F32;
  spb_check_ok(L, sp_check_draws(rt, &distribution, dtype));
  SpbHandle *handle = spb_push_handle(L, spb_module(L));
  handle->tensor = sp_draw(rt, generator, &distribution, dtype, &shape);
  spb_check_ok(L, handle->tensor != NULL);
  return 1;
}

static int rng_categorical(lua_State *L) {
  SpTensor *generator = check_drawing(L, 1), *logits = spb_check_tensor(L, 2);
  spb_check_max_arguments(L, 2);
  SpbHandle *handle = spb_push_handle(L, spb_module(L));
  handle->tensor = sp_draw_categorical(spb_runtime(L), generator, logits);
  spb_check_ok(L, handle->tensor != NULL);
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
  void *values = NULL;
  SpTensor *tensor = spb_pin_tensor(L, sp_literal_new(spb_runtime(L), SP_I64, 1, &count, &values));
  for (int64_t i = 0; i < count; i++) ((int64_t *)values)[i] = words[i];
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
  const SpRng *rng = spb_values(L, check_generator(L, 1));
  spb_check_max_arguments(L, 1);
  return spb_push_state(L, SPB_STATE, state_of(L, rng));
}

static int rng_load(lua_State *L) {
  SpRng *rng = spb_values(L, check_generator(L, 1)), loaded = *rng;
  spb_check_max_arguments(L, 2);
  const SpState *reference = state_of(L, rng), *saved = spb_check_matching(L, 2, reference);
  if (!read_words(spb_runtime(L), saved->tensors[0], loaded.key)) spb_raise_at(L, reference, 0);
  if (!read_words(spb_runtime(L), saved->tensors[1], loaded.counter)) spb_raise_at(L, reference, 1);
  *rng = loaded;
  lua_settop(L, 1);
  return 1;
}

void spb_open_random(lua_State *L) {
  static const SpbFunction functions[] = {{"rng", new_rng}, {NULL, NULL}};
  static const SpbFunction methods[] = {{"uniform", rng_uniform},     {"normal", rng_normal},
                                        {"bernoulli", rng_bernoulli}, {"categorical", rng_categorical},
                                        {"random", rng_random},       {"state", rng_state},
                                        {"load", rng_load},           {NULL, NULL}};
  static const SpbFunction fills[] = {{"uniform_", fill_uniform}, {"normal_", fill_normal}, {NULL, NULL}};
  spb_define_box(L, SPB_RNG, "Rng");
  spb_add_methods(L, SPB_RNG, methods);
  spb_add_functions(L, SPB_PUBLIC, functions);
  spb_add_methods(L, SPB_TENSOR, fills);
  spb_add_container_methods(L, fills);
}
