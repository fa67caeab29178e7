#include "ops/elementwise/eager.h"
#include "kernel/convert.h"
#include "ops/elementwise/rules.h"
#include "ops/operator.h"
#include "tensor/copy/copy.h"
#include "tensor/overlap.h"
#include "tensor/tracer.h"
#include "tensor/view.h"
#include "tensor/write.h"

/* The program that reads a tensor, or takes a number, of one type and stores it as another. */
static SpProgram *store_program(SpRuntime *rt, SpOp source, SpDtype from, SpDtype to) {
  SpIr ir;
  ir.count = 2;
  ir.outputs = 1;
  ir.inputs = source == SP_OP_INPUT;
  ir.numbers = source == SP_OP_NUMBER;
  SpCategory category = source == SP_OP_NUMBER ? SP_LUA_NUMBER : SP_DIMENSIONED;
  ir.instructions[0] =
      (SpIrInstruction){.op = (uint8_t)source, .dtype = (uint8_t)from, .category = (uint8_t)category};
  ir.instructions[1] = (SpIrInstruction){.op = SP_OP_OUTPUT, .dtype = (uint8_t)to};
  return sp_program_for(rt, &ir);
}

bool sp_batch_add_copy(SpBatch *batch, SpTensor *to, SpTensor *from, int64_t label) {
  SpRuntime *rt = batch->rt;
  if (from->dtype != to->dtype && !(sp_check_converts(rt, from->dtype) && sp_check_converts(rt, to->dtype)))
    return false;
  SpProgram *program = store_program(rt, SP_OP_INPUT, from->dtype, to->dtype);
  SpTensor *tensors[] = {to, from};
  SpScalar none = {0};
  return program && sp_batch_add(batch, program, tensors, &none, label);
}

static bool add_clearing(SpBatch *batch, SpTensor *tensor, int64_t label) {
  SpScalar zero = sp_integer(0);
  SpProgram *program =
      store_program(batch->rt, SP_OP_NUMBER, SP_I64, sp_dtype_size(tensor->dtype) == 1 ? SP_U8 : SP_U64);
  return program && sp_batch_add(batch, program, &tensor, &zero, label);
}

static bool infer_stored(SpRuntime *rt, const SpCall *call, SpResultType *result) {
  *result = (SpResultType){.dtype = *(const SpDtype *)call->attributes};
  return sp_check_converts(rt, result->dtype);
}

static bool run_stored(SpRuntime *rt, const SpCall *call) {
  const SpTensor *number = call->inputs[0], *result = call->results[0];
  return sp_store_element(rt, result->dtype, sp_data(result),
                          sp_load_element(number->dtype, sp_data(number)));
}

/* Whether an integer type holds a run-time number shows only when the function runs. */
static bool add_checked_fill(SpBatch *batch, SpTensor *tensor, SpTensor *number, int64_t label) {
  static const SpOperator store = {.name = "number",
                                   .attribute_bytes = sizeof(SpDtype),
                                   .result_count = 1,
                                   .infer = infer_stored,
                                   .run = run_stored,
                                   .can_fail = true};
  SpTensor *stored = sp_apply(batch->rt, &store, &tensor->dtype, &number, 1);
  bool added = stored && sp_batch_add_copy(batch, tensor, stored, label);
  sp_tensor_release(batch->rt, stored);
  return added;
}

bool sp_batch_add_fill(SpBatch *batch, SpTensor *tensor, SpScalar value, int64_t label) {
  /* Types that cannot be written still have a zero: all bits clear. */
  if (sp_kind(tensor->dtype) == SP_OPAQUE && value.integer == 0) return add_clearing(batch, tensor, label);
  uint64_t element = 0;
  if (!sp_is_traced_number(value)) {
    if (!sp_store_element(batch->rt, tensor->dtype, &element, value)) return false;
  } else if (!sp_is_float(tensor->dtype) && tensor->dtype != value.traced->dtype) {
    return add_checked_fill(batch, tensor, value.traced, label);
  } else if (!sp_check_converts(batch->rt, tensor->dtype)) {
    return false;
  }
  SpProgram *program = store_program(batch->rt, SP_OP_NUMBER, SP_F32, tensor->dtype);
  return program && sp_batch_add(batch, program, &tensor, &value, label);
}

static bool run_and_clear(SpBatch *batch, bool added) {
  bool ok = added && sp_batch_run(batch);
  sp_batch_clear(batch);
  return ok;
}

SpTensor *sp_convert(SpRuntime *rt, SpTensor *tensor, SpDtype dtype) {
  if (tensor->dtype == dtype) return sp_clone(rt, tensor);
  SpBatch batch = {.rt = rt};
  SpTensor *result = sp_tensor_new(rt, dtype, tensor->rank, tensor->shape);
  if (result && run_and_clear(&batch, sp_batch_add_copy(&batch, result, tensor, 0))) return result;
  sp_tensor_release(rt, result);
  return NULL;
}

bool sp_assign(SpRuntime *rt, SpTensor *to, SpTensor *from) {
  if (!sp_check_storable(rt, from->dtype, to->dtype) || !sp_check_broadcasts(rt, from, to->rank, to->shape))
    return false;
  if (from->dtype == to->dtype && sp_same_shape(from, to) && !sp_may_overlap(from, to)) {
    return sp_will_overwrite(rt, to) && sp_copy(rt, to, from);
  }
  SpBatch batch = {.rt = rt, .in_place = true};
  return run_and_clear(&batch, sp_batch_add_copy(&batch, to, from, 0));
}

bool sp_fill(SpRuntime *rt, SpTensor *tensor, SpScalar value) {
  SpBatch batch = {.rt = rt, .in_place = true};
  return run_and_clear(&batch, sp_batch_add_fill(&batch, tensor, value, 0));
}

#define ARANGE_BLOCK 512

typedef struct {
  const SpTensor *tensor;
  SpLoop convert;
} Arange;

static void count_up(void *context, int64_t first, int64_t end, SP_UNUSED void *scratch) {
  const Arange *arange = context;
  int64_t block[ARANGE_BLOCK];
  for (int64_t at = first, n = 0; at < end; at += n) {
    n = sp_min(ARANGE_BLOCK, end - at);
    for (int64_t i = 0; i < n; i++) block[i] = at + i;
    arange->convert(sp_data(arange->tensor) + at * sp_dtype_size(arange->tensor->dtype), block, NULL, NULL,
                    n);
  }
}

static bool infer_arange(SP_UNUSED SpRuntime *rt, const SpCall *call, SpResultType *result) {
  *result = *(const SpResultType *)call->attributes;
  return true;
}

static bool run_arange(SpRuntime *rt, const SpCall *call) {
  const SpTensor *tensor = call->results[0];
  Arange arange = {tensor, sp_convert_loop(rt->isa, SP_I64, tensor->dtype)};
  return sp_parallel_for(rt, &(SpParallelLoop){.count = tensor->count, .cost = 8 * tensor->count}, NULL,
                         count_up, &arange);
}

SpTensor *sp_arange(SpRuntime *rt, int64_t count, SpDtype dtype) {
  static const SpOperator arange = {.name = "arange",
                                    .attribute_bytes = sizeof(SpResultType),
                                    .result_count = 1,
                                    .infer = infer_arange,
                                    .run = run_arange};
  uint64_t last = 0;
  if (!sp_store_element(rt, dtype, &last, sp_integer(sp_max(count - 1, 0)))) return NULL;
  return sp_apply(rt, &arange, &(SpResultType){dtype, {1, {count}}}, NULL, 0);
}
