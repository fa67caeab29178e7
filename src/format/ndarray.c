#include "format/ndarray.h"

#include <stdio.h>

const char *const sp_npy_codes[SP_DTYPE_COUNT] = {
    [SP_F64] = "f8", [SP_F32] = "f4",  [SP_F16] = "f2", [SP_I64] = "i8", [SP_I32] = "i4",
    [SP_I16] = "i2", [SP_I8] = "i1",   [SP_U64] = "u8", [SP_U32] = "u4", [SP_U16] = "u2",
    [SP_U8] = "u1",  [SP_BOOL] = "b1", [SP_C64] = "c8",
};

SpDtype sp_npy_type(SpString code) {
  SpDtype dtype = 0;
  while (dtype < SP_DTYPE_COUNT &&
         !(sp_npy_codes[dtype] && sp_same_string(code, sp_string(sp_npy_codes[dtype]))))
    dtype++;
  return dtype;
}

static bool add_unreadable(SpRuntime *rt, SpCatalog *catalog, SpString name, const SpNpyArray *array) {
  char kind[sizeof(SpPhrase) + 64];
  snprintf(kind, sizeof kind, "%s array of NumPy's type %s",
           sp_starts_with(array->code, "V")   ? "a structured or raw"
           : sp_starts_with(array->code, "c") ? "a wide complex"
                                              : "an",
           sp_quote(array->code).text);
  return sp_catalog_add_unreadable(rt, catalog, name, kind, array->shape.rank, array->shape.sizes);
}

static bool check_size(SpRuntime *rt, const SpBlob *blob, int64_t needed) {
  return needed <= blob->size ||
         sp_fail(rt, "cut short: %" PRId64 " bytes are missing (it has %" PRId64 " of %" PRId64 ")",
                 needed - blob->size, blob->size, needed);
}

static bool transpose(SpRuntime *rt, SpGeometry *geometry, const SpShape *axes) {
  SpGeometry stored = *geometry;
  uint64_t taken = 0;
  for (int d = 0; d < axes->rank; d++) {
    int64_t axis = axes->sizes[d];
    if (axes->rank != stored.rank || axis >= stored.rank || taken >> axis & 1)
      return sp_fail(rt, "corrupt: the array's order of axes is no permutation");
    taken |= (uint64_t)1 << axis;
    geometry->shape[d] = stored.shape[axis];
    geometry->strides[d] = stored.strides[axis];
  }
  return true;
}

bool sp_npy_add_values(SpRuntime *rt, SpCatalog *catalog, SpString name, SpBlob blob,
                       const SpNpyArray *array) {
  if (array->dtype == SP_ANY_DTYPE) return add_unreadable(rt, catalog, name, array);
  const SpShape *shape = &array->shape;
  SpGeometry geometry;
  int64_t count = 0;
  if (!sp_count_elements(rt, shape->rank, shape->sizes, &count) ||
      !sp_dense_geometry(rt, shape->rank, shape->sizes, &geometry))
    return false;
  int width = sp_dtype_size(array->dtype) / (array->dtype == SP_C64 ? 2 : 1);
  blob.swapped = array->big_endian && width > 1 ? width : 0;
  int64_t stride = 1, end = blob.skipped + count * sp_dtype_size(array->dtype);
  for (int d = 0; array->fortran_order && d < shape->rank; stride *= sp_max(shape->sizes[d++], 1))
    geometry.strides[d] = stride;
  if (end < blob.size) return sp_fail(rt, "%" PRId64 " bytes follow the array's data", blob.size - end);
  return check_size(rt, &blob, end) && transpose(rt, &geometry, &array->axes) &&
         sp_catalog_add(rt, catalog, name, &blob, array->dtype, &geometry);
}
