#include "tensor/view.h"
#include "tensor/copy/copy.h"

#include <inttypes.h>

static void remove_dimension(SpGeometry *view, int d) {
  for (view->rank--; d < view->rank; d++) {
    view->shape[d] = view->shape[d + 1];
    view->strides[d] = view->strides[d + 1];
  }
}

static bool insert_dimension(SpRuntime *rt, SpGeometry *view, int d, int64_t size, int64_t stride) {
  if (!sp_check_rank(rt, view->rank + 1)) return false;
  for (int e = view->rank++; e > d; e--) {
    view->shape[e] = view->shape[e - 1];
    view->strides[e] = view->strides[e - 1];
  }
  view->shape[d] = size;
  view->strides[d] = sp_min(stride, SP_MAX_ELEMENTS);
  return true;
}

static bool slice(SpRuntime *rt, const SpTensor *base, int d, int64_t first, int64_t length,
                  SpGeometry *view) {
  if (first < 0 || length < 0 || first > base->shape[d] || length > base->shape[d] - first)
    return sp_fail(rt, "cannot take %" PRId64 " elements from index %" PRIu64 " of dimension %d in shape %s",
                   length, (uint64_t)first + 1, d + 1, sp_shape_of(base).text);
  sp_geometry_of(base, view);
  view->shape[d] = length;
  /* An empty view keeps its base's offset, which is known to be inside the storage. */
  if (length > 0 && base->count > 0) view->offset += first * base->strides[d];
  return true;
}

SpTensor *sp_narrow(SpRuntime *rt, const SpTensor *base, int d, int64_t first, int64_t length) {
  SpGeometry view;
  return slice(rt, base, d, first, length, &view) ? sp_tensor_view(rt, base, &view) : NULL;
}

SpTensor *sp_select(SpRuntime *rt, const SpTensor *base, int d, int64_t index) {
  SpGeometry view;
  if (!slice(rt, base, d, index, 1, &view)) return NULL;
  remove_dimension(&view, d);
  return sp_tensor_view(rt, base, &view);
}

SpTensor *sp_permute(SpRuntime *rt, const SpTensor *base, const int *order) {
  SpGeometry view;
  sp_geometry_of(base, &view);
  bool seen[SP_MAX_RANK] = {false};
  for (int d = 0; d < base->rank; d++) {
    if (seen[order[d]]) {
      sp_fail(rt, "dimension %d is listed twice", order[d] + 1);
      return NULL;
    }
    seen[order[d]] = true;
    view.shape[d] = base->shape[order[d]];
    view.strides[d] = base->strides[order[d]];
  }
  return sp_tensor_view(rt, base, &view);
}

SpTensor *sp_transpose(SpRuntime *rt, const SpTensor *base, int d1, int d2) {
  int order[SP_MAX_RANK];
  for (int d = 0; d < SP_MAX_RANK; d++) order[d] = d;
  order[d1] = d2;
  order[d2] = d1;
  return sp_permute(rt, base, order);
}

SpTensor *sp_unfold(SpRuntime *rt, const SpTensor *base, int d, int64_t size, int64_t step) {
  if (size < 0 || size > base->shape[d] || step < 1) {
    sp_fail(rt,
            "expected a size from 0 to %" PRId64 " and a step of at least 1, got size %" PRId64
            " and step %" PRId64,
            base->shape[d], size, step);
    return NULL;
  }
  SpGeometry view;
  sp_geometry_of(base, &view);
  view.shape[d] = (base->shape[d] - size) / step + 1;
  if (view.shape[d] > 1) view.strides[d] *= step;
  return insert_dimension(rt, &view, view.rank, size, base->strides[d]) ? sp_tensor_view(rt, base, &view)
                                                                        : NULL;
}

bool sp_check_broadcasts(SpRuntime *rt, const SpTensor *tensor, int rank, const int64_t *shape) {
  bool fits = tensor->rank <= rank;
  for (int d = 0; fits && d < tensor->rank; d++)
    fits = tensor->shape[d] == 1 || tensor->shape[d] == shape[d + rank - tensor->rank];
  return fits || sp_fail(rt, "%s does not broadcast to %s", sp_shape_of(tensor).text,
                         sp_shape_text(rank, shape).text);
}

SpTensor *sp_expand(SpRuntime *rt, const SpTensor *base, int rank, const int64_t *shape) {
  SpGeometry view;
  if (!sp_dense_geometry(rt, rank, shape, &view) || !sp_check_broadcasts(rt, base, rank, shape)) return NULL;
  view.offset = base->offset;
  for (int d = 0; d < rank; d++) {
    int own = d - (rank - base->rank);
    view.strides[d] = own >= 0 && base->shape[own] == shape[d] ? base->strides[own] : 0;
  }
  return sp_tensor_view(rt, base, &view);
}

bool sp_broadcast_shape(SpRuntime *rt, SpShape *shape, int rank, const int64_t *other) {
  SpShape wide = {.rank = rank > shape->rank ? rank : shape->rank};
  for (int back = 1; back <= wide.rank; back++) {
    int64_t a = back <= shape->rank ? shape->sizes[shape->rank - back] : 1;
    int64_t b = back <= rank ? other[rank - back] : 1;
    if (a != b && a != 1 && b != 1)
      return sp_fail(rt, "shapes %s and %s do not broadcast together",
                     sp_shape_text(shape->rank, shape->sizes).text, sp_shape_text(rank, other).text);
    wide.sizes[wide.rank - back] = a == 1 ? b : a;
  }
  *shape = wide;
  return true;
}

SpTensor *sp_squeeze(SpRuntime *rt, const SpTensor *base, int d) {
  SpGeometry view;
  sp_geometry_of(base, &view);
  for (int e = base->rank - 1; e >= 0; e--)
    if (base->shape[e] == 1 && (d < 0 || d == e)) remove_dimension(&view, e);
  return sp_tensor_view(rt, base, &view);
}

SpTensor *sp_unsqueeze(SpRuntime *rt, const SpTensor *base, int d) {
  SpGeometry view;
  sp_geometry_of(base, &view);
  int64_t stride = d < base->rank ? base->shape[d] * base->strides[d] : 1;
  return insert_dimension(rt, &view, d, 1, stride) ? sp_tensor_view(rt, base, &view) : NULL;
}

/* Finds strides that give `view` the base's elements in order: each new dimension must lie within
 * one evenly spaced run of the base's dimensions. */
static bool restride(const SpTensor *base, SpGeometry *view) {
  view->offset = base->offset;
  if (base->contiguous) return true;
  int next = base->rank - 1;
  int64_t run = 1, stride = 1; /* how many steps of which length are left in the current run */
  for (int d = view->rank - 1; d >= 0; d--) {
    while (run % view->shape[d] != 0) {
      int64_t size = base->shape[next], step = base->strides[next];
      next--;
      if (size == 1) continue;
      if (run == 1)
        stride = step;
      else if (step != stride * run)
        return false;
      run *= size;
    }
    view->strides[d] = stride;
    stride *= view->shape[d];
    run /= view->shape[d];
  }
  return true;
}

static bool same_count_geometry(SpRuntime *rt, const SpTensor *base, int rank, const int64_t *shape,
                                SpGeometry *view) {
  int64_t count = 0;
  if (!sp_count_elements(rt, rank, shape, &count)) return false;
  if (count != base->count)
    return sp_fail(rt, "shape %s has %" PRId64 " elements, but %s has %" PRId64,
                   sp_shape_text(rank, shape).text, count, sp_shape_of(base).text, base->count);
  return sp_dense_geometry(rt, rank, shape, view);
}

SpTensor *sp_view(SpRuntime *rt, const SpTensor *base, int rank, const int64_t *shape) {
  SpGeometry view;
  if (!same_count_geometry(rt, base, rank, shape, &view)) return NULL;
  if (restride(base, &view)) return sp_tensor_view(rt, base, &view);
  sp_fail(rt, "%s with strides %s cannot be viewed as %s; use reshape, which may copy",
          sp_shape_of(base).text, sp_shape_text(base->rank, base->strides).text,
          sp_shape_text(rank, shape).text);
  return NULL;
}

SpTensor *sp_reshape(SpRuntime *rt, SpTensor *base, int rank, const int64_t *shape) {
  SpGeometry view;
  if (!same_count_geometry(rt, base, rank, shape, &view)) return NULL;
  if (restride(base, &view)) return sp_tensor_view(rt, base, &view);
  SpTensor *dense = sp_clone(rt, base);
  SpTensor *result = dense ? sp_view(rt, dense, rank, shape) : NULL;
  sp_tensor_release(rt, dense);
  return result;
}

/* Restates a view in elements of another width. */
static bool rescale(SpRuntime *rt, const SpTensor *base, int64_t width, SpGeometry *view) {
  int64_t old = sp_dtype_size(base->dtype);
  int last = base->rank - 1;
  if (last < 0) return sp_fail(rt, "it has no last dimension to scale; unsqueeze it first");
  if (base->shape[last] * old % width != 0)
    return sp_fail(rt, "the last size must be a multiple of %" PRId64, width / old);
  view->shape[last] = base->shape[last] * old / width;
  if ((uintptr_t)base->storage->data % (uintptr_t)width != 0)
    return sp_fail(rt, "its memory is not aligned to %" PRId64 " bytes; clone it first", width);
  if (base->count == 0) return sp_dense_geometry(rt, view->rank, view->shape, view);
  if (base->shape[last] > 1 && base->strides[last] != 1)
    return sp_fail(rt, "its last dimension is strided; make it contiguous first");
  bool aligned = base->offset * old % width == 0;
  for (int d = 0; d < last; d++) {
    aligned &= base->shape[d] == 1 || base->strides[d] * old % width == 0;
    view->strides[d] = sp_min(base->strides[d] * old / width, SP_MAX_ELEMENTS);
  }
  view->strides[last] = 1;
  view->offset = base->offset * old / width;
  return aligned ||
         sp_fail(rt, "its rows do not start at multiples of %" PRId64 " bytes; clone it first", width);
}

SpTensor *sp_bitcast(SpRuntime *rt, const SpTensor *base, SpDtype dtype) {
  SpGeometry view;
  sp_geometry_of(base, &view);
  if (sp_dtype_size(dtype) != sp_dtype_size(base->dtype) && !rescale(rt, base, sp_dtype_size(dtype), &view)) {
    sp_context(rt, "cannot view %s %s as %s", sp_dtype_name(base->dtype), sp_shape_of(base).text,
               sp_dtype_name(dtype));
    return NULL;
  }
  SpTensor *tensor = sp_tensor_over(rt, base->storage, dtype, &view);
  if (tensor) tensor->readonly = base->readonly, tensor->alias = base->alias;
  return tensor;
}
