/* A container's values as one vector, and back. */
#include "bind/container/container.h"
#include "bind/core/recording.h"
#include "bind/core/submodules.h"
#include "ops/elementwise/eager.h"
#include "ops/join/join.h"
#include "tensor/view.h"

#include <inttypes.h>

/* No type holds both weights and counters exactly, so where there are floats the vector has only those. */
static bool has_floats(const SpState *state) {
  for (int64_t i = 0; i < state->count; i++)
    if (sp_is_float(state->tensors[i]->dtype)) return true;
  return false;
}

static bool belongs(const SpTensor *tensor, bool floats_only) {
  return !floats_only || sp_is_float(tensor->dtype);
}

static int to_vector(lua_State *L) {
  spb_check_max_arguments(L, 1);
  const SpState *state = spb_check_container(L, 1);
  bool floats_only = has_floats(state);
  SpTensor **pieces = spb_scratch(L, state->count, sizeof(SpTensor *));
  int64_t count = 0;
  for (int64_t i = 0; i < state->count; i++)
    if (belongs(state->tensors[i], floats_only)) pieces[count++] = state->tensors[i];
  return spb_return_tensor(L, sp_join_flat(spb_runtime(L), pieces, count));
}

static SpTensor *check_vector(lua_State *L, const SpState *state) {
  spb_check_max_arguments(L, 2);
  SpTensor *vector = spb_check_tensor(L, 2);
  bool floats_only = has_floats(state), left_out = false;
  int64_t length = 0;
  for (int64_t i = 0; i < state->count; i++) {
    if (belongs(state->tensors[i], floats_only))
      length = sp_min(length + state->tensors[i]->count, SP_MAX_ELEMENTS + 1);
    else
      left_out = true;
  }
  if (!sp_has_shape(vector, 1, &length))
    spb_fail(L, "expected [%" PRId64 "]%s, got %s", length, left_out ? " for the floating entries" : "",
             sp_shape_of(vector).text);
  return vector;
}

static bool same_number(SpScalar a, SpScalar b) { return sp_as_real(a) == sp_as_real(b); }

/* Converting to an integer type would wrap or truncate what it cannot hold. This refuses instead. */
static SpTensor *convert_exactly(SpRuntime *rt, const SpTensor *slice, SpDtype dtype) {
  if (!sp_check_converts(rt, slice->dtype) || !sp_check_converts(rt, dtype)) return NULL;
  SpTensor *result = sp_tensor_new(rt, dtype, slice->rank, slice->shape);
  SpCursor cursor;
  sp_cursor_start(&cursor, slice);
  for (int64_t i = 0; result && i < slice->count; i++) {
    SpScalar value = sp_load_element(slice->dtype, sp_cursor_next(&cursor));
    char *element = sp_data(result) + i * sp_dtype_size(dtype);
    if (sp_store_element(rt, dtype, element, value) &&
        (same_number(sp_load_element(dtype, element), value) ||
         sp_fail(rt, "%s cannot hold %s", sp_dtype_name(dtype), sp_number_text(sp_as_real(value), 14).text)))
      continue;
    sp_tensor_release(rt, result);
    return NULL;
  }
  return result;
}

/* The elements from `first` on, in the model's shape. */
static SpTensor *slice_for(SpRuntime *rt, const SpTensor *vector, int64_t first, const SpTensor *model) {
  SpTensor *run = sp_narrow(rt, vector, 0, first, model->count);
  SpTensor *slice = run ? sp_view(rt, run, model->rank, model->shape) : NULL;
  sp_tensor_release(rt, run);
  if (!slice || slice->dtype == model->dtype || sp_is_float(model->dtype)) return slice;
  SpTensor *exact = convert_exactly(rt, slice, model->dtype);
  sp_tensor_release(rt, slice);
  return exact;
}

/* `to` is `state` itself, or has its layout in new memory. */
static void spread(lua_State *L, const SpState *to, const SpState *state, const SpTensor *vector) {
  SpBatch *batch = spb_new_batch(L, to == state, state->count);
  bool floats_only = has_floats(state);
  for (int64_t i = 0, first = 0; i < state->count; i++) {
    SpTensor *model = state->tensors[i];
    bool added = true;
    if (belongs(model, floats_only)) {
      SpTensor *slice = slice_for(batch->rt, vector, first, model);
      added = slice && sp_batch_add_copy(batch, to->tensors[i], slice, i);
      sp_tensor_release(batch->rt, slice);
      first += model->count;
    } else if (to != state) {
      added = sp_batch_add_copy(batch, to->tensors[i], model, i);
    }
    if (!added) spb_raise_at(L, state, i);
  }
  spb_run_batch(L, batch, state);
}

static int from_vector(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  const SpState *state = spb_check_container(L, 1);
  const SpTensor *vector = check_vector(L, state);
  SpState *result = spb_pin_state(L, sp_state_like(rt, state));
  for (int64_t i = 0; i < state->count; i++) {
    const SpTensor *model = state->tensors[i];
    result->tensors[i] = sp_tensor_new(rt, model->dtype, model->rank, model->shape);
    if (!result->tensors[i]) spb_raise_at(L, state, i);
  }
  spread(L, result, state, vector);
  return spb_push_state(L, spb_type_of(L, 1), result);
}

static int from_vector_in_place(lua_State *L) {
  const SpState *state = spb_check_container(L, 1);
  spread(L, state, state, check_vector(L, state));
  lua_settop(L, 1);
  return 1;
}

void spb_open_vector(lua_State *L) {
  static const SpbFunction methods[] = {{"toVector", to_vector},
                                        {"fromVector", from_vector},
                                        {"fromVector_", from_vector_in_place},
                                        {NULL, NULL}};
  spb_add_container_methods(L, methods);
}
