/* Single elements, to and from the numbers that Lua has. */
#include "base/dtype.h"
#include "base/fenv.h"
#include "base/minifloat.h"

#include <inttypes.h>
#include <math.h>

static double load_real(SpDtype dtype, const void *element) {
  switch (dtype) {
  case SP_F64: return *(const double *)element;
  case SP_F32: return *(const float *)element;
  case SP_F16: return sp_from_f16(*(const uint16_t *)element);
  case SP_BF16: return sp_from_bf16(*(const uint16_t *)element);
  case SP_F8_E4M3: return sp_from_e4m3(*(const uint8_t *)element);
  default: return sp_from_e5m2(*(const uint8_t *)element);
  }
}

SpScalar sp_load_element(SpDtype dtype, const void *element) {
  switch (dtype) {
  case SP_I64: return sp_integer(*(const int64_t *)element);
  case SP_I32: return sp_integer(*(const int32_t *)element);
  case SP_I16: return sp_integer(*(const int16_t *)element);
  case SP_I8: return sp_integer(*(const int8_t *)element);
  case SP_U8: return sp_integer(*(const uint8_t *)element);
  case SP_U16: return sp_integer(*(const uint16_t *)element);
  case SP_U32: return sp_integer(*(const uint32_t *)element);
  case SP_BOOL: return sp_boolean(*(const uint8_t *)element != 0);
  case SP_U64: {
    uint64_t value = *(const uint64_t *)element;
    return value > INT64_MAX ? sp_real((double)value) : sp_integer((int64_t)value);
  }
  default: {
    SpFloatMode host = sp_enter_ieee();
    volatile double real = load_real(dtype, element);
    sp_leave_ieee(host);
    return sp_real(real);
  }
  }
}

static void store_real(SpDtype dtype, void *element, SpScalar value) {
  float single = value.kind == SP_FLOATING ? (float)value.real : (float)value.integer;
  switch (dtype) {
  case SP_F64: *(double *)element = sp_as_real(value); break;
  case SP_F32: *(float *)element = single; break;
  case SP_F16: *(uint16_t *)element = sp_to_f16(single); break;
  case SP_BF16: *(uint16_t *)element = sp_to_bf16(single); break;
  case SP_F8_E4M3: *(uint8_t *)element = sp_to_e4m3(single); break;
  default: *(uint8_t *)element = sp_to_e5m2(single); break;
  }
}

static bool store_integer(SpRuntime *rt, SpDtype dtype, void *element, SpScalar value) {
  int64_t integer = value.integer;
  if (value.kind == SP_FLOATING) {
    if (dtype == SP_U64 && value.real >= 0x1p63 && value.real < 0x1p64) {
      *(uint64_t *)element = (uint64_t)value.real;
      return true;
    }
    if (!(value.real >= -0x1p63 && value.real < 0x1p63) || value.real != floor(value.real))
      return sp_fail(rt, "%s cannot hold %s", sp_dtype_name(dtype), sp_number_text(value.real, 14).text);
    integer = (int64_t)value.real;
  }
  if (integer < sp_dtypes[dtype].min || integer > sp_dtypes[dtype].max)
    return sp_fail(rt, "%s cannot hold %" PRId64, sp_dtype_name(dtype), integer);
  switch (sp_dtype_size(dtype)) {
  case 1: *(uint8_t *)element = (uint8_t)integer; break;
  case 2: *(uint16_t *)element = (uint16_t)integer; break;
  case 4: *(uint32_t *)element = (uint32_t)integer; break;
  default: *(int64_t *)element = integer; break;
  }
  return true;
}

bool sp_store_element(SpRuntime *rt, SpDtype dtype, void *element, SpScalar value) {
  if (sp_kind(dtype) == SP_OPAQUE) return sp_check_converts(rt, dtype);
  if (sp_kind(dtype) == SP_INTEGER) return store_integer(rt, dtype, element, value);
  SpFloatMode host = sp_enter_ieee();
  volatile SpScalar held = value;
  if (dtype == SP_BOOL)
    *(uint8_t *)element = sp_as_real(held) != 0;
  else
    store_real(dtype, element, held);
  sp_leave_ieee(host);
  return true;
}
