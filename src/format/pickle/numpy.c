#include "format/pickle/numpy.h"
#include "format/ndarray.h"

/* What describes an array, wherever its kind of pickle puts it. Any of them may be NULL. */
typedef struct {
  SpPyValue *shape, *type, *order, *data, *axes;
} Parts;

static Parts parts_of(const SpPyValue *array) {
  if (array->tag == SP_PY_BUFFER_ARRAY)
    return (Parts){sp_py_argument(array, 2), sp_py_argument(array, 1), sp_py_argument(array, 3),
                   sp_py_argument(array, 0), sp_py_argument(array, 4)};
  const SpPyValue *state =
      array->tag == SP_PY_JAX_ARRAY ? sp_py_argument(array, 2) : array->items[SP_PY_STATE];
  return (Parts){sp_py_item(state, 1), sp_py_item(state, 2), sp_py_item(state, 3), sp_py_item(state, 4),
                 NULL};
}

/* A type is given by a code such as "f4", or by a class such as ml_dtypes.bfloat16. */
static void read_type(const SpPyValue *type, SpNpyArray *array) {
  const SpPyValue *code = sp_py_argument(type, 0);
  bool named = sp_py_is(code, SP_PY_TEXT) || sp_py_is(code, SP_PY_GLOBAL);
  array->code = named ? sp_py_text(code) : sp_string("?");
  array->dtype = named && code->tag >= SP_PY_ELEMENT_TYPE ? (SpDtype)(code->tag - SP_PY_ELEMENT_TYPE)
                                                          : sp_npy_type(array->code);
  array->big_endian = sp_py_is_text(sp_py_item(sp_py_part(type, SP_PY_STATE), 1), ">");
}

/* Python 2 has bytes as a text. */
static bool as_blob(const SpPickles *pickles, const SpPyValue *data, SpBlob *blob) {
  if (!sp_py_is(data, SP_PY_BYTES) && !sp_py_is(data, SP_PY_TEXT)) return false;
  *blob =
      sp_plain_blob(data->kind == SP_PY_BYTES ? data->source : pickles->source, data->offset, data->count);
  return true;
}

SpPyValue *sp_array_objects(const SpPyValue *array) {
  Parts parts = parts_of(array);
  if (!sp_py_is(parts.data, SP_PY_LIST)) return NULL;
  return parts.data->count == 1 && !sp_py_item(parts.shape, 0) ? parts.data->items[0] : parts.data;
}

bool sp_array_holds_weights(const SpPyValue *array) {
  SpNpyArray description;
  read_type(parts_of(array).type, &description);
  return !sp_array_objects(array) && !sp_npy_is_text_or_time(description.code);
}

bool sp_add_pickled_array(SpRuntime *rt, const SpPickles *pickles, SpCatalog *catalog, SpString name,
                          const SpPyValue *array) {
  Parts parts = parts_of(array);
  SpNpyArray description = {0};
  SpBlob blob;
  read_type(parts.type, &description);
  description.fortran_order = sp_py_is(parts.order, SP_PY_SCALAR) ? parts.order->scalar.integer != 0
                                                                  : sp_py_is_text(parts.order, "F");
  if (!sp_py_shape(parts.shape, &description.shape) || !as_blob(pickles, parts.data, &blob) ||
      (sp_py_is_text(parts.order, "K") && !sp_py_shape(parts.axes, &description.axes)))
    return sp_fail(rt, "an array's description is corrupt, or its rank is past the limit of %d", SP_MAX_RANK);
  return sp_npy_add_values(rt, catalog, name, blob, &description);
}

bool sp_read_numpy_scalar(SpRuntime *rt, const SpPickles *pickles, const SpPyValue *scalar, SpDtype *dtype,
                          unsigned char element[8]) {
  SpNpyArray type;
  SpBlob blob;
  read_type(sp_py_argument(scalar, 0), &type);
  bool plain = type.dtype < SP_CONVERTING_DTYPES && !type.big_endian &&
               as_blob(pickles, sp_py_argument(scalar, 1), &blob) && blob.size == sp_dtype_size(type.dtype);
  *dtype = plain ? type.dtype : SP_ANY_DTYPE;
  return !plain || sp_source_read(rt, blob.source, blob.offset, element, blob.size);
}
