#include "base/dtype.h"
#include "base/checked.h"

const SpDtypeTraits sp_dtypes[SP_DTYPE_COUNT + 1] = {
    [SP_F64] = {"f64", "float64", 8, SP_FLOATING, 0, 0},
    [SP_F32] = {"f32", "float32", 4, SP_FLOATING, 0, 0},
    [SP_F16] = {"f16", "float16", 2, SP_FLOATING, 0, 0},
    [SP_BF16] = {"bf16", "bfloat16", 2, SP_FLOATING, 0, 0},
    [SP_I64] = {"i64", "int64", 8, SP_INTEGER, INT64_MIN, INT64_MAX},
    [SP_I32] = {"i32", "int32", 4, SP_INTEGER, INT32_MIN, INT32_MAX},
    [SP_I16] = {"i16", "int16", 2, SP_INTEGER, INT16_MIN, INT16_MAX},
    [SP_I8] = {"i8", "int8", 1, SP_INTEGER, INT8_MIN, INT8_MAX},
    [SP_U8] = {"u8", "uint8", 1, SP_INTEGER, 0, UINT8_MAX},
    [SP_BOOL] = {"bool", "boolean", 1, SP_BOOLEAN, 0, 1},
    [SP_U16] = {"u16", "uint16", 2, SP_INTEGER, 0, UINT16_MAX},
    [SP_U32] = {"u32", "uint32", 4, SP_INTEGER, 0, UINT32_MAX},
    [SP_U64] = {"u64", "uint64", 8, SP_INTEGER, 0, INT64_MAX},
    [SP_F8_E4M3] = {"f8_e4m3", "float8_e4m3fn", 1, SP_FLOATING, 0, 0},
    [SP_F8_E5M2] = {"f8_e5m2", "float8_e5m2", 1, SP_FLOATING, 0, 0},
    [SP_F8_E8M0] = {"f8_e8m0", "float8_e8m0fnu", 1, SP_OPAQUE, 0, 0},
    [SP_F8_E4M3FNUZ] = {"f8_e4m3fnuz", "float8_e4m3fnuz", 1, SP_OPAQUE, 0, 0},
    [SP_F8_E5M2FNUZ] = {"f8_e5m2fnuz", "float8_e5m2fnuz", 1, SP_OPAQUE, 0, 0},
    [SP_C64] = {"c64", "complex64", 8, SP_OPAQUE, 0, 0},
    [SP_ANY_DTYPE] = {"any", "any", 1, SP_OPAQUE, 0, 0},
};

SpDtype sp_dtype_named(SpString name) {
  static const struct {
    const char *name;
    SpDtype dtype;
  } aliases[] = {{"double", SP_F64}, {"float", SP_F32}, {"half", SP_F16}, {"long", SP_I64}, {"int", SP_I32},
                 {"short", SP_I16},  {"byte", SP_U8},   {"fp64", SP_F64}, {"fp32", SP_F32}, {"fp16", SP_F16}};
  for (SpDtype dtype = 0; dtype < SP_DTYPE_COUNT; dtype++)
    if (sp_same_string(name, sp_string(sp_dtypes[dtype].name)) ||
        sp_same_string(name, sp_string(sp_dtypes[dtype].long_name)))
      return dtype;
  for (size_t i = 0; i < SP_COUNT_OF(aliases); i++)
    if (sp_same_string(name, sp_string(aliases[i].name))) return aliases[i].dtype;
  return SP_ANY_DTYPE;
}

bool sp_check_converts(SpRuntime *rt, SpDtype dtype) {
  return dtype < SP_CONVERTING_DTYPES ||
         sp_fail(rt, "%s values can only be loaded, moved and saved", sp_dtype_name(dtype));
}

bool sp_check_computes(SpRuntime *rt, SpDtype dtype) {
  if (dtype < SP_COMPUTING_DTYPES) return true;
  return sp_check_converts(rt, dtype) &&
         sp_fail(rt, "%s values do not compute; convert them first, as with to(\"%s\")", sp_dtype_name(dtype),
                 sp_is_float(dtype) ? "f32" : "i64");
}

SpDtype sp_promote(SpDtype a, SpDtype b) {
  if (a == b) return a;
  if (sp_kind(a) != sp_kind(b)) return sp_kind(a) > sp_kind(b) ? a : b;
  if (sp_dtype_size(a) != sp_dtype_size(b)) return sp_dtype_size(a) > sp_dtype_size(b) ? a : b;
  return sp_is_float(a) ? SP_F32 : SP_I16; /* f16 with bf16, or i8 with u8 */
}
