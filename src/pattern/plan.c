#include "pattern/plan.h"

#include <inttypes.h>

void sp_start_lengths(const SpPattern *pattern, SpLengths *lengths) {
  for (int axis = 0; axis < pattern->axis_count; axis++) lengths->of[axis] = pattern->axes[axis].length;
}

bool sp_give_length(SpRuntime *rt, const SpPattern *pattern, SpLengths *lengths, SpString name,
                    int64_t length) {
  int axis = sp_find_axis(pattern, name);
  if (axis < 0)
    return sp_fail_at(rt, pattern, -1, "a length is given for %s, which is not in the pattern",
                      sp_quote(name).text);
  if (length < 0 || length > SP_MAX_ELEMENTS)
    return sp_fail_at(rt, pattern, pattern->axes[axis].at,
                      "expected a length from 0 to 2^48 for axis %s, got %" PRId64, sp_quote(name).text,
                      length);
  lengths->of[axis] = length;
  return true;
}

static SpPhrase quoted(const SpPattern *pattern, int axis) { return sp_quote(sp_axis_name(pattern, axis)); }

bool sp_check_lengths(SpRuntime *rt, const SpPattern *pattern, const SpLengths *lengths) {
  const SpSide *left = &pattern->left;
  for (const SpGroup *group = left->groups; group < left->groups + left->group_count; group++) {
    if (group->count < 2) continue;
    for (int i = 0, unknown = -1; i < group->count; i++) {
      int axis = left->axes[group->first + i];
      if (lengths->of[axis] != SP_UNKNOWN_LENGTH) continue;
      if (unknown >= 0)
        return sp_fail_at(rt, pattern, pattern->axes[axis].at,
                          "cannot infer both %s and %s; give the length of one",
                          quoted(pattern, unknown).text, quoted(pattern, axis).text);
      unknown = axis;
    }
  }
  for (int axis = left->axis_count - left->has_ellipsis; axis < pattern->axis_count; axis++)
    if (lengths->of[axis] == SP_UNKNOWN_LENGTH)
      return sp_fail_at(rt, pattern, pattern->axes[axis].at, "give the length of the new axis %s",
                        quoted(pattern, axis).text);
  return true;
}

typedef struct {
  SpRuntime *rt;
  const SpPattern *pattern;
  SpPlan *plan;
} Planner;

#define fail(planner, at, ...) sp_fail_at((planner)->rt, (planner)->pattern, at, __VA_ARGS__)

static void end_dimension(SpGrouping *grouping, int64_t size) {
  grouping->shape[grouping->rank] = size;
  grouping->ends[grouping->rank++] = grouping->axis_count;
}

/* Multiplies a product of lengths. Returns false once it passes the limit on a tensor. */
static bool extend(int64_t *product, int64_t length) {
  return sp_mul(*product, length, product) && *product <= SP_MAX_ELEMENTS;
}

/* Splits the next input dimension into the axes of a group, and infers the one that has no length. */
static bool split(Planner *planner, const SpGroup *group, int64_t size) {
  SpPlan *plan = planner->plan;
  int d = plan->input.rank + 1, unknown = -1;
  int64_t known = 1;
  for (int i = 0; i < group->count; i++) {
    int axis = planner->pattern->left.axes[group->first + i];
    plan->input.axes[plan->input.axis_count++] = axis;
    if (plan->lengths[axis] == SP_UNKNOWN_LENGTH)
      unknown = axis;
    else if (!extend(&known, plan->lengths[axis]))
      return fail(planner, group->at, "these lengths multiply to more than 2^48");
  }
  end_dimension(&plan->input, size);
  if (unknown < 0)
    return known == size ||
           fail(planner, group->at, "dimension %d: expected size %" PRId64 ", got %" PRId64, d, known, size);
  if (known == 0)
    return fail(planner, planner->pattern->axes[unknown].at,
                "cannot infer %s beside an axis of length 0; give its length",
                quoted(planner->pattern, unknown).text);
  plan->lengths[unknown] = known == 1 ? size : size / known;
  return plan->lengths[unknown] * known == size ||
         fail(planner, group->at, "dimension %d: expected a multiple of %" PRId64 ", got %" PRId64, d, known,
              size);
}

static bool check_rank(Planner *planner, int rank) {
  const SpSide *left = &planner->pattern->left;
  int written = left->group_count - left->has_ellipsis;
  if (rank == written || (rank > written && left->has_ellipsis)) return true;
  /* Points at the first group that has no dimension, or else at the last one. */
  int at = left->group_count > 0 ? left->groups[sp_min(rank, left->group_count - 1)].at : 0;
  return fail(planner, at, "expected %s%d dimension%s, got %d", left->has_ellipsis ? "at least " : "",
              written, written == 1 ? "" : "s", rank);
}

static bool plan_input(Planner *planner, int rank, const int64_t *shape) {
  const SpSide *left = &planner->pattern->left;
  SpPlan *plan = planner->plan;
  SpGrouping *input = &plan->input;
  input->rank = input->axis_count = 0;
  for (const SpGroup *group = left->groups; group < left->groups + left->group_count; group++) {
    if (!group->spread) {
      if (!split(planner, group, shape[input->rank])) return false;
      continue;
    }
    for (int spare = rank - (left->group_count - 1); spare > 0; spare--) {
      if (plan->axis_count == SP_MAX_AXES)
        return fail(planner, group->at, "a pattern may have at most %d axes, with those of \"...\"",
                    SP_MAX_AXES);
      plan->lengths[plan->axis_count] = shape[input->rank];
      input->axes[input->axis_count++] = plan->axis_count++;
      end_dimension(input, shape[input->rank]);
    }
  }
  return true;
}

/* Ends an output dimension, with the axes that were added since the last one. */
static bool join(Planner *planner, const SpGroup *group) {
  SpGrouping *output = &planner->plan->output;
  if (output->rank == SP_MAX_RANK)
    return fail(planner, group->at, "a side may have at most %d dimensions", SP_MAX_RANK);
  int64_t size = 1;
  for (int i = output->rank > 0 ? output->ends[output->rank - 1] : 0; i < output->axis_count; i++)
    size *= planner->plan->lengths[output->axes[i]];
  end_dimension(output, size);
  return true;
}

static bool plan_output(Planner *planner) {
  const SpSide *right = &planner->pattern->right;
  SpPlan *plan = planner->plan;
  SpGrouping *output = &plan->output;
  output->rank = output->axis_count = 0;
  for (const SpGroup *group = right->groups; group < right->groups + right->group_count; group++) {
    for (int i = 0; i < group->count; i++) {
      int axis = right->axes[group->first + i];
      if (axis != SP_ELLIPSIS) {
        output->axes[output->axis_count++] = axis;
        continue;
      }
      for (axis = planner->pattern->axis_count; axis < plan->axis_count; axis++) {
        output->axes[output->axis_count++] = axis;
        if (group->spread && !join(planner, group)) return false;
      }
    }
    if (!group->spread && !join(planner, group)) return false;
  }
  return true;
}

/* After this no product of lengths can overflow, whichever of them are 0. */
static bool check_volume(Planner *planner) {
  const SpPattern *pattern = planner->pattern;
  int64_t volume = 1;
  for (int axis = planner->plan->axis_count - 1; axis >= 0; axis--)
    if (!extend(&volume, sp_max(planner->plan->lengths[axis], 1)))
      return fail(planner, axis < pattern->axis_count ? pattern->axes[axis].at : -1,
                  "the lengths of the axes multiply to more than 2^48");
  return true;
}

bool sp_plan(SpRuntime *rt, const SpPattern *pattern, const SpLengths *lengths, int rank,
             const int64_t *shape, SpPlan *plan) {
  plan->copy_element_size = 0;
  Planner planner = {rt, pattern, plan};
  plan->axis_count = pattern->axis_count;
  for (int axis = 0; axis < pattern->axis_count; axis++) plan->lengths[axis] = lengths->of[axis];
  return check_rank(&planner, rank) && plan_input(&planner, rank, shape) && check_volume(&planner) &&
         plan_output(&planner);
}
