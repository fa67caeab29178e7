/* Writing a tensor as quantized blocks. Reading them is part of read.c. */
#ifndef SP_FORMAT_QUANTIZE_H
#define SP_FORMAT_QUANTIZE_H

#include "io/sink.h"
#include "kernel/blocks.h"

/* The type of this name, in either case, among those that can be written. NULL on failure. */
const SpBlockType *sp_quantization_named(SpRuntime *rt, SpString name);

/* Whether rows of this shape are whole blocks. */
static inline bool sp_has_whole_blocks(const SpBlockType *type, int rank, const int64_t *shape) {
  return rank > 0 && shape[rank - 1] % type->length == 0;
}

/* The same, but it fails if not. */
bool sp_check_whole_blocks(SpRuntime *rt, const SpBlockType *type, int rank, const int64_t *shape);

/* The bytes that `count` values take, which are whole blocks. */
static inline int64_t sp_quantized_size(const SpBlockType *type, int64_t count) {
  return count / type->length * type->size;
}

/* Fails unless the tensor is floating, its rows are whole blocks, and the blocks can hold its values. */
bool sp_write_quantized(SpRuntime *rt, SpSink *sink, int64_t offset, const SpTensor *tensor,
                        const SpBlockType *type);

#endif
