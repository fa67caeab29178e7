#include "kernel/normalize.h"

#include "base/checked.h"
#include "kernel/simd.h"

/* Short rows go through each step together, so that no step waits for the one before, and `exp` runs on
 * full vectors. A group has at most this many rows, and a chunk's worth of values unless it is one row. */
#define MAX_GROUP 128

#define CHUNK SP_NORMALIZE_CHUNK
#define LANE_BYTES 64
#define VECTORS (LANE_BYTES / SP_VECTOR_BYTES)

typedef enum { MAXIMUM, SUM, SQUARED_OFFSETS } RowFold;
typedef enum { SHIFT, SCALE, SHIFT_AND_SCALE, SHIFT_TWICE } RowMap;

#define TYPED(name) SP_PASTE(name, Real)

#define Real float
#define Index int32_t
#define SQRT sqrtf
#include "kernel/normalize.inc"

#define Real double
#define Index int64_t
#define SQRT sqrt
#include "kernel/normalize.inc"

const SpNormalizeKernels SP_FOR_ISA(sp_normalize_kernels) = {{normalize_float, softmax_columns_float},
                                                             {normalize_double, softmax_columns_double}};
