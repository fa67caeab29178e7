#include "tensor/tensor.h"
#include "tensor/tracer.h"

#include <inttypes.h>

bool sp_count_elements(SpRuntime *rt, int rank, const int64_t *shape, int64_t *count) {
  if (!sp_check_rank(rt, rank)) return false;
  int64_t product = 1;
  bool empty = false;
  for (int d = 0; d < rank; d++) {
    if (shape[d] < 0) return sp_fail(rt, "shape %s has a negative size", sp_shape_text(rank, shape).text);
    empty |= shape[d] == 0;
    if (!sp_mul(product, sp_max(shape[d], 1), &product) || product > SP_MAX_ELEMENTS)
      return sp_fail(rt, "shape %s is too large: the limit is 2^48 elements",
                     sp_shape_text(rank, shape).text);
  }
  *count = empty ? 0 : product;
  return true;
}

static void dense_strides(int rank, const int64_t *shape, int64_t *strides) {
  int64_t stride = 1;
  for (int d = rank - 1; d >= 0; d--) {
    strides[d] = stride;
    stride *= sp_max(shape[d], 1);
  }
}

bool sp_dense_geometry(SpRuntime *rt, int rank, const int64_t *shape, SpGeometry *geometry) {
  int64_t count = 0;
  if (!sp_count_elements(rt, rank, shape, &count)) return false;
  geometry->rank = rank;
  geometry->offset = 0;
  for (int d = 0; d < rank; d++) geometry->shape[d] = shape[d];
  dense_strides(rank, shape, geometry->strides);
  return true;
}

void sp_geometry_of(const SpTensor *tensor, SpGeometry *geometry) {
  geometry->rank = tensor->rank;
  geometry->offset = tensor->offset;
  for (int d = 0; d < tensor->rank; d++) {
    geometry->shape[d] = tensor->shape[d];
    geometry->strides[d] = tensor->strides[d];
  }
}

/* Shape and strides follow the header in one block. */
static int64_t *dimensions(SpTensor *tensor) { return (int64_t *)(tensor + 1); }

SpTensor *sp_meta_tensor(SpRuntime *rt, SpDtype dtype, int rank, const int64_t *shape) {
  int64_t count = 0;
  if (!sp_count_elements(rt, rank, shape, &count)) return NULL;
  SpTensor *tensor = sp_alloc(rt, 1, sizeof *tensor + 2 * sizeof *shape * (size_t)rank);
  if (!tensor) return NULL;
  int64_t *sizes = dimensions(tensor);
  for (int d = 0; d < rank; d++) sizes[d] = shape[d];
  dense_strides(rank, shape, sizes + rank);
  *tensor = (SpTensor){.references = 1,
                       .count = count,
                       .shape = sizes,
                       .strides = sizes + rank,
                       .rank = rank,
                       .dtype = dtype,
                       .contiguous = true};
  return tensor;
}

SpTensor *sp_tensor_new_on(SpRuntime *rt, const SpDevice *device, SpDtype dtype, int rank,
                           const int64_t *shape) {
  SpTensor *tensor = sp_meta_tensor(rt, dtype, rank, shape);
  if (!tensor) return NULL;
  if (!rt->tracer)
    tensor->storage = sp_storage_new(rt, sp_byte_count(tensor), device);
  else if (!device || sp_fail(rt, "a compiled function chooses its own memory; move its results instead"))
    tensor->storage = rt->tracer->stand_in(rt, sp_byte_count(tensor));
  if (tensor->storage) return tensor;
  sp_tensor_release(rt, tensor);
  return NULL;
}

SpTensor *sp_tensor_new(SpRuntime *rt, SpDtype dtype, int rank, const int64_t *shape) {
  return sp_tensor_new_on(rt, NULL, dtype, rank, shape);
}

SpTensor *sp_literal_new(SpRuntime *rt, SpDtype dtype, int rank, const int64_t *shape, void **values) {
  SpTensor *tensor = sp_meta_tensor(rt, dtype, rank, shape);
  if (!tensor) return NULL;
  tensor->storage = sp_storage_new(rt, sp_byte_count(tensor), NULL);
  if (!tensor->storage || (rt->tracer && !rt->tracer->literal(rt, tensor->storage))) {
    sp_tensor_release(rt, tensor);
    return NULL;
  }
  *values = tensor->storage->data;
  return tensor;
}

bool sp_refuse_values(SpRuntime *rt) {
  if (rt->open_kernels)
    return sp_fail(rt, "a kernel would do this only once, when it is traced; do it outside, and pass in what "
                       "it gives");
  return sp_fail(rt, "tensors have no values while a compiled function is traced; keep to tensor operations, "
                     "with sp.where in place of a branch, or do this outside and pass in what it gives");
}

static bool check_inside(SpRuntime *rt, const SpGeometry *view, bool empty, int64_t capacity) {
  int64_t last = view->offset;
  bool fits = last >= 0 && last <= capacity;
  for (int d = 0; d < view->rank; d++) {
    if (view->strides[d] < 0 || view->strides[d] > SP_MAX_ELEMENTS)
      return sp_fail(rt, "strides must be from 0 to 2^48, got %s",
                     sp_shape_text(view->rank, view->strides).text);
    int64_t reach = 0;
    fits =
        fits && sp_mul(sp_max(view->shape[d] - 1, 0), view->strides[d], &reach) && sp_add(last, reach, &last);
  }
  if (fits && (empty ? last <= 2 * SP_MAX_ELEMENTS : last < capacity)) return true;
  return sp_fail(rt,
                 "shape %s with strides %s from offset %" PRIu64 " reaches outside a storage of %" PRId64
                 " elements",
                 sp_shape_text(view->rank, view->shape).text, sp_shape_text(view->rank, view->strides).text,
                 (uint64_t)view->offset + 1, capacity);
}

SpTensor *sp_tensor_over(SpRuntime *rt, SpStorage *storage, SpDtype dtype, const SpGeometry *geometry) {
  SpTensor *tensor = sp_meta_tensor(rt, dtype, geometry->rank, geometry->shape);
  if (!tensor) return NULL;
  if (!check_inside(rt, geometry, tensor->count == 0, storage->bytes / sp_dtype_size(dtype))) {
    sp_tensor_release(rt, tensor);
    return NULL;
  }
  int64_t *strides = dimensions(tensor) + tensor->rank;
  for (int d = 0; d < tensor->rank; d++) {
    if (tensor->count > 0 && tensor->shape[d] > 1 && strides[d] != geometry->strides[d])
      tensor->contiguous = false;
    strides[d] = geometry->strides[d];
  }
  tensor->offset = geometry->offset;
  tensor->storage = storage;
  storage->references++;
  return tensor;
}

SpTensor *sp_tensor_view(SpRuntime *rt, const SpTensor *base, const SpGeometry *geometry) {
  SpTensor *tensor = sp_tensor_over(rt, base->storage, base->dtype, geometry);
  if (tensor) tensor->readonly = base->readonly, tensor->alias = base->alias;
  return tensor;
}

void sp_tensor_destroy(SpRuntime *rt, SpTensor *tensor) {
  sp_storage_release(rt, tensor->storage);
  sp_free(rt, tensor);
}

bool sp_check_shape(SpRuntime *rt, const SpTensor *tensor, int rank, const int64_t *expected) {
  return sp_has_shape(tensor, rank, expected) ||
         sp_fail(rt, "expected %s, got %s", sp_shape_text(rank, expected).text, sp_shape_of(tensor).text);
}

bool sp_check_repeats(SpRuntime *rt, const SpTensor *tensor) {
  if (tensor->count <= (int64_t)1 << 36 || sp_byte_count(tensor) <= tensor->storage->bytes) return true;
  return sp_fail(rt,
                 "a view of shape %s is too large to read: for one that repeats elements, the limit is 2^36",
                 sp_shape_of(tensor).text);
}
