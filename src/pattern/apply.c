#include "pattern/apply.h"
#include "base/thresholds.h"
#include "tensor/view.h"
#include "tensor/write.h"

/* Splitting a dimension never needs a copy: each of its axes has a stride, whatever the tensor's are. */
static void split_strides(const SpPlan *plan, const SpGrouping *side, const SpTensor *tensor,
                          int64_t *strides) {
  for (int axis = 0; axis < plan->axis_count; axis++) strides[axis] = 0;
  if (tensor->count == 0) return;
  for (int d = side->rank - 1, i = side->axis_count - 1; d >= 0; d--) {
    int64_t stride = tensor->strides[d];
    for (; i >= (d > 0 ? side->ends[d - 1] : 0); i--) {
      int axis = side->axes[i];
      if (plan->lengths[axis] > 1) strides[axis] = stride;
      stride *= plan->lengths[axis];
    }
  }
}

/* One side, seen with a dimension for each axis of the plan. It borrows all that it points to. */
static SpTensor axes_view(const SpPlan *plan, const SpTensor *tensor, const int64_t *strides, int64_t count) {
  SpTensor view = *tensor;
  view.rank = plan->axis_count;
  view.shape = plan->lengths;
  view.strides = strides;
  view.count = count;
  view.contiguous = false;
  return view;
}

/* Both reshapes are ways of seeing the two tensors, so the three stages are one strided copy. A small one
 * takes longer to plan than to run, so the plan keeps it for the next call. */
static bool move(SpRuntime *rt, SpPlan *plan, const SpTensor *out, const SpTensor *input) {
  int size = sp_dtype_size(out->dtype);
  bool is_small = out->count > 0 && out->count <= SP_TINY_COPY_COUNT && out->contiguous && input->contiguous;
  if (!is_small || plan->copy_element_size != size) {
    split_strides(plan, &plan->output, out, plan->out_strides);
    split_strides(plan, &plan->input, input, plan->in_strides);
    if (is_small)
      sp_plan_copy(rt, &plan->copy, plan->axis_count, plan->lengths, size, plan->out_strides,
                   plan->in_strides);
    plan->copy_element_size = is_small ? size : 0;
  }
  SpTensor to = axes_view(plan, out, plan->out_strides, out->count),
           from = axes_view(plan, input, plan->in_strides, out->count);
  return is_small ? sp_copy_by_plan(rt, &plan->copy, &to, &from) : sp_copy(rt, &to, &from);
}

bool sp_keeps_order(const SpPlan *plan) {
  if (plan->input.axis_count != plan->output.axis_count) return false;
  for (int i = 0; i < plan->input.axis_count; i++)
    if (plan->input.axes[i] != plan->output.axes[i]) return false;
  return true;
}

SpTensor *sp_repeat(SpRuntime *rt, SpPlan *plan, const SpTensor *input) {
  SpTensor *out = sp_tensor_new(rt, input->dtype, plan->output.rank, plan->output.shape);
  return sp_keep_if(rt, out && move(rt, plan, out, input), out);
}

SpTensor *sp_rearrange(SpRuntime *rt, SpPlan *plan, const SpTensor *input) {
  if (input->contiguous && sp_keeps_order(plan))
    return sp_view(rt, input, plan->output.rank, plan->output.shape);
  return sp_repeat(rt, plan, input);
}

bool sp_rearrange_into(SpRuntime *rt, SpPlan *plan, SpTensor *out, SpTensor *input) {
  if (!sp_check_shape(rt, out, plan->output.rank, plan->output.shape)) return sp_context(rt, "destination");
  if (out->dtype != input->dtype)
    return sp_fail(rt, "destination: expected %s as the input is, got %s", sp_dtype_name(input->dtype),
                   sp_dtype_name(out->dtype));
  if (!sp_will_overwrite(rt, out)) return sp_context(rt, "destination");
  SpTensor *source = sp_apart_from(rt, input, out);
  if (!source) return false;
  bool moved = move(rt, plan, out, source);
  sp_tensor_release(rt, source);
  return moved;
}

static bool in_output(const SpPlan *plan, int axis) {
  for (int i = 0; i < plan->output.axis_count; i++)
    if (plan->output.axes[i] == axis) return true;
  return false;
}

static SpTensor *view_axes(SpRuntime *rt, const SpPlan *plan, const SpTensor *input, const int *order) {
  int64_t strides[SP_MAX_AXES];
  split_strides(plan, &plan->input, input, strides);
  SpGeometry view = {.rank = plan->input.axis_count, .offset = input->offset};
  for (int d = 0; d < view.rank; d++) {
    view.shape[d] = plan->lengths[order[d]];
    view.strides[d] = strides[order[d]];
  }
  return sp_tensor_view(rt, input, &view);
}

SpTensor *sp_axes_to_reduce(SpRuntime *rt, const SpPlan *plan, const SpTensor *input) {
  int order[SP_MAX_AXES] = {0}, count = plan->output.axis_count;
  memcpy(order, plan->output.axes, sizeof *order * (size_t)count);
  for (int i = 0; i < plan->input.axis_count; i++)
    if (!in_output(plan, plan->input.axes[i])) order[count++] = plan->input.axes[i];
  return view_axes(rt, plan, input, order);
}

/* Reduces in the input's own order, which reads memory best, and permutes only the smaller result. */
SpTensor *sp_reduce_axes(SpRuntime *rt, SpPlan *plan, SpReduction op, const SpTensor *input) {
  SpDimensions reduced = 0;
  SpPlan rest = *plan;
  rest.input.rank = rest.input.axis_count = rest.copy_element_size = 0;
  for (int i = 0; i < plan->input.axis_count; i++) {
    int axis = plan->input.axes[i];
    if (in_output(plan, axis)) {
      rest.input.axes[rest.input.axis_count++] = axis;
      rest.input.shape[rest.input.rank] = plan->lengths[axis];
      rest.input.ends[rest.input.rank++] = rest.input.axis_count;
    } else {
      reduced |= (SpDimensions)1 << i;
      rest.lengths[axis] = 1;
    }
  }
  /* As in einops, reducing no axis changes no type; but a mean is always floating. */
  if (!reduced && (op != SP_MEAN || sp_is_float(input->dtype))) return sp_repeat(rt, plan, input);

  SpTensor *axes = view_axes(rt, plan, input, plan->input.axes);
  SpTensor *kept = axes ? sp_reduce(rt, op, axes, reduced) : NULL;
  SpTensor *result = kept ? sp_rearrange(rt, &rest, kept) : NULL;
  sp_tensor_release(rt, axes);
  sp_tensor_release(rt, kept);
  return result;
}
