#include "graph/trace.h"
#include "graph/operation.h"
#include "tensor/tracer.h"

SpKernel *sp_kernel_new(SpRuntime *rt) {
  SpKernel *kernel = sp_alloc(rt, 1, sizeof *kernel);
  if (kernel) *kernel = (SpKernel){.references = 1};
  return kernel;
}

void sp_kernel_release(SpRuntime *rt, SpKernel *kernel) {
  if (--kernel->references > 0) return;
  while (kernel->traces) {
    SpTrace *trace = kernel->traces;
    kernel->traces = trace->next;
    sp_free(rt, trace);
  }
  sp_free(rt, kernel);
}

void sp_signature_of(const SpArgument *arguments, int count, SpSignature *signature) {
  /* Rank 0 matters to promotion only beside a higher rank. */
  bool any_dimensioned = false;
  for (int i = 0; i < count; i++) any_dimensioned |= arguments[i].tensor && arguments[i].tensor->rank > 0;
  signature->count = count;
  for (int i = 0; i < count; i++) {
    const SpTensor *tensor = arguments[i].tensor;
    if (tensor)
      signature->types[i] = (SpArgumentType){
          tensor->dtype, tensor->rank == 0 && any_dimensioned ? SP_RANK_ZERO : SP_DIMENSIONED};
    else
      signature->types[i] = (SpArgumentType){
          sp_number_kind(arguments[i].number) == SP_FLOATING ? SP_F32 : SP_I64, SP_LUA_NUMBER};
  }
}

static bool same_signature(const SpSignature *a, const SpSignature *b) {
  return a->count == b->count && memcmp(a->types, b->types, (size_t)a->count * sizeof *a->types) == 0;
}

SpTrace *sp_kernel_find(const SpKernel *kernel, const SpSignature *signature) {
  SpTrace *trace = kernel->traces;
  while (trace && !same_signature(&trace->signature, signature)) trace = trace->next;
  return trace;
}

SpTrace *sp_kernel_add(SpRuntime *rt, SpKernel *kernel, const SpSignature *signature, SpNode *const *results,
                       int count) {
  SpTrace *trace = sp_alloc(rt, 1, sizeof *trace);
  if (!trace) return NULL;
  SpIr *ir = &trace->ir;
  if (!sp_ir_of(rt, results, count, true, ir)) {
    sp_free(rt, trace);
    return NULL;
  }
  for (int i = 0; i < ir->inputs; i++) trace->input_sources[i] = sp_ir_input(ir, i)->parameter;
  for (int i = 0; i < ir->numbers; i++) {
    const SpNode *node = sp_ir_number(ir, i);
    trace->number_sources[i] = node->parameter;
    if (node->parameter < 0) trace->numbers[i] = node->number;
  }
  trace->signature = *signature;
  trace->result_count = count;
  for (int i = 0; i < count; i++) trace->results[i] = results[i]->dtype;
  trace->next = kernel->traces;
  return kernel->traces = trace;
}

static SpProgram *program_for(SpRuntime *rt, SpTrace *trace, SpTensor *const *outputs) {
  SpIrInstruction *stores = trace->ir.instructions + trace->ir.count - trace->result_count;
  for (int i = 0; i < trace->result_count; i++) {
    if (!sp_check_storable(rt, trace->results[i], outputs[i]->dtype)) return NULL;
    stores[i].dtype = (uint8_t)outputs[i]->dtype;
  }
  return sp_program_for(rt, &trace->ir);
}

bool sp_batch_add_trace(SpBatch *batch, SpTrace *trace, SpTensor *const *outputs, const SpArgument *arguments,
                        bool repeated, int64_t label) {
  SpTensor *tensors[SP_MAX_OUTPUTS + SP_MAX_ARGUMENTS];
  for (int i = 0; i < trace->result_count; i++) tensors[i] = outputs[i];
  for (int i = 0; i < trace->ir.inputs; i++)
    tensors[trace->result_count + i] = arguments[trace->input_sources[i]].tensor;
  if (repeated) return sp_batch_add(batch, batch->jobs[batch->job_count - 1].program, tensors, NULL, label);
  for (int i = 0; i < trace->ir.numbers; i++)
    if (trace->number_sources[i] >= 0) trace->numbers[i] = arguments[trace->number_sources[i]].number;
  SpProgram *program = program_for(batch->rt, trace, outputs);
  return program && sp_batch_add(batch, program, tensors, trace->numbers, label);
}
