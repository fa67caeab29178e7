#include "pattern/describe.h"
#include "pattern/apply.h"

#include <inttypes.h>
#include <stdio.h>

void sp_describe_rearrange(SpText *text, const SpPattern *pattern, const SpLengths *lengths) {
  sp_appendf(text, "Rearrange(\"%s\"", pattern->text);
  bool any = false;
  for (int axis = 0; axis < pattern->axis_count; axis++) {
    if (lengths->of[axis] == SP_UNKNOWN_LENGTH) continue;
    sp_appendf(text, any ? ", " : ", {");
    sp_append(text, sp_axis_name(pattern, axis));
    sp_appendf(text, " = %" PRId64, lengths->of[axis]);
    any = true;
  }
  sp_appendf(text, any ? "})" : ")");
}

/* The axes of an ellipsis are called dim1, dim2 and so on, skipping names that the pattern has taken. */
static void append_axis(SpText *text, const SpPattern *pattern, int axis) {
  if (axis < pattern->axis_count) {
    sp_append(text, sp_axis_name(pattern, axis));
    return;
  }
  char name[16] = "";
  for (int number = 1, named = pattern->axis_count; named <= axis; number++) {
    snprintf(name, sizeof name, "dim%d", number);
    named += sp_find_axis(pattern, sp_string(name)) < 0;
  }
  sp_append(text, sp_string(name));
}

static void append_axes(SpText *text, const SpPattern *pattern, const int *axes, int count) {
  for (int i = 0; i < count; i++) {
    if (i > 0) sp_appendf(text, " ");
    if (axes[i] == SP_ELLIPSIS)
      sp_appendf(text, "...");
    else
      append_axis(text, pattern, axes[i]);
  }
}

static void append_group(SpText *text, const SpPattern *pattern, int d, const int *axes, int count) {
  sp_appendf(text, "%s%s", d > 0 ? " " : "", count == 0 ? "1" : count > 1 ? "(" : "");
  append_axes(text, pattern, axes, count);
  if (count > 1) sp_appendf(text, ")");
}

static void append_grouping(SpText *text, const SpPattern *pattern, const SpGrouping *side) {
  for (int d = 0, first = 0; d < side->rank; first = side->ends[d++])
    append_group(text, pattern, d, side->axes + first, side->ends[d] - first);
}

static void append_side(SpText *text, const SpPattern *pattern, const SpSide *side) {
  for (int g = 0; g < side->group_count; g++)
    append_group(text, pattern, g, side->axes + side->groups[g].first, side->groups[g].count);
}

static SpPhrase axes_shape(const SpPlan *plan, const SpGrouping *side) {
  int64_t shape[SP_MAX_AXES] = {0};
  for (int i = 0; i < side->axis_count; i++) shape[i] = plan->lengths[side->axes[i]];
  return sp_shape_text(side->axis_count, shape);
}

static SpPhrase permutation(const SpPlan *plan) {
  int64_t position[SP_MAX_AXES] = {0}, order[SP_MAX_AXES] = {0};
  for (int i = 0; i < plan->axis_count; i++) position[plan->input.axes[i]] = i + 1;
  for (int i = 0; i < plan->axis_count; i++) order[i] = position[plan->output.axes[i]];
  return sp_shape_text(plan->axis_count, order);
}

void sp_explain(SpText *text, const SpPattern *pattern, const SpPlan *plan) {
  const SpGrouping *input = &plan->input, *output = &plan->output;
  SpPhrase split = axes_shape(plan, input), moved = axes_shape(plan, output);

  sp_appendf(text, "reshape %s -> %s: ", sp_shape_text(input->rank, input->shape).text, split.text);
  append_grouping(text, pattern, input);
  sp_appendf(text, " -> ");
  append_axes(text, pattern, input->axes, input->axis_count);

  sp_appendf(text, "\npermute %s -> %s: ", split.text, moved.text);
  append_axes(text, pattern, input->axes, input->axis_count);
  sp_appendf(text, " -> ");
  append_axes(text, pattern, output->axes, output->axis_count);
  sp_appendf(text, ", order %s%s", permutation(plan).text, sp_keeps_order(plan) ? ", nothing moves" : "");

  sp_appendf(text, "\nreshape %s -> %s: ", moved.text, sp_shape_text(output->rank, output->shape).text);
  append_axes(text, pattern, output->axes, output->axis_count);
  sp_appendf(text, " -> ");
  append_grouping(text, pattern, output);
}

static bool joins_ellipsis(const SpSide *side) {
  for (int g = 0; g < side->group_count; g++)
    if (side->groups[g].spread) return false;
  return side->has_ellipsis;
}

void sp_write_inverse(SpText *text, const SpPattern *pattern, const SpPlan *plan) {
  if (joins_ellipsis(&pattern->right)) {
    append_grouping(text, pattern, &plan->output);
    sp_appendf(text, " -> ");
    append_grouping(text, pattern, &plan->input);
  } else {
    append_side(text, pattern, &pattern->right);
    sp_appendf(text, " -> ");
    append_side(text, pattern, &pattern->left);
  }
}

void sp_inverse_lengths(const SpPattern *inverse, const SpPlan *plan, SpLengths *lengths) {
  const SpSide *left = &inverse->left;
  sp_start_lengths(inverse, lengths);
  /* The inverse's left side lists the plan's output axes in order. */
  const int *next = plan->output.axes;
  for (const SpGroup *group = left->groups; group < left->groups + left->group_count; group++) {
    for (int i = 0; i < group->count && group->count > 1; i++)
      lengths->of[left->axes[group->first + i]] = plan->lengths[next[i]];
    next += group->spread ? plan->axis_count - inverse->axis_count : group->count;
  }
}
