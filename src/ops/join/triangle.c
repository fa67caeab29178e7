/* tril and triu. Each row of a matrix is a stretch that is kept, and a stretch of zeros. */
#include "ops/join/pick.h"
#include "ops/operator.h"
#include "tensor/copy/copy.h"

typedef struct {
  int64_t upper;
  int64_t boundary; /* the column at which the first row's second stretch starts; it may lie outside */
} Triangle;

static const SpAttribute described[] = {{"upper", SP_INTEGER_ATTRIBUTE, offsetof(Triangle, upper)},
                                        {"boundary", SP_INTEGER_ATTRIBUTE, offsetof(Triangle, boundary)},
                                        {0}};

static bool infer(SpRuntime *rt, const SpCall *call, SpResultType *result) {
  const SpTensor *tensor = call->inputs[0];
  result->dtype = tensor->dtype;
  result->shape.rank = tensor->rank;
  for (int d = 0; d < tensor->rank; d++) result->shape.sizes[d] = tensor->shape[d];
  return tensor->rank >= 2 ||
         sp_fail(rt, "expected a matrix, or a batch of them, got shape %s", sp_shape_of(tensor).text);
}

/* A strided input is first copied whole, and only then has a plan. */
static bool make_plan(SpRuntime *rt, SpCall *call) {
  if (call->inputs[0]->contiguous) return true;
  SpCopyPlan *plan = sp_new_plan(rt, call, sizeof *plan);
  if (!plan) return false;
  sp_plan_clone(rt, plan, call->inputs[0]);
  call->scratch_bytes = plan->scratch_bytes;
  return true;
}

static void write_rows(void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  const SpCall *call = context;
  const Triangle *triangle = call->attributes;
  const SpTensor *out = call->results[0];
  int64_t rows = out->shape[out->rank - 2], size = sp_dtype_size(out->dtype);
  int64_t pitch = out->shape[out->rank - 1] * size;
  for (int64_t at = first * pitch, row = first % rows; at < end * pitch; at += pitch) {
    int64_t left = sp_min(sp_max(triangle->boundary + row, 0) * size, pitch);
    int64_t kept = triangle->upper ? pitch - left : left, kept_at = at + (triangle->upper ? left : 0);
    if (!call->plan) memcpy(sp_data(out) + kept_at, sp_data(call->inputs[0]) + kept_at, (size_t)kept);
    memset(sp_data(out) + at + (triangle->upper ? 0 : left), 0, (size_t)(pitch - kept));
    if (++row == rows) row = 0;
  }
}

static bool run(SpRuntime *rt, const SpCall *call) {
  const SpTensor *out = call->results[0];
  if (call->plan && !sp_run_copy(rt, call->plan, sp_data(out), sp_data(call->inputs[0]), call->scratch))
    return false;
  SpParallelLoop loop = {.count = out->count / out->shape[out->rank - 1], .cost = 2 * sp_byte_count(out)};
  return sp_parallel_for(rt, &loop, NULL, write_rows, (void *)call);
}

static const SpOperator triangle = {.name = "triangle",
                                    .attribute_bytes = sizeof(Triangle),
                                    .described = described,
                                    .result_count = 1,
                                    .infer = infer,
                                    .plan = make_plan,
                                    .run = run,
                                    .release = sp_release_copy};

SpTensor *sp_triangle(SpRuntime *rt, SpTensor *tensor, bool upper, int64_t k) {
  k = sp_min(sp_max(k, -SP_MAX_ELEMENTS), SP_MAX_ELEMENTS);
  return sp_apply(rt, &triangle, &(Triangle){upper, upper ? k : k + 1}, &tensor, 1);
}
