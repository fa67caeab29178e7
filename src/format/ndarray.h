/* An array as NumPy describes it, in an .npy header or in a pickle. */
#ifndef SP_FORMAT_NDARRAY_H
#define SP_FORMAT_NDARRAY_H

#include "format/catalog.h"

/* NumPy's code for each type that it has, or NULL. */
extern const char *const sp_npy_codes[SP_DTYPE_COUNT];

/* The type with a code such as "f4", or SP_ANY_DTYPE. */
SpDtype sp_npy_type(SpString code);

/* Whether arrays with this code hold strings, dates or durations, which are not weights. */
static inline bool sp_npy_is_text_or_time(SpString code) {
  return code.length > 0 && code.bytes[0] && strchr("USMm", code.bytes[0]);
}

typedef struct {
  SpDtype dtype; /* SP_ANY_DTYPE if it is not one of ours */
  SpString code; /* for saying so */
  bool big_endian;
  SpShape shape;
  bool fortran_order;
  SpShape axes; /* a permutation to apply last, or none */
} SpNpyArray;

/* Adds an array whose values fill a blob, after its skipped bytes. */
bool sp_npy_add_values(SpRuntime *rt, SpCatalog *catalog, SpString name, SpBlob blob,
                       const SpNpyArray *array);

#endif
