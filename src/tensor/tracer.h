/* While a compiled function is traced, new tensors are stand-ins: they have a type, a shape and strides, so
 * views and checks work as ever, but no memory. Whatever would compute goes to the runtime's tracer instead.
 * graph/trace.c has the one tracer that there is. */
#ifndef SP_TENSOR_TRACER_H
#define SP_TENSOR_TRACER_H

#include "tensor/tensor.h"

#include <math.h>

struct SpCall;
struct SpProgram;

typedef struct SpTracer {
  uint64_t serial;

  /* A new storage without memory. */
  SpStorage *(*stand_in)(SpRuntime *rt, int64_t bytes);

  /* Notes that the function has made this storage, and filled it itself. */
  bool (*literal)(SpRuntime *rt, SpStorage *storage);

  bool (*copy)(SpRuntime *rt, const SpTensor *to, const SpTensor *from);

  bool (*call)(SpRuntime *rt, const struct SpCall *call);

  /* One job of a batch. An output that is not to be written is NULL, and all may be that or empty. */
  bool (*job)(SpRuntime *rt, const struct SpProgram *program, SpTensor *const *tensors,
              const SpScalar *numbers);

  /* Notes that what the function does depends on which of these are tied. */
  bool (*ties)(SpRuntime *rt, SpTensor *const *tensors, int64_t count);

  /* Has a new rank-0 stand-in of f64 or i64 stand for a Lua number. */
  void (*number)(SpTensor *tensor);
} SpTracer;

/* A number whose value is known only when the function runs. It borrows a tensor that `is_number`. */
static inline SpScalar sp_traced_number(SpTensor *tensor) {
  return (SpScalar){.kind = SP_TRACED, .traced = tensor};
}

static inline bool sp_is_traced_number(SpScalar number) { return number.kind == SP_TRACED; }

/* The values that flags and guards compare with, which a traced function gets as they are: 0, 1, the
 * infinities and NaN. */
static inline bool sp_is_sentinel(SpScalar number) {
  if (number.kind == SP_FLOATING) return number.real == 0 || number.real == 1 || !isfinite(number.real);
  return !sp_is_traced_number(number) && (number.integer == 0 || number.integer == 1);
}

static inline SpKind sp_number_kind(SpScalar number) {
  return sp_is_traced_number(number) ? sp_kind(number.traced->dtype) : number.kind;
}

#endif
