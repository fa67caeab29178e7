/* While a compiled function is traced, whatever would compute is handed to the runtime's tracer instead. The
 * tensors are ordinary ones, so views and checks work as ever, but nothing fills or reads their memory.
 * graph/trace.c has the one tracer that there is. */
#ifndef SP_TENSOR_TRACER_H
#define SP_TENSOR_TRACER_H

#include "tensor/tensor.h"

struct SpCall;
struct SpProgram;

typedef struct SpTracer {
  uint64_t serial;

  /* sp_copy cannot fail, so if this does, the trace fails when it ends. */
  void (*copy)(SpRuntime *rt, const SpTensor *to, const SpTensor *from);

  bool (*call)(SpRuntime *rt, const struct SpCall *call);

  /* One job of a batch. An output that is not to be written is NULL. */
  bool (*job)(SpRuntime *rt, const struct SpProgram *program, SpTensor *const *tensors,
              const SpScalar *numbers);

  /* Has a rank-0 tensor of f64 or i64 stand for a Lua number from now on. */
  bool (*number)(SpRuntime *rt, SpTensor *tensor);
} SpTracer;

#define SP_NO_VALUES                                                                                         \
  "tensors have no values while a compiled function is traced; keep to tensor operations, with sp.where in " \
  "place of a branch"

/* Fails while a function is traced. */
static inline bool sp_check_has_values(SpRuntime *rt) { return !rt->tracer || sp_fail(rt, SP_NO_VALUES); }

/* A number whose value is known only when the function runs. It borrows a tensor that `is_number`. */
static inline SpScalar sp_traced_number(SpTensor *tensor) {
  return (SpScalar){.kind = SP_TRACED, .traced = tensor};
}

static inline bool sp_is_traced_number(SpScalar number) { return number.kind == SP_TRACED; }

static inline SpKind sp_number_kind(SpScalar number) {
  return sp_is_traced_number(number) ? sp_kind(number.traced->dtype) : number.kind;
}

#endif
