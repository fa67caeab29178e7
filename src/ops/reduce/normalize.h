/* Softmax and the row norms: each line along a dimension is rescaled by statistics of its own. */
#ifndef SP_OPS_REDUCE_NORMALIZE_H
#define SP_OPS_REDUCE_NORMALIZE_H

#include "kernel/normalize.h"
#include "tensor/tensor.h"

/* f64 computes as it is, and every other type as f32. */
static inline SpDtype sp_normalizing_type(SpDtype dtype) { return dtype == SP_F64 ? SP_F64 : SP_F32; }

/* Sets up the inner loops for lines of such a type, and returns them. */
SpNormalizeLoops sp_normalizer(SpNormalizer *how, SpIsa isa, SpDtype working, SpNormalization kind,
                               int64_t length);

/* Results have the input's shape, and its type if that is floating; otherwise they are f32. */
SpTensor *sp_softmax(SpRuntime *rt, SpTensor *tensor, int d, bool logarithm);

/* Along the last dimension: a layer norm if `centered`, and otherwise an RMS norm. */
SpTensor *sp_normalize(SpRuntime *rt, SpTensor *tensor, double epsilon, bool centered);

#endif
