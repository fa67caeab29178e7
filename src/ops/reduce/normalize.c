#include "ops/reduce/normalize.h"

#include "base/runtime.h"
#include "kernel/elementwise.h"
#include "ops/reduce/lines.h"

/* An element takes about as long as moving this many bytes. */
#define ELEMENT_COST 16

/* Fewer columns than this are better transposed into rows. */
#define MIN_COLUMNS 16

typedef struct {
  SpNormalization kind;
  int dimension;
  double epsilon;
} Attributes;

static const SpAttribute described[] = {{"d", SP_DIMENSION_ATTRIBUTE, offsetof(Attributes, dimension)},
                                        {"eps", SP_REAL_ATTRIBUTE, offsetof(Attributes, epsilon)},
                                        {0}};

typedef struct {
  SpNormalizer how;
  SpNormalizeLoops loops;
  SpParallelLoop loop;
  int64_t input_buffer_bytes;
  SpLines input, result;
  bool by_columns;
  SpIterator others; /* for columns: the dimensions of the input and the result that lines do not lie along */
} NormalizePlan;

SpNormalizeLoops sp_normalizer(SpNormalizer *how, SpIsa isa, SpDtype working, SpNormalization kind,
                               int64_t length) {
  *how = (SpNormalizer){.kind = kind,
                        .length = length,
                        .exp = sp_elementwise_loop(isa, SP_OP_EXP, working),
                        .log = sp_elementwise_loop(isa, SP_OP_LOG, working)};
  const SpNormalizeKernels *kernels = SP_KERNELS(isa, sp_normalize_kernels);
  return working == SP_F64 ? kernels->f64 : kernels->f32;
}

static bool infer(SpRuntime *rt, const SpCall *call, SpResultType *results) {
  const SpTensor *input = call->inputs[0];
  if (input->rank == 0) return sp_fail(rt, "expected at least one dimension, got shape []");
  results[0] = sp_result_like(input, sp_is_float(input->dtype) ? input->dtype : SP_F32);
  return sp_check_computes(rt, input->dtype);
}

/* A softmax along another dimension than the last can take neighbouring lines side by side. */
static bool suits_columns(NormalizePlan *p, const SpCall *call, int d) {
  const SpTensor *input = call->inputs[0];
  if (call->results[0]->strides[d] < MIN_COLUMNS || p->input.length > SP_NORMALIZE_CHUNK) return false;
  sp_iterator_init(&p->others, 2);
  sp_iterator_add_tensors(&p->others, (const SpTensor *[]){input, call->results[0]}, input->rank,
                          input->shape, ~((uint64_t)1 << d));
  return p->others.shape[0] >= MIN_COLUMNS;
}

static bool plan(SpRuntime *rt, SpCall *call) {
  const Attributes *attributes = call->attributes;
  const SpTensor *input = call->inputs[0];
  NormalizePlan *p = sp_new_plan(rt, call, sizeof *p);
  if (!p) return false;
  SpDtype working = sp_normalizing_type(input->dtype);
  sp_input_lines(&p->input, rt->isa, input, attributes->dimension, working);
  sp_result_lines(&p->result, rt->isa, call->results[0], attributes->dimension, working);
  p->loops = sp_normalizer(&p->how, rt->isa, working, attributes->kind, p->input.length);
  p->how.epsilon = attributes->epsilon;

  p->by_columns = suits_columns(p, call, attributes->dimension);
  int64_t tile = p->by_columns ? SP_MAX_SOFTMAX_COLUMNS
                               : sp_max(sp_lines_per_tile(&p->input), sp_lines_per_tile(&p->result));
  int64_t elements = tile * p->input.length;
  p->input_buffer_bytes = p->by_columns ? sp_buffer_bytes(&p->input.access, elements)
                                        : sp_lines_buffer_bytes(&p->input, elements);
  int64_t result_buffer_bytes = p->by_columns ? sp_buffer_bytes(&p->result.access, elements)
                                              : sp_lines_buffer_bytes(&p->result, elements);
  p->loop = (SpParallelLoop){.count = p->input.count,
                             .cost = input->count * ELEMENT_COST,
                             .grain = tile,
                             .scratch_bytes = p->input_buffer_bytes + result_buffer_bytes};
  call->scratch_bytes = sp_plan_loop(rt, &p->loop);
  return true;
}

static void normalize_lines(void *context, int64_t first_line, int64_t end_line, void *scratch) {
  const SpCall *call = context;
  const NormalizePlan *p = call->plan;
  char *result_buffer = scratch ? (char *)scratch + p->input_buffer_bytes : NULL;
  for (int64_t line = first_line; line < end_line; line += p->loop.grain) {
    int64_t lines = sp_min(end_line - line, p->loop.grain);
    int64_t first = line * p->input.length, count = lines * p->input.length;
    p->loops.rows(&p->how, sp_begin_lines(&p->result, call->results[0], first, result_buffer),
                  sp_read_lines(&p->input, call->inputs[0], first, count, scratch), lines);
    sp_end_lines(&p->result, call->results[0], first, count, result_buffer);
    if (call->epilogue.run) call->epilogue.run(call->epilogue.context, first, first + count);
  }
}

static void softmax_columns(void *context, int64_t first_line, int64_t end_line, void *scratch) {
  const SpCall *call = context;
  const NormalizePlan *p = call->plan;
  char *result_buffer = (char *)scratch + p->input_buffer_bytes;
  SpPosition at;
  for (sp_iterator_seek(&p->others, &at, first_line); at.element < end_line;) {
    SpRuns run = sp_iterator_run(&p->others, &at, sp_min(end_line - at.element, p->loop.grain));
    char *starts[2];
    SpPatch patches[2];
    for (int i = 0; i < 2; i++) {
      const SpTensor *tensor = i == 0 ? call->inputs[0] : call->results[0];
      int64_t along = tensor->strides[((const Attributes *)call->attributes)->dimension];
      starts[i] = sp_data(tensor) + sp_iterator_offset(&p->others, &at, i) * sp_dtype_size(tensor->dtype);
      patches[i] = (SpPatch){p->input.length, run.length, along, sp_iterator_stride(&p->others, 0, i)};
    }
    p->loops.columns(&p->how, result_buffer, sp_read_patch(&p->input.access, starts[0], patches[0], scratch),
                     run.length);
    sp_write_patch(&p->result.access, starts[1], patches[1], result_buffer);
    sp_iterator_advance(&p->others, &at, run);
  }
}

static bool run(SpRuntime *rt, const SpCall *call) {
  const NormalizePlan *p = call->plan;
  return sp_parallel_for(rt, &p->loop, call->scratch, p->by_columns ? softmax_columns : normalize_lines,
                         (void *)call);
}

#define OPERATOR(its_name)                                                                                   \
  .name = (its_name), .attribute_bytes = sizeof(Attributes), .described = described, .result_count = 1,      \
  .infer = infer, .plan = plan, .run = run

SpTensor *sp_softmax(SpRuntime *rt, SpTensor *tensor, int d, bool logarithm) {
  static const SpOperator softmax = {OPERATOR("softmax")}, log_softmax = {OPERATOR("logSoftmax")};
  Attributes attributes = {logarithm ? SP_LOG_SOFTMAX : SP_SOFTMAX, d, 0};
  return sp_apply(rt, logarithm ? &log_softmax : &softmax, &attributes, &tensor, 1);
}

/* Only lines along the last dimension finish in row-major order, as an epilogue needs. */
SpTensor *sp_normalize(SpRuntime *rt, SpTensor *tensor, double epsilon, bool centered) {
  static const SpOperator layer_norm = {OPERATOR("layerNorm"), .runs_epilogue = true},
                          rms_norm = {OPERATOR("rmsNorm"), .runs_epilogue = true};
  Attributes attributes = {centered ? SP_LAYER_NORM : SP_RMS_NORM, tensor->rank - 1, epsilon};
  return sp_apply(rt, centered ? &layer_norm : &rms_norm, &attributes, &tensor, 1);
}
