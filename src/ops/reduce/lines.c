#include "ops/reduce/lines.h"

#include "base/thresholds.h"

/* Lines that lie across memory share cache lines, so a tile takes many of them, up to so many elements.
 * It may grow larger still to hold the few that a transposition in vectors needs. */
#define MAX_TRANSPOSED_LINES 32
#define MIN_TRANSPOSED_LINES 8

static void describe(SpLines *lines, SpAccess access, const SpTensor *tensor, int d) {
  lines->access = access;
  lines->length = tensor->shape[d];
  lines->count = tensor->count / lines->length;
  sp_iterate_lines(&lines->order, tensor, d);
}

void sp_input_lines(SpLines *lines, SpIsa isa, const SpTensor *tensor, int d, SpDtype working) {
  describe(lines, sp_reading(isa, tensor->dtype, working), tensor, d);
}

void sp_result_lines(SpLines *lines, SpIsa isa, const SpTensor *tensor, int d, SpDtype working) {
  describe(lines, sp_writing(isa, working, tensor->dtype), tensor, d);
}

int64_t sp_lines_per_tile(const SpLines *lines) {
  int64_t tile = SP_LINE_TILE / lines->length;
  if (sp_iterator_stride(&lines->order, 0, 0) > 1) {
    tile = sp_max(tile, sp_min(MAX_TRANSPOSED_LINES, SP_TRANSPOSED_TILE / lines->length));
    tile = sp_max(tile, sp_min(MIN_TRANSPOSED_LINES, 4 * SP_TRANSPOSED_TILE / lines->length));
  }
  return sp_max(sp_min(tile, lines->count), 1);
}

SpResultType sp_result_like(const SpTensor *tensor, SpDtype dtype) {
  SpResultType type = {dtype, {.rank = tensor->rank}};
  for (int d = 0; d < tensor->rank; d++) type.shape.sizes[d] = tensor->shape[d];
  return type;
}
