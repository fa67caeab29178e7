/* Conversion that changes no value. */
#ifndef SP_OPS_ELEMENTWISE_EXACT_H
#define SP_OPS_ELEMENTWISE_EXACT_H

#include "tensor/tensor.h"

/* As sp_convert, but a value that the type cannot hold fails the call, and is not wrapped or truncated. */
SpTensor *sp_convert_exactly(SpRuntime *rt, SpTensor *tensor, SpDtype dtype);

#endif
