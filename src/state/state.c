#include "state/state.h"
#include "tensor/equal.h"

#include <inttypes.h>

SpState *sp_state_new(SpRuntime *rt) {
  SpState *state = sp_alloc(rt, 1, sizeof *state);
  if (state) *state = (SpState){.references = 1};
  return state;
}

void sp_state_release(SpRuntime *rt, SpState *state) {
  if (!state || --state->references > 0) return;
  for (int64_t i = 0; i < state->count; i++) sp_tensor_release(rt, state->tensors[i]);
  sp_names_release(rt, state->names);
  sp_free(rt, state->tensors);
  sp_free(rt, state);
}

bool sp_state_add(SpRuntime *rt, SpState *state, SpString name, SpTensor *tensor) {
  if (state->count > 0 && !name.bytes != !state->names)
    return sp_fail(rt,
                   "entries must be all named or all unnamed, but entry %" PRId64
                   " has %s name and those before it %s",
                   state->count + 1, name.bytes ? "a" : "no", name.bytes ? "do not" : "do");
  SpTensor **tensors = sp_grow(rt, state->tensors, state->count + 1, sizeof(SpTensor *));
  if (!tensors) return false;
  state->tensors = tensors;
  if (name.bytes) {
    if (!state->names) state->names = sp_names_new(rt);
    if (!state->names || !sp_names_add(rt, state->names, name)) return false;
  }
  tensors[state->count++] = sp_tensor_retain(tensor);
  return true;
}

bool sp_state_extend(SpRuntime *rt, SpState *state, const SpState *source, int64_t first, int64_t count) {
  for (int64_t i = first; i < first + count; i++)
    if (!sp_state_add(rt, state, sp_entry_name(source, i), source->tensors[i])) return false;
  return true;
}

/* With room for one more entry. */
static SpState *blank_state(SpRuntime *rt, int64_t count, SpNames *names) {
  SpState *state = sp_state_new(rt);
  if (!state) return NULL;
  state->tensors = sp_alloc_zeroed(rt, count + 1, sizeof(SpTensor *));
  if (!state->tensors) {
    sp_state_release(rt, state);
    return NULL;
  }
  state->count = count;
  state->names = count ? sp_names_retain(names) : NULL;
  return state;
}

SpState *sp_state_like(SpRuntime *rt, const SpState *reference) {
  return blank_state(rt, reference->count, reference->names);
}

SpState *sp_state_renamed(SpRuntime *rt, const SpState *state, SpNames *names) {
  SpState *renamed = blank_state(rt, state->count, names);
  for (int64_t i = 0; renamed && i < state->count; i++)
    renamed->tensors[i] = sp_tensor_retain(state->tensors[i]);
  return renamed;
}

SpState *sp_state_copy(SpRuntime *rt, const SpState *state) {
  SpNames *names = state->names ? sp_names_copy(rt, state->names) : NULL;
  SpState *copy = names || !state->names ? sp_state_renamed(rt, state, names) : NULL;
  sp_names_release(rt, names);
  return copy;
}

SpState *sp_meta_state(SpRuntime *rt, const SpState *state) {
  SpState *meta = sp_state_like(rt, state);
  for (int64_t i = 0; meta && i < state->count; i++) {
    const SpTensor *tensor = state->tensors[i];
    meta->tensors[i] = sp_meta_tensor(rt, tensor->dtype, tensor->rank, tensor->shape);
    if (meta->tensors[i]) continue;
    sp_state_release(rt, meta);
    return NULL;
  }
  return meta;
}

bool sp_states_equal(SpRuntime *rt, const SpState *a, const SpState *b) {
  if (a->count != b->count || !sp_names_equal(a->names, b->names)) return false;
  for (int64_t i = 0; i < a->count; i++)
    if (!sp_tensors_equal(rt, a->tensors[i], b->tensors[i])) return false;
  return true;
}

bool sp_entry_context(SpRuntime *rt, const SpState *state, int64_t index) {
  if (!state->names) return sp_context(rt, "entry %" PRId64, index + 1);
  return sp_context(rt, "entry %" PRId64 " %s", index + 1, sp_quote(sp_entry_name(state, index)).text);
}
