/* NumPy's arrays and numbers in a pickle. */
#ifndef SP_FORMAT_PICKLE_NUMPY_H
#define SP_FORMAT_PICKLE_NUMPY_H

#include "format/pickle/pickle.h"

static inline bool sp_is_pickled_array(const SpPyValue *value) {
  return value->kind == SP_PY_OBJECT && value->tag >= SP_PY_ARRAY && value->tag <= SP_PY_JAX_ARRAY;
}

/* For an array of objects, the flat list of them, or the only one if its rank is 0. Otherwise NULL. */
SpPyValue *sp_array_objects(const SpPyValue *array);

/* False for arrays of objects, strings and times. */
bool sp_array_holds_weights(const SpPyValue *array);

/* Adds an array that does, as an entry. */
bool sp_add_pickled_array(SpRuntime *rt, const SpPickles *pickles, SpCatalog *catalog, SpString name,
                          const SpPyValue *array);

/* Reads one of NumPy's numbers into `element`. Sets `*dtype` to SP_ANY_DTYPE for any other of its scalars. */
bool sp_read_numpy_scalar(SpRuntime *rt, const SpPickles *pickles, const SpPyValue *scalar, SpDtype *dtype,
                          unsigned char element[8]);

#endif
