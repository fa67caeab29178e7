#include "ops/reduce/cumsum.h"

#include "base/runtime.h"
#include "base/thresholds.h"
#include "kernel/fold.h"
#include "ops/reduce/lines.h"

/* An element takes about as long as moving this many bytes. */
#define ELEMENT_COST 24

/* Each addition waits for the one before, so this many lines take turns. */
#define TOGETHER 4

typedef struct {
  SpDtype working;
  SpParallelLoop loop;
  int64_t piece, input_buffer_bytes;
  SpLines input, result;
} CumsumPlan;

SP_SPECIALISED void scan_together(SpDtype type, void *out, const void *in, int64_t first, int lines,
                                  int64_t length, SpCell *carry) {
  SpCell sums[TOGETHER] = {*carry, *carry, *carry, *carry};
  for (int64_t i = first; i < first + length; i++) {
#pragma GCC unroll 4
    for (int64_t line = 0; line < lines; line++) {
      int64_t at = i + line * length;
      if (type == SP_F32)
        ((float *)out)[at] = (float)(sums[line].real += ((const float *)in)[at]);
      else if (type == SP_F64)
        ((double *)out)[at] = sums[line].real += ((const double *)in)[at];
      else
        ((int64_t *)out)[at] = sums[line].integer =
            (int64_t)((uint64_t)sums[line].integer + ((const uint64_t *)in)[at]);
    }
  }
  *carry = sums[0];
}

/* Sums whole lines, or one piece of a single line, whose sum so far is `carry`. Returns the next carry. */
SP_SPECIALISED SpCell scan(SpDtype type, void *out, const void *in, int64_t lines, int64_t length,
                           SpCell carry) {
  SpCell sum = carry;
  int64_t line = 0;
  for (; line + TOGETHER <= lines; line += TOGETHER) {
    sum = carry;
    scan_together(type, out, in, line * length, TOGETHER, length, &sum);
  }
  for (; line < lines; line++) {
    sum = carry;
    scan_together(type, out, in, line * length, 1, length, &sum);
  }
  return sum;
}

static void sum_lines(void *context, int64_t first_line, int64_t end_line, void *scratch) {
  const SpCall *call = context;
  const CumsumPlan *p = call->plan;
  char *result_buffer = scratch ? (char *)scratch + p->input_buffer_bytes : NULL;
  for (int64_t line = first_line; line < end_line; line += p->loop.grain) {
    int64_t lines = sp_min(end_line - line, p->loop.grain);
    SpCell carry = {0};
    for (int64_t done = 0; done < p->input.length; done += p->piece) {
      int64_t first = line * p->input.length + done, length = sp_min(p->input.length - done, p->piece);
      const void *in = sp_read_lines(&p->input, call->inputs[0], first, lines * length, scratch);
      void *out = sp_begin_lines(&p->result, call->results[0], first, result_buffer);
      carry = p->working == SP_F32   ? scan(SP_F32, out, in, lines, length, carry)
              : p->working == SP_F64 ? scan(SP_F64, out, in, lines, length, carry)
                                     : scan(SP_I64, out, in, lines, length, carry);
      sp_end_lines(&p->result, call->results[0], first, lines * length, result_buffer);
    }
  }
}

static bool infer(SpRuntime *rt, const SpCall *call, SpResultType *results) {
  const SpTensor *input = call->inputs[0];
  results[0] = sp_result_like(input, sp_is_float(input->dtype) ? input->dtype : SP_I64);
  return sp_check_computes(rt, input->dtype);
}

static bool plan(SpRuntime *rt, SpCall *call) {
  const SpTensor *input = call->inputs[0], *result = call->results[0];
  int d = *(const int *)call->attributes;
  CumsumPlan *p = sp_new_plan(rt, call, sizeof *p);
  if (!p) return false;
  p->working = sp_is_half(result->dtype) ? SP_F32 : result->dtype;
  sp_input_lines(&p->input, rt->isa, input, d, p->working);
  sp_result_lines(&p->result, rt->isa, result, d, p->working);
  int64_t tile = sp_max(sp_lines_per_tile(&p->input), sp_lines_per_tile(&p->result));
  if (p->input.length <= SP_CUMSUM_PIECE)
    tile = sp_min(sp_ceil_div(tile, TOGETHER) * TOGETHER, p->input.count);
  p->piece = tile > 1 ? p->input.length : sp_min(p->input.length, SP_CUMSUM_PIECE);
  p->input_buffer_bytes = sp_lines_buffer_bytes(&p->input, tile * p->piece);
  p->loop = (SpParallelLoop){.count = p->input.count,
                             .cost = input->count * ELEMENT_COST,
                             .grain = tile,
                             .scratch_bytes =
                                 p->input_buffer_bytes + sp_lines_buffer_bytes(&p->result, tile * p->piece)};
  call->scratch_bytes = sp_plan_loop(rt, &p->loop);
  return true;
}

static bool run(SpRuntime *rt, const SpCall *call) {
  const CumsumPlan *p = call->plan;
  return sp_parallel_for(rt, &p->loop, call->scratch, sum_lines, (void *)call);
}

SpTensor *sp_cumsum(SpRuntime *rt, SpTensor *tensor, int d) {
  static const SpOperator cumsum = {.name = "cumsum",
                                    .attribute_bytes = sizeof d,
                                    .described = sp_leading_dimension,
                                    .result_count = 1,
                                    .infer = infer,
                                    .plan = plan,
                                    .run = run};
  return sp_apply(rt, &cumsum, &d, &tensor, 1);
}
