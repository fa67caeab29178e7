/* Which steps read and write each buffer. */
#include "graph/graph.h"

void sp_count_reads(const SpGraphStep *step, int sign) {
  for (int64_t i = step->outputs; i < sp_operand_total(step); i++)
    if (step->tensors[i]) sp_buffer_of(step->tensors[i])->reads += sign;
}

void sp_count_uses(SpGraph *graph) {
  for (int64_t i = 0; i < graph->buffers.count; i++) {
    SpBuffer *buffer = graph->buffers.items[i];
    buffer->reads = buffer->writes = 0;
    buffer->writer = NULL;
  }
  for (int64_t i = 0; i < graph->steps.count; i++) {
    SpGraphStep *step = sp_step_at(graph, i);
    sp_count_reads(step, 1);
    for (int64_t k = 0; k < step->outputs + (step->op && step->op->updates_first_input); k++) {
      sp_buffer_of(step->tensors[k])->writes++;
      sp_buffer_of(step->tensors[k])->writer = step;
    }
  }
}
