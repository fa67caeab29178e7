#include "ops/operator.h"
#include "base/fenv.h"
#include "ops/elementwise/eager.h"
#include "tensor/overlap.h"
#include "tensor/tracer.h"
#include "tensor/write.h"

const SpAttribute sp_leading_dimension[] = {{"d", SP_DIMENSION_ATTRIBUTE, 0}, {0}};

void *sp_new_plan(SpRuntime *rt, SpCall *call, size_t bytes) {
  return call->plan = sp_alloc_zeroed(rt, 1, bytes);
}

static bool has_work(const SpCall *call) {
  for (int i = 0; i < call->op->result_count; i++)
    if (call->results[i]->count > 0) return true;
  return call->op->updates_first_input;
}

bool sp_plan_call(SpRuntime *rt, SpCall *call) {
  return !call->op->plan || !has_work(call) || call->op->plan(rt, call);
}

bool sp_run_call(SpRuntime *rt, const SpCall *call) {
  if (!has_work(call)) return true;
  SpFloatMode host = sp_enter_ieee();
  bool ok = call->op->run(rt, call);
  sp_leave_ieee(host);
  return ok;
}

void sp_release_plan(SpRuntime *rt, SpCall *call) {
  if (call->plan && call->op->release) call->op->release(rt, call->plan);
  sp_free(rt, call->plan);
  call->plan = NULL;
  call->scratch_bytes = 0;
}

static bool plan_and_run(SpRuntime *rt, SpCall *call) {
  if (rt->tracer) return rt->tracer->call(rt, call);
  bool ok = sp_plan_call(rt, call);
  char *block = NULL;
  if (ok && call->scratch_bytes > 0) {
    block = sp_alloc(rt, call->scratch_bytes + SP_CACHE_LINE, 1);
    ok = block != NULL;
    if (ok) call->scratch = block + -(uintptr_t)block % SP_CACHE_LINE;
  }
  ok = ok && sp_run_call(rt, call);
  sp_free(rt, block);
  sp_release_plan(rt, call);
  return ok;
}

static bool run_into_new(SpRuntime *rt, SpCall *call, const SpResultType *types) {
  bool ok = true;
  for (int i = 0; ok && i < call->op->result_count; i++) {
    call->results[i] = sp_tensor_new(rt, types[i].dtype, types[i].shape.rank, types[i].shape.sizes);
    ok = call->results[i] != NULL;
  }
  if (ok && plan_and_run(rt, call)) return true;
  for (int i = 0; i < SP_MAX_RESULTS; i++) sp_tensor_release(rt, call->results[i]);
  return false;
}

bool sp_apply_all(SpRuntime *rt, const SpOperator *op, const void *attributes, SpTensor *const *inputs,
                  int64_t input_count, SpTensor **results) {
  SpCall call = {.op = op, .attributes = attributes, .input_count = input_count, .inputs = inputs};
  SpResultType types[SP_MAX_RESULTS];
  if (!op->infer(rt, &call, types) || !run_into_new(rt, &call, types)) return false;
  for (int i = 0; i < op->result_count; i++) results[i] = call.results[i];
  return true;
}

SpTensor *sp_apply(SpRuntime *rt, const SpOperator *op, const void *attributes, SpTensor *const *inputs,
                   int64_t input_count) {
  SpTensor *results[SP_MAX_RESULTS] = {NULL};
  if (!sp_apply_all(rt, op, attributes, inputs, input_count, results)) return NULL;
  for (int i = 1; i < SP_MAX_RESULTS; i++) sp_tensor_release(rt, results[i]);
  return results[0];
}

static bool can_write_directly(const SpCall *call, const SpResultType *type, const SpTensor *out) {
  for (int64_t i = 0; i < call->input_count; i++)
    if (call->inputs[i] && sp_may_overlap(call->inputs[i], out)) return false;
  return out->contiguous && out->dtype == type->dtype;
}

bool sp_apply_into(SpRuntime *rt, const SpOperator *op, const void *attributes, SpTensor *const *inputs,
                   int64_t input_count, SpTensor *out) {
  SpCall call = {.op = op, .attributes = attributes, .input_count = input_count, .inputs = inputs};
  SpResultType type;
  if (!op->infer(rt, &call, &type)) return false;
  if (!sp_check_shape(rt, out, type.shape.rank, type.shape.sizes) || !sp_will_overwrite(rt, out))
    return sp_context(rt, "destination");
  if (can_write_directly(&call, &type, out)) {
    call.results[0] = out;
    return plan_and_run(rt, &call);
  }
  if (!run_into_new(rt, &call, &type)) return false;
  bool ok = sp_assign(rt, out, call.results[0]);
  sp_tensor_release(rt, call.results[0]);
  return ok;
}
