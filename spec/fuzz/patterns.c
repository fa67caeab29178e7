/* An input is a pattern, a line break, and a byte for each choice after that: the input's rank and sizes,
 * and the lengths that are given. It is tried as every kind of pattern. */
#include "pattern/apply.h"
#include "pattern/describe.h"
#include "support.h"
#include "tensor/equal.h"

#define MAX_ELEMENTS 4096

static int choose(SpString *choices) {
  if (!choices->length) return 0;
  choices->length--;
  return (unsigned char)*choices->bytes++;
}

static int64_t choose_size(SpString *choices) {
  static const int64_t extremes[] = {-1,        INT64_MIN, INT32_MAX, 1LL << 24,
                                     1LL << 32, 1LL << 48, 1LL << 62, INT64_MAX};
  int choice = choose(choices), first_extreme = 256 - (int)SP_COUNT_OF(extremes);
  return choice >= first_extreme ? extremes[choice - first_extreme] : choice ? choice % 49 : 2;
}

static SpPattern *parse(SpRuntime *rt, SpPatternKind kind, SpString text) {
  SpPattern *pattern = sp_alloc(rt, 1, sp_pattern_size(text));
  REQUIRE(rt, pattern);
  if (explained(rt, sp_parse_pattern(rt, kind, text, pattern))) return pattern;
  sp_free(rt, pattern);
  return NULL;
}

static bool choose_lengths(SpRuntime *rt, const SpPattern *pattern, SpString *choices, SpLengths *lengths) {
  sp_start_lengths(pattern, lengths);
  for (int axis = 0; axis < pattern->axis_count; axis++)
    if (pattern->axes[axis].name_length && choose(choices) % 2 &&
        !sp_give_length(rt, pattern, lengths, sp_axis_name(pattern, axis), choose_size(choices)))
      return false;
  return sp_check_lengths(rt, pattern, lengths);
}

static int64_t position(const SpPlan *plan, const SpGrouping *side, const int64_t *index) {
  int64_t at = 0;
  for (int i = 0; i < side->axis_count; i++) at = at * plan->lengths[side->axes[i]] + index[side->axes[i]];
  return at;
}

/* Moving, repeating and summing are all this: each setting of the axes adds one input to one output. */
static void compare_with_loop(SpRuntime *rt, const SpPlan *plan, const SpTensor *input,
                              const SpTensor *output) {
  int64_t expected[MAX_ELEMENTS] = {0}, index[SP_MAX_AXES] = {0};
  const int64_t *values = (const int64_t *)sp_data(input);
  for (int axis = input->count && output->count ? 0 : -1; axis >= 0;) {
    expected[position(plan, &plan->output, index)] += values[position(plan, &plan->input, index)];
    for (axis = plan->axis_count - 1; axis >= 0 && ++index[axis] == plan->lengths[axis]; axis--)
      index[axis] = 0;
  }
  REQUIRE(rt, output->contiguous && sp_has_shape(output, plan->output.rank, plan->output.shape));
  REQUIRE(rt, !output->count || memcmp(expected, sp_data(output), (size_t)sp_byte_count(output)) == 0);
}

static void undo(SpRuntime *rt, const SpPattern *pattern, const SpPlan *plan, const SpTensor *input,
                 const SpTensor *output) {
  SpText text = {.rt = rt};
  sp_write_inverse(&text, pattern, plan);
  SpPattern *inverse = parse(rt, SP_PATTERN_REARRANGE, (SpString){text.bytes, text.length});
  REQUIRE(rt, inverse || text.length > SP_MAX_PATTERN_BYTES);
  if (inverse) {
    SpLengths lengths;
    SpPlan back;
    sp_inverse_lengths(inverse, plan, &lengths);
    REQUIRE(rt, sp_plan(rt, inverse, &lengths, output->rank, output->shape, &back));
    SpTensor *restored = sp_rearrange(rt, &back, output);
    REQUIRE(rt, restored && sp_tensors_equal(rt, restored, input));
    sp_tensor_release(rt, restored);
  }
  sp_free(rt, inverse);
  sp_free(rt, text.bytes);
}

static bool is_small(SpRuntime *rt, const SpGrouping *side) {
  int64_t count = 0;
  return sp_count_elements(rt, side->rank, side->shape, &count) && count <= MAX_ELEMENTS;
}

static void run(SpRuntime *rt, const SpPattern *pattern, SpPlan *plan) {
  SpTensor *input = sp_tensor_new(rt, SP_I64, plan->input.rank, plan->input.shape);
  REQUIRE(rt, input);
  for (int64_t i = 0; i < input->count; i++) ((int64_t *)sp_data(input))[i] = i * i + 1;
  SpTensor *output = pattern->kind == SP_PATTERN_REDUCE   ? sp_reduce_axes(rt, plan, SP_SUM, input)
                     : pattern->kind == SP_PATTERN_REPEAT ? sp_repeat(rt, plan, input)
                                                          : sp_rearrange(rt, plan, input);
  REQUIRE(rt, output);
  compare_with_loop(rt, plan, input, output);
  if (pattern->kind == SP_PATTERN_REARRANGE) undo(rt, pattern, plan, input, output);
  if (pattern->kind == SP_PATTERN_REDUCE) sp_tensor_release(rt, sp_axes_to_reduce(rt, plan, input));
  sp_tensor_release(rt, output);
  sp_tensor_release(rt, input);
}

static void bind(SpRuntime *rt, const SpPattern *pattern, SpString choices) {
  SpShape shape = {.rank = choose(&choices) % (SP_MAX_RANK + 1)};
  for (int d = 0; d < shape.rank; d++) shape.sizes[d] = choose_size(&choices);
  int64_t count = 0;
  SpLengths lengths;
  SpPlan plan;
  if (!explained(rt, sp_count_elements(rt, shape.rank, shape.sizes, &count) &&
                         choose_lengths(rt, pattern, &choices, &lengths) &&
                         sp_plan(rt, pattern, &lengths, shape.rank, shape.sizes, &plan)))
    return;
  if (pattern->kind == SP_PATTERN_REARRANGE) {
    SpText text = {.rt = rt};
    sp_describe_rearrange(&text, pattern, &lengths);
    sp_explain(&text, pattern, &plan);
    sp_free(rt, text.bytes);
  }
  if (pattern->kind < SP_PATTERN_SHAPE && is_small(rt, &plan.input) && is_small(rt, &plan.output))
    run(rt, pattern, &plan);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const uint8_t *line_end = memchr(data, '\n', size);
  SpString text = {(const char *)data, line_end ? (size_t)(line_end - data) : size};
  SpString choices = {line_end ? (const char *)line_end + 1 : NULL, line_end ? size - text.length - 1 : 0};
  SpRuntime *rt = start_runtime();
  for (SpPatternKind kind = 0; kind < SP_PATTERN_KINDS; kind++) {
    SpPattern *pattern = parse(rt, kind, text);
    if (pattern) bind(rt, pattern, choices);
    sp_free(rt, pattern);
  }
  end_runtime(rt);
  return 0;
}
