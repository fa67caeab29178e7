#include "expr/kernel.h"
#include "expr/operation.h"
#include "tensor/tracer.h"

SpKernel *sp_kernel_new(SpRuntime *rt, bool may_compare) {
  SpKernel *kernel = sp_alloc(rt, 1, sizeof *kernel);
  if (kernel) *kernel = (SpKernel){.references = 1, .may_compare = may_compare};
  return kernel;
}

void sp_kernel_release(SpRuntime *rt, SpKernel *kernel) {
  if (--kernel->references > 0) return;
  while (kernel->variants) {
    SpVariant *variant = kernel->variants;
    kernel->variants = variant->next;
    sp_free(rt, variant);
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

static bool takes_numbers(const SpVariant *variant, const SpArgument *arguments) {
  for (int i = 0; i < variant->signature.count; i++) {
    if (variant->signature.types[i].category != SP_LUA_NUMBER) continue;
    SpScalar number = arguments[i].number;
    bool takes = variant->by_value >> i & 1
                     ? number.kind == variant->values[i].kind && number.integer == variant->values[i].integer
                     : sp_is_traced_number(number) || !(variant->unread >> i & 1 || sp_is_sentinel(number));
    if (!takes) return false;
  }
  return true;
}

SpVariant *sp_kernel_find(const SpKernel *kernel, const SpSignature *signature, const SpArgument *arguments) {
  for (SpVariant *variant = kernel->variants; variant; variant = variant->next)
    if (same_signature(&variant->signature, signature) &&
        (!kernel->may_compare || takes_numbers(variant, arguments)))
      return variant;
  return NULL;
}

static uint64_t parameters_under(SpNode *node, uint64_t epoch) {
  if (node->epoch == epoch) return 0;
  node->epoch = epoch;
  uint64_t parameters = node->parameter < 0 ? 0 : (uint64_t)1 << node->parameter;
  for (int i = 0; i < 3 && node->operands[i]; i++) parameters |= parameters_under(node->operands[i], epoch);
  return parameters;
}

/* The arguments behind each number that was worked out and then not used, as in `n % 2 == 0`. */
static uint64_t find_dropped(SpRuntime *rt, SpNode *const *results, int count) {
  uint64_t epoch = ++rt->last_epoch, dropped = 0;
  for (SpPendingRead *read = rt->recording->pending; read; read = read->next) {
    SpNode *node = (SpNode *)read;
    bool is_used = !node->is_kept || node->users > 0;
    for (int i = 0; i < count; i++) is_used |= node == results[i];
    if (!is_used) dropped |= parameters_under(node, epoch);
  }
  return dropped;
}

static bool is_rounded(const SpIrInstruction *value) {
  return !sp_is_half(value->dtype) || value->op == SP_OP_INPUT || value->op == SP_OP_CONVERT;
}

/* Halves that no step has left in f32 are compared as outside a kernel, so x:eq(0.1) finds the nearest. */
static void compare_as_stored(SpIr *ir) {
  const SpIrInstruction *all = ir->instructions;
  for (SpIrInstruction *test = ir->instructions; test < all + ir->count; test++)
    if (sp_is_test(test->op) && sp_operand_count(test->op) == 2)
      test->wide = !is_rounded(&all[test->operands[0]]) || !is_rounded(&all[test->operands[1]]);
}

bool sp_lower_variant(SpRuntime *rt, SpVariant *variant, SpNode *const *results, int count) {
  SpIr *ir = &variant->ir;
  if (!sp_ir_of(rt, results, count, true, ir)) return false;
  compare_as_stored(ir);
  variant->unread = UINT64_MAX;
  for (int i = 0; i < ir->inputs; i++) variant->input_sources[i] = sp_ir_input(ir, i)->parameter;
  for (int i = 0; i < ir->numbers; i++) {
    const SpNode *node = sp_ir_number(ir, i);
    variant->number_sources[i] = node->parameter;
    if (node->parameter < 0)
      variant->numbers[i] = node->number;
    else
      variant->unread &= ~((uint64_t)1 << node->parameter);
  }
  variant->unread |= find_dropped(rt, results, count);
  variant->result_count = count;
  for (int i = 0; i < count; i++) variant->results[i] = results[i]->dtype;
  return true;
}

void sp_kernel_add(SpKernel *kernel, SpVariant *variant) {
  variant->next = kernel->variants;
  kernel->variants = variant;
  kernel->variant_count++;
}

static SpProgram *program_for(SpRuntime *rt, SpVariant *variant, SpTensor *const *outputs) {
  SpIrInstruction *stores = variant->ir.instructions + variant->ir.count - variant->result_count;
  for (int i = 0; i < variant->result_count; i++) {
    if (!sp_check_storable(rt, variant->results[i], outputs[i]->dtype)) return NULL;
    stores[i].dtype = (uint8_t)outputs[i]->dtype;
  }
  return sp_program_for(rt, &variant->ir);
}

bool sp_batch_add_variant(SpBatch *batch, SpVariant *variant, SpTensor *const *outputs,
                          const SpArgument *arguments, bool repeated, int64_t label) {
  SpTensor *tensors[SP_MAX_OUTPUTS + SP_MAX_ARGUMENTS];
  for (int i = 0; i < variant->result_count; i++) tensors[i] = outputs[i];
  for (int i = 0; i < variant->ir.inputs; i++)
    tensors[variant->result_count + i] = arguments[variant->input_sources[i]].tensor;
  if (repeated) return sp_batch_add(batch, batch->jobs[batch->job_count - 1].program, tensors, NULL, label);
  for (int i = 0; i < variant->ir.numbers; i++)
    if (variant->number_sources[i] >= 0) variant->numbers[i] = arguments[variant->number_sources[i]].number;
  SpProgram *program = program_for(batch->rt, variant, outputs);
  return program && sp_batch_add(batch, program, tensors, variant->numbers, label);
}
