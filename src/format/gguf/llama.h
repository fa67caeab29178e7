/* What llama.cpp expects of a model's entries. It goes by their names, so this holds for every architecture,
 * and for no file that names none. */
#ifndef SP_FORMAT_GGUF_LLAMA_H
#define SP_FORMAT_GGUF_LLAMA_H

#include "format/metadata.h"
#include "tensor/tensor.h"

static inline bool sp_names_architecture(const SpMetadata *metadata) {
  return sp_metadata_has(metadata, sp_string("general.architecture"));
}

/* For each of these, a zero must follow `name`. */

/* Whether llama-quantize leaves the entry as it is. */
bool sp_llama_spares(SpString name, const SpTensor *tensor);

/* The type to store the entry in: f32 for halves that llama.cpp would abort on, and otherwise its own. Fails
 * if llama.cpp could not compute with it. */
bool sp_llama_dtype(SpRuntime *rt, SpString name, const SpTensor *tensor, SpDtype *dtype);

#endif
