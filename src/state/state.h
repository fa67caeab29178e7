/* A counted sequence of tensors, perhaps with names, that is immutable once it is built.
 * It stands behind State and TensorPack, and behind Layout, whose tensors are meta tensors.
 * A function that returns one gives the caller one reference, or NULL on failure. */
#ifndef SP_STATE_STATE_H
#define SP_STATE_STATE_H

#include "state/names.h"
#include "tensor/tensor.h"

typedef struct SpState {
  int64_t references;
  int64_t count;
  SpTensor **tensors;
  SpNames *names; /* NULL when the entries have none, or there are no entries */
} SpState;

/* Empty, to be built with sp_state_add. */
SpState *sp_state_new(SpRuntime *rt);

/* Appends a reference to `tensor`. `name.bytes` is NULL for an entry without a name.
 * Fails on a duplicate name, and on a mix of entries with and without names. */
bool sp_state_add(SpRuntime *rt, SpState *state, SpString name, SpTensor *tensor);

/* With the length and names of `reference`, and NULL tensors for the caller to replace by references. */
SpState *sp_state_like(SpRuntime *rt, const SpState *reference);

/* With the same tensors, and these names, which may be NULL. */
SpState *sp_state_renamed(SpRuntime *rt, const SpState *state, SpNames *names);

/* With the same entries, to be built further. Its names are not indexed again. */
SpState *sp_state_copy(SpRuntime *rt, const SpState *state);

/* The same names, types and shapes, without the values. */
SpState *sp_meta_state(SpRuntime *rt, const SpState *state);

/* Appends entries [first, first + count) of `source`. */
bool sp_state_extend(SpRuntime *rt, SpState *state, const SpState *source, int64_t first, int64_t count);

static inline SpState *sp_state_retain(SpState *state) {
  state->references++;
  return state;
}

/* Takes NULL too. */
void sp_state_release(SpRuntime *rt, SpState *state);

#define SP_NO_NAME ((SpString){NULL, 0})

static inline SpString sp_entry_name(const SpState *state, int64_t index) {
  return state->names ? sp_name_at(state->names, index) : SP_NO_NAME;
}

/* The index of the entry with this name, or -1. */
static inline int64_t sp_state_find(const SpState *state, SpString name) {
  return state->names ? sp_names_find(state->names, name) : -1;
}

/* Puts `entry 3 "fc.weight": ` before the runtime's message. Always returns false. */
bool sp_entry_context(SpRuntime *rt, const SpState *state, int64_t index);

/* The same names in the same order, and equal tensors. */
bool sp_states_equal(SpRuntime *rt, const SpState *a, const SpState *b);

/* A line for each entry: its key, type, shape and a few values. */
void sp_print_entries(SpText *text, const SpState *state, int indent);

/* The entries of `other` in the order of `reference`: by name if both have names, else by position.
 * Fails unless they correspond one to one, with equal shapes. The result's names are unspecified. */
SpState *sp_state_match(SpRuntime *rt, const SpState *reference, SpState *other);

#endif
