/* Three passes:
 *   drop_dead_steps  steps go that cannot fail, and whose results nothing reads
 *   merge_step       an elementwise step takes in those that compute its inputs for it alone, and a copy
 *                    gives way to the step that computes its source
 *   attach_epilogue  the first step that reads a matmul's result, say, runs on each part of it in the cache
 *
 * The last two only ever put a producer off until its consumer, and may_put_off says when that is allowed. */
#include "graph/fuse.h"
#include "base/thresholds.h"
#include "graph/merge.h"
#include "tensor/view.h"

static bool is_needed(const SpGraphStep *step) {
  for (int64_t i = 0; i < sp_written_count(step); i++) {
    const SpBuffer *buffer = sp_buffer_of(step->tensors[i]);
    if (buffer->needed || buffer->role != SP_TEMPORARY) return true;
  }
  return step->op && step->op->can_fail;
}

/* Makes the graph's steps those of the list, which may be the graph's own, less any NULLs. */
static void keep_steps(SpGraph *graph, void *const *steps, int64_t count) {
  graph->steps.count = 0;
  for (int64_t i = 0; i < count; i++)
    if (steps[i]) graph->steps.items[graph->steps.count++] = steps[i];
  sp_count_uses(graph);
}

static void drop_dead_steps(SpRuntime *rt, SpGraph *graph) {
  sp_count_uses(graph);
  for (int64_t i = graph->steps.count - 1; i >= 0; i--) {
    SpGraphStep *step = sp_step_at(graph, i);
    if (is_needed(step)) {
      for (int64_t k = step->outputs; k < sp_operand_total(step); k++)
        if (step->tensors[k]) sp_buffer_of(step->tensors[k])->needed = true;
    } else {
      sp_step_free(rt, step);
      graph->steps.items[i] = NULL;
    }
  }
  keep_steps(graph, graph->steps.items, graph->steps.count);
}

/* The steps that a pass has been through. One that has been put off leaves a NULL, but never at the end. */
typedef struct {
  SpRuntime *rt;
  void **steps;
  int64_t count;
  bool failed;
} Pass;

static SpBuffer *group_of(const SpTensor *tensor) { return sp_buffer_of(tensor)->group; }

static void count_reads_so_far(const SpGraphStep *step, int sign) {
  for (int64_t i = step->outputs; i < sp_operand_total(step); i++)
    if (step->tensors[i]) sp_buffer_of(step->tensors[i])->reads_so_far += sign;
}

static void append(Pass *pass, SpGraphStep *step) {
  step->place = pass->count;
  pass->steps[pass->count++] = step;
  count_reads_so_far(step, 1);
  for (int64_t i = 0; i < sp_written_count(step); i++) group_of(step->tensors[i])->writer = step;
}

static void take_back(Pass *pass, const SpGraphStep *step) {
  count_reads_so_far(step, -1);
  group_of(step->tensors[0])->writer = NULL;
  pass->steps[step->place] = NULL;
  while (pass->count > 0 && !pass->steps[pass->count - 1]) pass->count--;
}

/* The step that alone writes this input of the consumer, element for element, if nothing has read it yet. */
static SpGraphStep *producer_of(const SpGraphStep *consumer, const SpTensor *input) {
  const SpBuffer *buffer = sp_buffer_of(input);
  SpGraphStep *producer = buffer->writer;
  bool found = producer && !sp_is_outside(buffer) && buffer->writes == 1 && buffer->reads_so_far == 0 &&
               producer->outputs == 1 && sp_written_count(producer) == 1 && sp_is_whole(input) &&
               sp_is_whole(producer->tensors[0]) && input->dtype == producer->tensors[0]->dtype &&
               input->count > 0 && input->count == consumer->tensors[0]->count;
  return found ? producer : NULL;
}

static bool is_read_once(const SpTensor *value) {
  return sp_buffer_of(value)->role == SP_TEMPORARY && sp_buffer_of(value)->reads == 1;
}

/* Not past a write to what it reads, nor past anything if it can fail. And the temporaries that would have
 * ended with it must not be much larger than its result, or a running sum would keep all of its terms. */
static bool may_put_off(const Pass *pass, const SpGraphStep *producer) {
  if (producer->place == pass->count - 1) return true;
  if (producer->op && producer->op->can_fail) return false;
  int64_t kept = 0, allowed = sp_max(2 * sp_byte_count(producer->tensors[0]), SP_FUSION_SLACK_BYTES);
  for (int64_t i = 1; i < sp_operand_total(producer) && kept <= allowed; i++) {
    const SpBuffer *buffer = producer->tensors[i] ? group_of(producer->tensors[i]) : NULL;
    if (buffer && buffer->writer && buffer->writer->place > producer->place) return false;
    if (buffer && buffer->role == SP_TEMPORARY && buffer->reads_so_far == buffer->reads)
      kept += buffer->storage.bytes;
  }
  return kept <= allowed;
}

/* Whether the step's writes may come while it reads this memory. An elementwise step may write the very
 * elements that it reads, since it reads each first. */
static bool may_write_over(SpTensor *const *outputs, int64_t count, const SpTensor *input, bool elementwise) {
  for (int64_t i = 0; input && i < count; i++)
    if (group_of(outputs[i]) == group_of(input) && !(elementwise && sp_same_elements(outputs[i], input)))
      return false;
  return true;
}

static bool spares_inputs(SpTensor *const *outputs, int64_t count, const SpGraphStep *reader) {
  for (int64_t i = reader->outputs; i < sp_operand_total(reader); i++)
    if (!may_write_over(outputs, count, reader->tensors[i], !reader->op)) return false;
  return true;
}

/* An input of the step that writes `output`, seen as if that had the shape of `reshaped`. NULL if no view is.
 */
static SpTensor *reshaped_input(SpRuntime *rt, SpTensor *input, const SpTensor *output,
                                const SpTensor *reshaped) {
  if (sp_same_shape(output, reshaped)) return sp_tensor_retain(input);
  SpTensor *expanded = sp_expand(rt, input, output->rank, output->shape);
  SpTensor *view = expanded ? sp_view(rt, expanded, reshaped->rank, reshaped->shape) : NULL;
  sp_tensor_release(rt, expanded);
  return view;
}

/* A step that does the work of the consumer and of what computes this input. NULL if there is to be none. */
static SpGraphStep *merge_input(Pass *pass, const SpGraphStep *consumer, int64_t input) {
  SpRuntime *rt = pass->rt;
  const SpTensor *value = sp_inputs_of(consumer)[input];
  SpGraphStep *producer = is_read_once(value) ? producer_of(consumer, value) : NULL;
  if (!producer || producer->op || sp_ir_length(producer) + sp_ir_length(consumer) > SP_MAX_RECORDED ||
      !may_put_off(pass, producer))
    return NULL;
  SpTensor *inputs[SP_MAX_RECORDED];
  int64_t count = 0;
  bool ok = true;
  for (; ok && count < producer->inputs; count++) {
    inputs[count] = reshaped_input(rt, sp_inputs_of(producer)[count], producer->tensors[0], value);
    ok = inputs[count] && may_write_over(consumer->tensors, consumer->outputs, inputs[count], true);
  }
  SpGraphStep *step = ok ? sp_merge_programs(rt, producer, inputs, consumer, input) : NULL;
  while (count > 0) sp_tensor_release(rt, inputs[--count]);
  if (!step) return NULL;
  take_back(pass, producer);
  sp_count_reads(producer, -1);
  sp_count_reads(consumer, -1);
  sp_count_reads(step, 1);
  sp_step_free(rt, producer);
  return step;
}

static void replace(SpRuntime *rt, SpTensor **place, SpTensor *tensor) {
  sp_tensor_release(rt, *place);
  *place = tensor;
}

/* Has the producer write straight to contiguous memory of its result's size. Returns false, with nothing
 * changed, if it reads that memory. */
static bool redirect(Pass *pass, SpGraphStep *producer, const SpTensor *to) {
  SpTensor *output = sp_view(pass->rt, to, producer->tensors[0]->rank, producer->tensors[0]->shape);
  pass->failed |= !output;
  if (!output || !spares_inputs(&output, 1, producer)) {
    sp_tensor_release(pass->rt, output);
    return false;
  }
  take_back(pass, producer);
  replace(pass->rt, &producer->tensors[0], output);
  return true;
}

/* Returns the step that is to run in the copy's place. */
static SpGraphStep *skip_copy(Pass *pass, SpGraphStep *copy) {
  const SpTensor *to = copy->tensors[0], *from = copy->tensors[1];
  SpGraphStep *producer = is_read_once(from) ? producer_of(copy, from) : NULL;
  if (!producer || !to->contiguous || to->dtype != from->dtype || !may_put_off(pass, producer) ||
      !redirect(pass, producer, to))
    return copy;
  sp_step_free(pass->rt, copy);
  return producer;
}

static void merge_step(Pass *pass, SpGraphStep *step) {
  for (int64_t input = 0; !step->op && input < step->inputs; input++) {
    SpGraphStep *merged = merge_input(pass, step, input);
    if (!merged) continue;
    sp_step_free(pass->rt, step);
    step = merged;
    input = -1; /* an input that both read may now have one reader */
  }
  append(pass, step->op == &sp_copy_operator ? skip_copy(pass, step) : step);
}

/* The operator that can run this step as its epilogue, on this input. */
static SpGraphStep *epilogue_producer(const Pass *pass, const SpGraphStep *step, const SpTensor *input) {
  SpGraphStep *producer = producer_of(step, input);
  if (!producer || !producer->op || !producer->op->runs_epilogue || !may_put_off(pass, producer) ||
      !spares_inputs(step->tensors, step->outputs, producer))
    return NULL;
  for (int64_t i = step->outputs; i < sp_operand_total(step); i++) {
    const SpTensor *other = step->tensors[i];
    if (other && other->storage == input->storage &&
        (i >= step->outputs + step->inputs || !sp_same_elements(other, input)))
      return NULL;
  }
  return producer;
}

/* Whether the producer may write to the epilogue's output, for that to work on in place. Not if the epilogue
 * reads its output, or is a result that might later be put in the place of something that it reads. */
static bool may_share_output(const SpGraphStep *epilogue, const SpTensor *input) {
  const SpTensor *output = epilogue->tensors[0];
  for (int64_t i = epilogue->outputs; i < sp_operand_total(epilogue); i++) {
    const SpTensor *other = epilogue->tensors[i];
    if (other && (group_of(other) == group_of(output) ||
                  (sp_buffer_of(output)->role == SP_RESULT && sp_is_outside(sp_buffer_of(other)) &&
                   other->count == output->count && other->rank == output->rank)))
      return false;
  }
  return is_read_once(input) && output->dtype == input->dtype;
}

/* Not a step with several outputs, such as an optimizer's. Its time goes to other memory than the result, and
 * it is quicker through all of that in order than through the pieces of rows that an operator finishes. */
static void attach_epilogue(Pass *pass, SpGraphStep *step) {
  SpGraphStep *latest = NULL;
  SpTensor **input = NULL;
  for (int64_t i = 0; !step->op && step->outputs == 1 && step->tensors[0]->contiguous && i < step->inputs;
       i++) {
    SpGraphStep *producer = epilogue_producer(pass, step, sp_inputs_of(step)[i]);
    if (!producer || (latest && latest->place > producer->place)) continue;
    latest = producer;
    input = &step->tensors[step->outputs + i];
  }
  if (latest) {
    if (may_share_output(step, *input) && redirect(pass, latest, step->tensors[0])) {
      replace(pass->rt, input, sp_tensor_retain(step->tensors[0]));
      sp_buffer_of(*input)->reads++;
    } else {
      take_back(pass, latest);
    }
    append(pass, latest);
    step->is_epilogue = true;
  }
  append(pass, step);
}

static bool run_pass(SpRuntime *rt, SpGraph *graph, void (*add)(Pass *pass, SpGraphStep *step)) {
  Pass pass = {.rt = rt, .steps = sp_alloc(rt, 2 * graph->steps.count, sizeof(void *))};
  if (!pass.steps) return false;
  for (int64_t i = 0; i < graph->steps.count; i++) add(&pass, sp_step_at(graph, i));
  keep_steps(graph, pass.steps, pass.count);
  sp_free(rt, pass.steps);
  return !pass.failed;
}

bool sp_fuse(SpRuntime *rt, SpGraph *graph) {
  drop_dead_steps(rt, graph);
  return run_pass(rt, graph, merge_step) && run_pass(rt, graph, attach_epilogue);
}
