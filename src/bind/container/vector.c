/* A container's values as one vector, and back. */
#include "bind/container/drive.h"
#include "bind/core/submodules.h"
#include "ops/elementwise/eager.h"
#include "ops/elementwise/exact.h"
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
  spb_collect_if_due(L);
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

/* The elements from `first` on, in the entry's shape. */
static SpTensor *slice_for(SpRuntime *rt, const SpTensor *vector, int64_t first, const SpTensor *entry) {
  SpTensor *run = sp_narrow(rt, vector, 0, first, entry->count);
  SpTensor *slice = run ? sp_view(rt, run, entry->rank, entry->shape) : NULL;
  sp_tensor_release(rt, run);
  if (!slice || slice->dtype == entry->dtype || sp_is_float(entry->dtype)) return slice;
  SpTensor *exact = sp_convert_exactly(rt, slice, entry->dtype);
  sp_tensor_release(rt, slice);
  return exact;
}

typedef struct {
  const SpTensor *vector;
  int64_t next; /* the first element that no entry has taken */
} Source;

static bool take_slice(SpDriver *driver, int64_t index) {
  SpRuntime *rt = driver->batch->rt;
  Source *source = driver->context;
  const SpTensor *entry = driver->operands[0]->tensors[index];
  SpTensor *result = sp_entry_result(driver, 0, index, entry->dtype);
  SpTensor *slice = result ? slice_for(rt, source->vector, source->next, entry) : NULL;
  bool added = slice && sp_batch_add_copy(driver->batch, result, slice, index);
  sp_tensor_release(rt, slice);
  source->next += entry->count;
  return added;
}

static int spread(lua_State *L, bool in_place) {
  SpState *state = spb_check_container(L, 1);
  Source source = {check_vector(L, state), 0};
  SpDriver driver = {.step = take_slice,
                     .context = &source,
                     .step_every_entry = true,
                     .in_place = in_place,
                     .counters = has_floats(state) ? SP_COUNTERS_KEPT : SP_COUNTERS_COMPUTED};
  return spb_drive_receiver(L, driver, state, NULL);
}

static int from_vector(lua_State *L) { return spread(L, false); }
static int from_vector_in_place(lua_State *L) { return spread(L, true); }

void spb_open_vector(lua_State *L) {
  static const SpbFunction methods[] = {{"toVector", to_vector},
                                        {"fromVector", from_vector},
                                        {"fromVector_", from_vector_in_place},
                                        {NULL, NULL}};
  spb_add_container_methods(L, methods);
}
