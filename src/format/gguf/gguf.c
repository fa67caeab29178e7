#include "format/gguf/gguf.h"

#define DEFAULT_ALIGNMENT 32
#define MAX_ALIGNMENT (1 << 20)

static const SpDtype scalar_dtypes[] = {SP_U8,   SP_I8,        SP_U16,       SP_I16, SP_U32, SP_I32, SP_F32,
                                        SP_BOOL, SP_ANY_DTYPE, SP_ANY_DTYPE, SP_U64, SP_I64, SP_F64};

SpDtype sp_gguf_scalar_dtype(uint32_t code) {
  return code < SP_COUNT_OF(scalar_dtypes) ? scalar_dtypes[code] : SP_ANY_DTYPE;
}

int sp_gguf_scalar_code(SpDtype dtype) {
  for (size_t code = 0; code < SP_COUNT_OF(scalar_dtypes); code++)
    if (scalar_dtypes[code] == dtype) return (int)code;
  return -1;
}

/* By a file's code for it: a type of tensor, and the general.file_type of a model that is mostly of that
 * type. */
#define PLAIN(DTYPE, FILE_TYPE)                                                                              \
  { .known = true, .dtype = (DTYPE), .file_type = (FILE_TYPE) }
#define BLOCKS(ID, FILE_TYPE)                                                                                \
  { .known = true, .dtype = SP_ANY_DTYPE, .id = (ID), .file_type = (FILE_TYPE) }
#define UNREADABLE(NAME, LENGTH, SIZE, FILE_TYPE)                                                            \
  {                                                                                                          \
    .known = true, .unreadable = "of type " #NAME, .blocks = {#NAME, LENGTH, SIZE, NULL, NULL},              \
    .file_type = (FILE_TYPE)                                                                                 \
  }

static const struct {
  bool known;
  SpDtype dtype;
  SpBlockId id;
  int file_type;
  const char *unreadable;
  SpBlockType blocks; /* of an unreadable type, which can still be copied */
} tensor_types[SP_GGUF_TENSOR_TYPES] = {
    [0] = PLAIN(SP_F32, 0),
    [1] = PLAIN(SP_F16, 1),
    [2] = BLOCKS(SP_Q4_0, 2),
    [3] = BLOCKS(SP_Q4_1, 3),
    [6] = BLOCKS(SP_Q5_0, 8),
    [7] = BLOCKS(SP_Q5_1, 9),
    [8] = BLOCKS(SP_Q8_0, 7),
    [9] = UNREADABLE(Q8_1, 32, 36, -1),
    [10] = BLOCKS(SP_Q2_K, 10),
    [11] = BLOCKS(SP_Q3_K, 12),
    [12] = BLOCKS(SP_Q4_K, 15),
    [13] = BLOCKS(SP_Q5_K, 17),
    [14] = BLOCKS(SP_Q6_K, 18),
    [15] = UNREADABLE(Q8_K, 256, 292, -1),
    [16] = UNREADABLE(IQ2_XXS, 256, 66, 19),
    [17] = UNREADABLE(IQ2_XS, 256, 74, 20),
    [18] = UNREADABLE(IQ3_XXS, 256, 98, 23),
    [19] = UNREADABLE(IQ1_S, 256, 50, 24),
    [20] = UNREADABLE(IQ4_NL, 32, 18, 25),
    [21] = UNREADABLE(IQ3_S, 256, 110, 26),
    [22] = UNREADABLE(IQ2_S, 256, 82, 29),
    [23] = UNREADABLE(IQ4_XS, 256, 136, 30),
    [24] = PLAIN(SP_I8, -1),
    [25] = PLAIN(SP_I16, -1),
    [26] = PLAIN(SP_I32, -1),
    [27] = PLAIN(SP_I64, -1),
    [28] = PLAIN(SP_F64, -1),
    [29] = UNREADABLE(IQ1_M, 256, 56, 31),
    [30] = PLAIN(SP_BF16, 32),
    [34] = UNREADABLE(TQ1_0, 256, 54, 36),
    [35] = UNREADABLE(TQ2_0, 256, 66, 37),
    [39] = UNREADABLE(MXFP4, 32, 17, 38),
    [40] = UNREADABLE(NVFP4, 64, 36, 39),
    [41] = UNREADABLE(Q1_0, 128, 18, 40),
};

SpGgufType sp_gguf_tensor_type(const SpRuntime *rt, uint32_t code) {
  if (code >= SP_GGUF_TENSOR_TYPES || !tensor_types[code].known)
    return (SpGgufType){SP_ANY_DTYPE, NULL, NULL, -1};
  SpGgufType type = {SP_F32, NULL, tensor_types[code].unreadable, tensor_types[code].file_type};
  if (type.unreadable)
    type.blocks = &tensor_types[code].blocks;
  else if (tensor_types[code].dtype == SP_ANY_DTYPE)
    type.blocks = sp_block_type(rt->isa, tensor_types[code].id);
  else
    type.dtype = tensor_types[code].dtype;
  return type;
}

int sp_gguf_tensor_code(const SpRuntime *rt, SpDtype dtype, const SpBlockType *blocks) {
  for (int code = 0; code < SP_GGUF_TENSOR_TYPES; code++) {
    SpGgufType type = sp_gguf_tensor_type(rt, (uint32_t)code);
    if (type.blocks == blocks && (blocks || type.dtype == dtype)) return code;
  }
  return -1;
}

bool sp_gguf_alignment(SpRuntime *rt, const SpMetadata *metadata, int64_t *alignment) {
  const SpMetaValue *value = sp_metadata_get(metadata, sp_string("general.alignment"));
  *alignment = !value ? DEFAULT_ALIGNMENT : value->scalar.kind == SP_INTEGER ? value->scalar.integer : 0;
  return (*alignment > 0 && *alignment <= MAX_ALIGNMENT && (*alignment & (*alignment - 1)) == 0) ||
         sp_fail(rt, "general.alignment must be a power of two, up to the limit of %d", MAX_ALIGNMENT);
}
