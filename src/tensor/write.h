/* The write barrier. Everything that changes the values of an existing tensor passes it first. */
#ifndef SP_TENSOR_WRITE_H
#define SP_TENSOR_WRITE_H

#include "tensor/tensor.h"

/* Fails if the tensor is read-only or revoked. */
bool sp_check_writable(SpRuntime *rt, const SpTensor *tensor);

/* Checks the same, and gives each recorded value that reads this memory a copy to read instead. */
bool sp_will_write(SpRuntime *rt, const SpTensor *tensor);

/* The same for a write to every element, so it also fails if two of them are one, as after expand. */
bool sp_will_overwrite(SpRuntime *rt, SpTensor *tensor);

/* Reports that a destination overlaps itself, or perhaps one of `several`. Is false. */
bool sp_overlap_error(SpRuntime *rt, bool several);

/* A copy to read from, in which an expanded dimension still takes no memory. */
SpTensor *sp_snapshot(SpRuntime *rt, const SpTensor *tensor);

/* A tensor with the values of `input` that a write to `out` cannot change: itself, or a copy. */
SpTensor *sp_apart_from(SpRuntime *rt, SpTensor *input, const SpTensor *out);

#endif
