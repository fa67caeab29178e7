/* Element types, and single elements of them. */
#ifndef SP_BASE_DTYPE_H
#define SP_BASE_DTYPE_H

#include "base/text.h"

typedef enum {
  /* These compute. */
  SP_F64,
  SP_F32,
  SP_F16,
  SP_BF16,
  SP_I64,
  SP_I32,
  SP_I16,
  SP_I8,
  SP_U8,
  SP_BOOL, /* any byte but zero is true: files hold such bytes */
  /* These convert. */
  SP_U16,
  SP_U32,
  SP_U64,
  SP_F8_E4M3,
  SP_F8_E5M2,
  /* These only move. */
  SP_F8_E8M0,
  SP_F8_E4M3FNUZ,
  SP_F8_E5M2FNUZ,
  SP_C64,
  SP_ANY_DTYPE, /* in a layout that does not say, and for "no such type" */
} SpDtype;

#define SP_DTYPE_COUNT SP_ANY_DTYPE
#define SP_COMPUTING_DTYPES SP_U16
#define SP_CONVERTING_DTYPES SP_F8_E8M0

/* In the order of promotion. */
/* No type is of the kind SP_TRACED, which marks an SpScalar that is known only when a compiled function runs.
 */
typedef enum { SP_BOOLEAN, SP_INTEGER, SP_FLOATING, SP_OPAQUE, SP_TRACED } SpKind;

typedef struct {
  const char *name;
  const char *long_name;
  int size;
  SpKind kind;
  int64_t min, max; /* of an integer type */
} SpDtypeTraits;

extern const SpDtypeTraits sp_dtypes[SP_DTYPE_COUNT + 1];

static inline const char *sp_dtype_name(SpDtype dtype) { return sp_dtypes[dtype].name; }
static inline int sp_dtype_size(SpDtype dtype) { return sp_dtypes[dtype].size; }
static inline SpKind sp_kind(SpDtype dtype) { return sp_dtypes[dtype].kind; }
static inline bool sp_is_float(SpDtype dtype) { return sp_kind(dtype) == SP_FLOATING; }
static inline bool sp_is_half(SpDtype dtype) { return dtype == SP_F16 || dtype == SP_BF16; }

/* SP_ANY_DTYPE if no type has this name. */
SpDtype sp_dtype_named(SpString name);

/* Each fails, with advice, unless the type can do that. */
bool sp_check_computes(SpRuntime *rt, SpDtype dtype);
bool sp_check_converts(SpRuntime *rt, SpDtype dtype);

/* PyTorch's promotion of two computing types. */
SpDtype sp_promote(SpDtype a, SpDtype b);

/* A Lua number or boolean. */
typedef struct {
  SpKind kind;
  union {
    int64_t integer; /* 0 or 1 for a boolean */
    double real;
    struct SpTensor *traced; /* see tensor/tracer.h */
  };
} SpScalar;

static inline SpScalar sp_integer(int64_t value) { return (SpScalar){.kind = SP_INTEGER, .integer = value}; }
static inline SpScalar sp_real(double value) { return (SpScalar){.kind = SP_FLOATING, .real = value}; }
static inline SpScalar sp_boolean(bool value) { return (SpScalar){.kind = SP_BOOLEAN, .integer = value}; }
static inline double sp_as_real(SpScalar s) { return s.kind == SP_FLOATING ? s.real : (double)s.integer; }

/* Reads one element of a converting type. A u64 past the range of i64 comes as a real. */
SpScalar sp_load_element(SpDtype dtype, const void *element);

/* Writes one element. Fails, writing nothing, on a value that an integer type cannot hold exactly. */
bool sp_store_element(SpRuntime *rt, SpDtype dtype, void *element, SpScalar value);

#endif
