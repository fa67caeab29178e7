/* One NumPy array, which is a whole .npy file or a member of an .npz. */
#ifndef SP_FORMAT_NPY_H
#define SP_FORMAT_NPY_H

#include "format/format.h"

/* Whether a blob starts as an array does. */
bool sp_npy_recognise_blob(SpRuntime *rt, const SpBlob *blob, bool *is_array);

/* Adds the array that `blob` holds, header and all. An array of objects adds what is in them, and a named one
 * of strings or times only a note. */
bool sp_npy_add(SpRuntime *rt, SpCatalog *catalog, SpString name, SpBlob blob);

/* Fails on the first entry whose type is known, and is not one of NumPy's. */
bool sp_npy_check_types(SpRuntime *rt, const SpState *layout);

/* Gives `take` an array's header and then its values. */
bool sp_npy_serialize(SpRuntime *rt, const SpTensor *tensor, SpTakeBytes take, void *context);

#endif
