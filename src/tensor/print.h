/* Tensors as people read them. Large ones are abridged to their edges. */
#ifndef SP_TENSOR_PRINT_H
#define SP_TENSOR_PRINT_H

#include "tensor/tensor.h"

/* Nested brackets, with a row on each line and the columns aligned. */
void sp_print_values(SpText *text, const SpTensor *tensor);

/* A few values, on one line. */
void sp_print_glimpse(SpText *text, const SpTensor *tensor);

#endif
