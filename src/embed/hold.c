/* A script's tensors, read and kept by the host, and the life of the runtime that they keep going. */
#include "embed/host.h"
#include "tensor/write.h"

#include <stdlib.h>

typedef struct SpbHold {
  StatepackHold shown;
  SpbHost *host;
  SpState *state;
  struct SpbHold *next_ended;
  StatepackEntry entries[];
} SpbHold;

/* The host may write through a view, so it passes the write barrier. */
static StatepackView view_of(lua_State *L, const SpTensor *tensor) {
  bool readonly = sp_is_readonly(tensor);
  if (!readonly) spb_check_ok(L, sp_will_write(spb_runtime(L), tensor));
  return (StatepackView){.data = spb_values(L, tensor),
                         .dtype = sp_dtype_name(tensor->dtype),
                         .rank = tensor->rank,
                         .shape = tensor->shape,
                         .strides = tensor->strides,
                         .readonly = readonly};
}

static int describe(lua_State *L, void *view) {
  if (!view) spb_fail(L, "the view is NULL");
  *(StatepackView *)view = view_of(L, spb_peek_tensor(L, 1));
  return 0;
}

bool statepack_view(lua_State *L, int index, StatepackView *view) {
  return spb_host_call_on(L, index, __func__, describe, view);
}

SpState *spb_check_singleton(lua_State *L, int index) {
  SpTensor *tensor = spb_check_tensor(L, index);
  SpState *state = spb_pin_state(L, sp_state_new(spb_runtime(L)));
  spb_check_ok(L, sp_state_add(spb_runtime(L), state, SP_NO_NAME, tensor));
  return state;
}

const StatepackHold *spb_hold(lua_State *L, SpState *state, size_t room_bytes, void **room) {
  StatepackEntry *entries = spb_scratch(L, state->count, sizeof *entries);
  for (int64_t i = 0; i < state->count; i++) {
    const SpDevice *device = state->tensors[i]->storage->device;
    SpString name = sp_entry_name(state, i);
    entries[i] = (StatepackEntry){.view = view_of(L, state->tensors[i]),
                                  .name = name.bytes,
                                  .name_length = name.length,
                                  .device = device ? device->name : "cpu"};
  }

  size_t entry_bytes = (size_t)state->count * sizeof *entries;
  SpbHold *hold = sp_alloc(spb_runtime(L), 1, sizeof *hold + entry_bytes + room_bytes);
  spb_check_ok(L, hold);
  *hold = (SpbHold){
      .shown = {state->count, hold->entries}, .host = spb_module(L)->host, .state = sp_state_retain(state)};
  memcpy(hold->entries, entries, entry_bytes);
  if (room) *room = hold->entries + state->count;
  atomic_fetch_add(&hold->host->owners, 1);
  return &hold->shown;
}

static int retain(lua_State *L, void *result) {
  SpbType type = spb_type_of(L, 1);
  if (type != SPB_TENSOR && !spb_is_container(type)) spb_expected(L, 1, "a tensor, State or TensorPack");
  SpState *state = type == SPB_TENSOR ? spb_check_singleton(L, 1) : spb_check_container(L, 1);
  *(const StatepackHold **)result = spb_hold(L, state, 0, NULL);
  return 0;
}

const StatepackHold *statepack_retain(lua_State *L, int index) {
  const StatepackHold *hold = NULL;
  spb_host_call_on(L, index, __func__, retain, &hold);
  return hold;
}

const StatepackEntry *statepack_find(const StatepackHold *hold, const char *name) {
  if (!hold || !name) return NULL;
  int64_t index = sp_state_find(((const SpbHold *)hold)->state, sp_string(name));
  return index < 0 ? NULL : &hold->entries[index];
}

void spb_free_ended_holds(SpbHost *host) {
  if (!atomic_load_explicit(&host->ended, memory_order_relaxed)) return;
  for (SpbHold *hold = atomic_exchange(&host->ended, NULL), *next = NULL; hold; hold = next) {
    next = hold->next_ended;
    sp_state_release(host->rt, hold->state);
    sp_free(host->rt, hold);
  }
}

SpbHost *spb_new_host(void) {
  SpbHost *host = malloc(sizeof *host);
  SpRuntime *rt = host ? sp_runtime_new() : NULL;
  if (!rt) {
    free(host);
    return NULL;
  }
  *host = (SpbHost){.rt = rt, .owners = 1, .taken = true};
  return host;
}

/* Gives up one ownership, from any thread. */
static void leave_host(SpbHost *host) {
  /* A hold that ends while another thread is in here waits for the next to come, or for the last. */
  if (!atomic_exchange(&host->taken, true)) {
    spb_free_ended_holds(host);
    sp_drop_cache(host->rt); /* the state has closed, so nothing will be allocated again */
    atomic_store(&host->taken, false);
  }
  if (atomic_fetch_sub(&host->owners, 1) > 1) return;
  spb_free_ended_holds(host);
  spb_end_loans(host);
  sp_runtime_free(host->rt);
  free(host);
}

void spb_close_host(SpbHost *host) {
  host->ffi_owners = NULL;
  atomic_store(&host->taken, false);
  leave_host(host);
}

void statepack_release(const StatepackHold *shown) {
  if (!shown) return;
  SpbHold *hold = (SpbHold *)shown;
  SpbHost *host = hold->host;
  SpbHold *first = atomic_load(&host->ended);
  do hold->next_ended = first;
  while (!atomic_compare_exchange_weak(&host->ended, &first, hold));
  leave_host(host);
}
