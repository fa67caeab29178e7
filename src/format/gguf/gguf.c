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

static const struct {
  uint32_t code;
  SpDtype dtype;
} plain_types[] = {{0, SP_F32},  {1, SP_F16},  {24, SP_I8},  {25, SP_I16},
                   {26, SP_I32}, {27, SP_I64}, {28, SP_F64}, {30, SP_BF16}};

static const uint32_t block_codes[SP_BLOCK_TYPE_COUNT] = {
    [SP_Q4_0] = 2,  [SP_Q4_1] = 3,  [SP_Q5_0] = 6,  [SP_Q5_1] = 7,  [SP_Q8_0] = 8,
    [SP_Q2_K] = 10, [SP_Q3_K] = 11, [SP_Q4_K] = 12, [SP_Q5_K] = 13, [SP_Q6_K] = 14};

static const char *const unreadable_names[] = {
    [9] = "Q8_1",    [15] = "Q8_K",  [16] = "IQ2_XXS", [17] = "IQ2_XS", [18] = "IQ3_XXS", [19] = "IQ1_S",
    [20] = "IQ4_NL", [21] = "IQ3_S", [22] = "IQ2_S",   [23] = "IQ4_XS", [29] = "IQ1_M",   [34] = "TQ1_0",
    [35] = "TQ2_0",  [39] = "MXFP4", [40] = "NVFP4",   [41] = "Q1_0"};

SpGgufType sp_gguf_tensor_type(const SpRuntime *rt, uint32_t code) {
  for (size_t i = 0; i < SP_COUNT_OF(plain_types); i++)
    if (plain_types[i].code == code) return (SpGgufType){.dtype = plain_types[i].dtype};
  for (SpBlockId id = 0; id < SP_BLOCK_TYPE_COUNT; id++)
    if (block_codes[id] == code) return (SpGgufType){.dtype = SP_F32, .blocks = sp_block_type(rt->isa, id)};
  return (SpGgufType){SP_ANY_DTYPE, NULL,
                      code < SP_COUNT_OF(unreadable_names) ? unreadable_names[code] : NULL};
}

int sp_gguf_tensor_code(const SpRuntime *rt, SpDtype dtype, const SpBlockType *blocks) {
  for (SpBlockId id = 0; id < SP_BLOCK_TYPE_COUNT; id++)
    if (sp_block_type(rt->isa, id) == blocks) return (int)block_codes[id];
  for (size_t i = 0; i < SP_COUNT_OF(plain_types); i++)
    if (plain_types[i].dtype == dtype) return (int)plain_types[i].code;
  return -1;
}

bool sp_gguf_alignment(SpRuntime *rt, const SpMetadata *metadata, int64_t *alignment) {
  const SpMetaValue *value = sp_metadata_get(metadata, sp_string("general.alignment"));
  *alignment = !value ? DEFAULT_ALIGNMENT : value->scalar.kind == SP_INTEGER ? value->scalar.integer : 0;
  return (*alignment > 0 && *alignment <= MAX_ALIGNMENT && (*alignment & (*alignment - 1)) == 0) ||
         sp_fail(rt, "general.alignment must be a power of two, up to the limit of %d", MAX_ALIGNMENT);
}

static bool recognise(SpString head) { return sp_starts_with(head, SP_GGUF_MAGIC); }

const SpFormat sp_gguf = {"gguf", ".gguf ", NULL, recognise, sp_gguf_parse, &sp_gguf_encoder};
