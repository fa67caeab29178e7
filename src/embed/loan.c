/* The host's memory as tensors, and taking it back. */
#include "embed/host.h"

#include <stdlib.h>

/* Lives as long as its storage, which may be longer than the loan is open. */
typedef struct SpbLoan {
  struct SpbLoan *next, **link; /* `link` points at whatever points here, and is NULL unless open */
  SpStorage *storage;
  StatepackRelease release;
  void *user;
  void *last_copy; /* for a call that was under way when the memory was revoked */
} SpbLoan;

static void link_loan(SpbLoan **list, SpbLoan *loan) {
  loan->next = *list;
  loan->link = list;
  if (*list) (*list)->link = &loan->next;
  *list = loan;
}

static void unlink_loan(SpbLoan *loan) {
  *loan->link = loan->next;
  if (loan->next) loan->next->link = loan->link;
  loan->link = NULL;
}

static void end_loan(SpRuntime *rt, SpbLoan *loan) {
  if (!loan->link) return;
  unlink_loan(loan);
  if (!loan->release) return;
  rt->heap.borrowed -= loan->storage->bytes;
  loan->release(loan->user);
}

void spb_end_loans(SpbHost *host) {
  while (host->loans) end_loan(host->rt, host->loans);
}

static void free_loan(SpRuntime *rt, SpStorage *storage) {
  SpbLoan *loan = storage->owner;
  end_loan(rt, loan);
  free(loan->last_copy);
  sp_free(rt, loan);
}

static void check_geometry(lua_State *L, const StatepackView *view, SpGeometry *geometry) {
  if (view->rank < 0 || view->rank > SP_MAX_RANK)
    spb_fail(L, "expected a rank from 0 to %d, got %d", SP_MAX_RANK, (int)view->rank);
  if (view->rank > 0 && !view->shape) spb_fail(L, "the shape is NULL, but the rank is %d", (int)view->rank);
  spb_check_ok(L, sp_dense_geometry(spb_runtime(L), view->rank, view->shape, geometry));
  for (int d = 0; view->strides && d < view->rank; d++) {
    if (view->strides[d] < 0 && view->shape[d] > 1)
      spb_fail(L, "strides must not be negative, got %s", sp_shape_text(view->rank, view->strides).text);
    geometry->strides[d] = sp_max(view->strides[d], 0);
  }
}

/* From the first element to just past the last. */
static int64_t spanned_bytes(lua_State *L, const SpGeometry *geometry, SpDtype dtype) {
  for (int d = 0; d < geometry->rank; d++)
    if (geometry->shape[d] == 0) return 0;
  int64_t span = 1, reach = 0;
  for (int d = 0; d < geometry->rank; d++)
    if (!sp_mul(geometry->shape[d] - 1, geometry->strides[d], &reach) || !sp_add(span, reach, &span) ||
        span > SP_MAX_BYTES / sp_dtype_size(dtype))
      spb_fail(L, "shape %s with strides %s spans more than 2^46 bytes",
               sp_shape_text(geometry->rank, geometry->shape).text,
               sp_shape_text(geometry->rank, geometry->strides).text);
  return span * sp_dtype_size(dtype);
}

/* Whether the span has elements that the view does not, as one field of an array of structures has. */
static bool has_gaps(const SpGeometry *geometry) {
  /* From the shortest stride up, each dimension must start within what the ones before it cover. */
  for (int d = 0; d < geometry->rank; d++) {
    int64_t covered = 1;
    for (int inner = 0; inner < geometry->rank; inner++)
      if (geometry->strides[inner] < geometry->strides[d])
        covered += (geometry->shape[inner] - 1) * geometry->strides[inner];
    if (geometry->shape[d] > 1 && geometry->strides[d] > covered) return true;
  }
  return false;
}

static SpDtype check_dtype(lua_State *L, const StatepackView *view) {
  if (!view->dtype) spb_fail(L, "the element type is NULL");
  SpDtype dtype = sp_dtype_named(sp_string(view->dtype));
  if (dtype == SP_ANY_DTYPE) spb_fail(L, "unknown element type %s", sp_quote(sp_string(view->dtype)).text);
  if ((uintptr_t)view->data % (uintptr_t)sp_dtype_size(dtype) != 0)
    spb_fail(L, "%s data must be aligned to %d bytes", sp_dtype_name(dtype), sp_dtype_size(dtype));
  return dtype;
}

static void release_storage(SpRuntime *rt, void *storage) { sp_storage_release(rt, storage); }

void spb_lend(lua_State *L, const StatepackView *view, StatepackRelease release, void *user) {
  SpRuntime *rt = spb_runtime(L);
  if (release) spb_collect_if_due(L);
  SpDtype dtype = check_dtype(L, view);
  SpGeometry geometry;
  check_geometry(L, view, &geometry);
  int64_t bytes = spanned_bytes(L, &geometry, dtype);
  if (!view->data && bytes > 0) spb_fail(L, "the data is NULL");

  SpStorage *storage = spb_pin(L, sp_storage_wrap(rt, view->data, bytes, NULL, NULL), release_storage);
  SpbLoan *loan = sp_alloc(rt, 1, sizeof *loan);
  spb_check_ok(L, loan);
  *loan = (SpbLoan){.storage = storage, .release = release, .user = user};
  storage->owner = loan;
  storage->release = free_loan;
  storage->readonly = view->readonly;
  storage->lent = true;
  storage->has_gaps = bytes > 0 && has_gaps(&geometry);
  /* An empty C++ vector's data is NULL, which the core may not do arithmetic on. */
  if (!view->data) storage->data = (char *)loan;
  spb_return_tensor(L, sp_tensor_over(rt, storage, dtype, &geometry));
  link_loan(&spb_module(L)->host->loans, loan);
  /* Memory that waits for the collector to release it must bring a collection nearer, as our own does. */
  if (release) rt->heap.borrowed += bytes;
}

typedef struct {
  const StatepackView *view;
  StatepackRelease release;
  void *user;
} Lending;

static int lend(lua_State *L, void *request) {
  const Lending *lending = request;
  if (!lending->view) spb_fail(L, "the view is NULL");
  spb_lend(L, lending->view, lending->release, lending->user);
  return 1;
}

bool statepack_lend(lua_State *L, const StatepackView *view, StatepackRelease release, void *user) {
  return spb_host_call(L, __func__, lend, &(Lending){view, release, user});
}

/* An empty loan, or range, counts as the byte at its address. */
static bool meets(const SpStorage *storage, uintptr_t begin, size_t bytes) {
  uintptr_t data = (uintptr_t)storage->data;
  return data == begin || (data > begin ? data - begin < bytes : begin - data < (uint64_t)storage->bytes);
}

/* A call that has already checked its arguments goes on to use them, so it is left a copy. The copy is
 * outside the memory limit, or a script could keep the host's memory by filling its own. */
static bool make_last_copy(SpbLoan *loan) {
  if (!loan->last_copy) loan->last_copy = malloc((size_t)loan->storage->bytes + 1);
  if (loan->last_copy) memcpy(loan->last_copy, loan->storage->data, (size_t)loan->storage->bytes);
  return loan->last_copy;
}

bool statepack_revoke(lua_State *L, const void *data, size_t bytes) {
  SpbModule *module = spb_find_module(L);
  if (!module) return false;
  SpbHost *host = module->host;
  bool mid_call = module->pin_count > 0;
  for (SpbLoan *loan = host->loans; loan && mid_call; loan = loan->next)
    if (meets(loan->storage, (uintptr_t)data, bytes) && !make_last_copy(loan))
      return spb_host_fail(host, __func__,
                           "out of memory: a call under way needs a copy; try again after it");

  /* Only now may callbacks run: one may free memory that another loan shares. */
  for (SpbLoan *loan = host->loans, *next = NULL; loan; loan = next) {
    next = loan->next;
    if (!meets(loan->storage, (uintptr_t)data, bytes)) continue;
    if (mid_call) loan->storage->data = loan->last_copy;
    sp_revoke_storage(host->rt, loan->storage);
    end_loan(host->rt, loan);
  }
  return true;
}
