/* GGUF, llama.cpp's format. All numbers are little-endian, and a string is its u64 length and its bytes.
 *
 *   "GGUF", u32 version, u64 count of entries, u64 count of metadata
 *   metadata:  string key, u32 value type, value; a list is its u32 value type, u64 count and values
 *   entries:   string name, u32 rank, u64 sizes from the last to the first, u32 tensor type, u64 offset
 *   values:    from the next multiple of the alignment, each entry's padded to one
 *
 * This header is what the reader and the writer share. */
#ifndef SP_FORMAT_GGUF_GGUF_H
#define SP_FORMAT_GGUF_GGUF_H

#include "format/format.h"
#include "format/quantize.h"

#define SP_GGUF_MAGIC "GGUF"
#define SP_GGUF_VERSION 3
#define SP_GGUF_MAX_NAME 65535  /* bytes of a name or key */
#define SP_GGUF_TENSOR_TYPES 42 /* their codes are below this */

/* A file's codes for the values of metadata that are not scalars. */
enum { SP_GGUF_STRING = 8, SP_GGUF_LIST = 9 };

/* The type of a scalar of metadata with this code, or SP_ANY_DTYPE; and the reverse, or -1. */
SpDtype sp_gguf_scalar_dtype(uint32_t code);
int sp_gguf_scalar_code(SpDtype dtype);

/* How a tensor's values are stored. The dtype is SP_ANY_DTYPE if the code is unknown. */
typedef struct {
  SpDtype dtype; /* f32 for blocks */
  const SpBlockType *blocks;
  const char *unreadable; /* what to call blocks that we can only copy, or NULL */
  int file_type;          /* the general.file_type of a model that is mostly of this type, or -1 */
} SpGgufType;

SpGgufType sp_gguf_tensor_type(const SpRuntime *rt, uint32_t code);

/* The code of `blocks`, or of `dtype` if that is NULL; or -1. */
int sp_gguf_tensor_code(const SpRuntime *rt, SpDtype dtype, const SpBlockType *blocks);

/* From the metadata's general.alignment, or the default. */
bool sp_gguf_alignment(SpRuntime *rt, const SpMetadata *metadata, int64_t *alignment);

static inline int64_t sp_gguf_align(int64_t offset, int64_t alignment) {
  return sp_ceil_div(offset, alignment) * alignment;
}

static inline void sp_gguf_append_integer(SpText *text, uint64_t value, int size) {
  sp_append(text, (SpString){(const char *)&value, (size_t)size});
}

static inline void sp_gguf_append_string(SpText *text, SpString string) {
  sp_gguf_append_integer(text, string.length, 8);
  sp_append(text, string);
}

/* Appends the pairs, sorted, and adds their number to `*count`. */
bool sp_gguf_append_metadata(SpText *text, const SpMetadata *metadata, int64_t *count);

extern const SpEncoder sp_gguf_encoder;

#endif
