/* Which steps read and write each buffer. */
#include "graph/graph.h"

void sp_count_reads(const SpGraphStep *step, int sign) {
  for (int64_t i = step->outputs; i < sp_operand_total(step); i++)
    if (step->tensors[i]) sp_buffer_of(step->tensors[i])->reads += sign;
}

void sp_count_uses(SpGraph *graph) {
  for (int64_t i = 0; i < graph->buffers.count; i++) {
    SpBuffer *buffer = graph->buffers.items[i];
    buffer->reads = buffer->writes = buffer->reads_so_far = 0;
    buffer->needed = buffer->dropped = false;
    buffer->writer = NULL;
  }
  graph->writes_outside = false;
  for (int64_t i = 0; i < graph->steps.count; i++) {
    const SpGraphStep *step = sp_step_at(graph, i);
    sp_count_reads(step, 1);
    for (int64_t k = 0; k < sp_written_count(step); k++) {
      sp_buffer_of(step->tensors[k])->writes++;
      graph->writes_outside |= sp_is_outside(sp_buffer_of(step->tensors[k]));
    }
  }
}
