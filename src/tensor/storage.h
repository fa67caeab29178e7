/* Counted memory that tensors view. It never moves or changes size. */
#ifndef SP_TENSOR_STORAGE_H
#define SP_TENSOR_STORAGE_H

#include "base/runtime.h"

/* A recorded value's claim on memory that it has yet to read: see tensor/write.h. */
typedef struct SpPendingRead {
  struct SpPendingRead *next, **link; /* `link` is what points to it, or NULL outside any list */
  struct SpTensor *tensor;            /* a reference */
  int64_t writes_passed;
  const struct SpTracer *tracer; /* under which it was recorded, or NULL */
} SpPendingRead;

typedef struct SpStorage {
  int64_t references;
  char *data; /* aligned to 64 when it is ours, and otherwise to the element */
  int64_t bytes;
  const SpDevice *device; /* NULL for "cpu" */
  bool readonly;
  bool lent;         /* by the host, so another lent storage may cover the same bytes */
  bool has_gaps;     /* only some of its bytes were lent, so no call may look at it as a whole */
  bool revoked;      /* by the host, or as it expired: every use must fail */
  bool expired;      /* it stood for a value while a function was traced */
  bool is_view_copy; /* a traced `view` made it, for lack of strides that give that view */

  /* For memory that is not ours: called when the last reference goes. */
  void (*release)(SpRuntime *rt, struct SpStorage *storage);
  void *owner;

  SpPendingRead *readers;
  uint64_t epoch; /* the last search that met this storage, */
  int64_t note;   /* and what that search wrote down */

  uint64_t stand_in;       /* 0, unless it is one and so has no `data`: then an address that no memory has */
  struct SpBuffer *buffer; /* what it is in a graph */
} SpStorage;

/* Each returns one reference, or NULL. New memory is uninitialised. */
SpStorage *sp_storage_new(SpRuntime *rt, int64_t bytes, const SpDevice *device);

/* Over memory that someone else owns. `release` may be NULL, and is not called on failure. */
SpStorage *sp_storage_wrap(SpRuntime *rt, void *data, int64_t bytes,
                           void (*release)(SpRuntime *rt, SpStorage *storage), void *owner);

static inline void sp_revoke_storage(SpRuntime *rt, SpStorage *storage) {
  rt->revoked_count += !storage->revoked;
  storage->revoked = true;
}

/* Takes NULL too. */
void sp_storage_release(SpRuntime *rt, SpStorage *storage);

#endif
