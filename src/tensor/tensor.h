/* A tensor is a counted, immutable description of a view into a storage; only its values change.
 * So whoever holds a reference can rely on its shape, and on its lying inside its storage.
 *
 * Here, and in the rest of the core, dimensions and indices start at 0. A function that returns a
 * tensor gives the caller one reference, or NULL on failure. Arguments are only borrowed. */
#ifndef SP_TENSOR_TENSOR_H
#define SP_TENSOR_TENSOR_H

#include "base/checked.h"
#include "base/dtype.h"
#include "tensor/storage.h"

#define SP_MAX_RANK 32

/* On the product of a shape's sizes other than 0, so that sums of counts and bytes cannot overflow. */
#define SP_MAX_ELEMENTS ((int64_t)1 << 48)

typedef struct SpTensor {
  int64_t references;
  SpStorage *storage; /* NULL in a layout, where only type and shape count */
  int64_t offset;     /* in elements, as strides are; neither is ever negative */
  int64_t count;
  const int64_t *shape;
  const int64_t *strides;
  int rank;
  SpDtype dtype;
  bool contiguous;
  bool readonly;  /* this view's flag; the storage has its own */
  bool is_number; /* it stands for a Lua number while a function is traced */
  uint32_t alias; /* 0, or which `detach` it is a view of: a gradient stays among views that agree in this */
} SpTensor;

typedef struct {
  int rank;
  int64_t sizes[SP_MAX_RANK];
} SpShape;

/* A view that is being put together. */
typedef struct {
  int rank;
  int64_t offset;
  int64_t shape[SP_MAX_RANK];
  int64_t strides[SP_MAX_RANK];
} SpGeometry;

/* Contiguous, with uninitialised values. While a function is traced, a stand-in: see tensor/tracer.h. */
SpTensor *sp_tensor_new(SpRuntime *rt, SpDtype dtype, int rank, const int64_t *shape);
SpTensor *sp_tensor_new_on(SpRuntime *rt, const SpDevice *device, SpDtype dtype, int rank,
                           const int64_t *shape);

/* The same for values that the caller writes itself, at `*values`. It has memory even in a trace. */
SpTensor *sp_literal_new(SpRuntime *rt, SpDtype dtype, int rank, const int64_t *shape, void **values);

/* Type and shape without values, for a layout. */
SpTensor *sp_meta_tensor(SpRuntime *rt, SpDtype dtype, int rank, const int64_t *shape);

/* Any view of a storage. Fails unless all of it lies inside. */
SpTensor *sp_tensor_over(SpRuntime *rt, SpStorage *storage, SpDtype dtype, const SpGeometry *geometry);

/* The same, with the storage, type, flag and alias of `base`. */
SpTensor *sp_tensor_view(SpRuntime *rt, const SpTensor *base, const SpGeometry *geometry);

static inline SpTensor *sp_tensor_retain(SpTensor *tensor) {
  tensor->references++;
  return tensor;
}

void sp_tensor_destroy(SpRuntime *rt, SpTensor *tensor);

/* Takes NULL too. */
static inline void sp_tensor_release(SpRuntime *rt, SpTensor *tensor) {
  if (tensor && --tensor->references == 0) sp_tensor_destroy(rt, tensor);
}

/* Returns a new tensor if filling it has succeeded, and otherwise releases it and returns NULL. */
static inline SpTensor *sp_keep_if(SpRuntime *rt, bool filled, SpTensor *tensor) {
  if (!filled) sp_tensor_release(rt, tensor);
  return filled ? tensor : NULL;
}

void sp_geometry_of(const SpTensor *tensor, SpGeometry *geometry);

/* Row-major, at offset 0. */
bool sp_dense_geometry(SpRuntime *rt, int rank, const int64_t *shape, SpGeometry *geometry);

static inline bool sp_check_rank(SpRuntime *rt, int rank) {
  return rank <= SP_MAX_RANK || sp_fail(rt, "rank %d is past the limit of %d", rank, SP_MAX_RANK);
}

/* Checks rank, sizes and their product against the limits. */
bool sp_count_elements(SpRuntime *rt, int rank, const int64_t *shape, int64_t *count);

/* Fails while a function or a kernel is traced: whatever it learnt of values would be frozen into it. */
bool sp_refuse_values(SpRuntime *rt);
static inline bool sp_check_has_values(SpRuntime *rt) {
  return !(rt->tracer || rt->open_kernels) || sp_refuse_values(rt);
}

/* Only for an operator's `run`, or after that check. */
static inline char *sp_data(const SpTensor *tensor) {
  return tensor->storage->data + tensor->offset * sp_dtype_size(tensor->dtype);
}

static inline int64_t sp_byte_count(const SpTensor *tensor) {
  return tensor->count * sp_dtype_size(tensor->dtype);
}

/* How many elements of its storage a tensor stretches over, from its first to its last. */
static inline int64_t sp_span(const SpTensor *tensor) {
  int64_t span = tensor->count > 0;
  for (int d = 0; span && d < tensor->rank; d++) span += (tensor->shape[d] - 1) * tensor->strides[d];
  return span;
}

static inline bool sp_is_readonly(const SpTensor *tensor) {
  return tensor->readonly || tensor->storage->readonly;
}

static inline bool sp_has_shape(const SpTensor *tensor, int rank, const int64_t *shape) {
  if (tensor->rank != rank) return false;
  for (int d = 0; d < rank; d++)
    if (tensor->shape[d] != shape[d]) return false;
  return true;
}

static inline bool sp_same_shape(const SpTensor *a, const SpTensor *b) {
  return sp_has_shape(a, b->rank, b->shape);
}

static inline SpPhrase sp_shape_of(const SpTensor *tensor) {
  return sp_shape_text(tensor->rank, tensor->shape);
}

/* Fails with "expected [2,3], got [3,2]". */
bool sp_check_shape(SpRuntime *rt, const SpTensor *tensor, int rank, const int64_t *expected);

/* For work that reads every element without allocating for each, so that memory does not bound its time:
 * fails if the view repeats its storage's elements so often that this could take hours. */
bool sp_check_repeats(SpRuntime *rt, const SpTensor *tensor);

/* Fails if the host has taken the tensor's memory back, or it is a stand-in outside its trace. */
static inline bool sp_check_usable(SpRuntime *rt, const SpTensor *tensor) {
  const SpStorage *storage = tensor->storage;
  if (!storage || !(storage->revoked || (storage->stand_in && !rt->tracer))) return true;
  return sp_fail(rt,
                 storage->expired || storage->stand_in
                     ? "this tensor stood for a value while a compiled function was traced, and has none; "
                       "return it from the function instead"
                     : "the host has revoked this tensor's memory");
}

#endif
