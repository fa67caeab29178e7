#include "ops/reduce/slabs.h"

#include "base/thresholds.h"

/* A slab takes this many bytes of each packed run if it can, and at least a cache line. */
#define RUN_BYTES 192
#define MAX_SLAB_BYTES (1 << 20)

bool sp_plan_slabs(SpSlabs *slabs, const SpAccess *access, const SpIterator *line) {
  int64_t size = access->stored_size, row = 1, span = sp_span_length(line->count);
  int axis = 0;
  for (; axis < line->rank && sp_iterator_stride(line, axis, 0) != 1; axis++) row *= line->shape[axis];
  if (axis == 0 || axis == line->rank || line->count < SP_MIN_SLAB_LINE) return false;
  if (line->shape[0] * size < SP_CACHE_LINE / 2 || line->shape[axis] * size < SP_CACHE_LINE / 4) return false;
  if (sp_max(row * SP_CACHE_LINE, span * size) > MAX_SLAB_BYTES) return false;
  int64_t spans = sp_max(sp_min(row * RUN_BYTES, MAX_SLAB_BYTES) / (span * size), 1);
  *slabs = (SpSlabs){axis, row, spans, sp_padded(sp_min(spans * span + 2 * row, line->count) * size)};
  return true;
}

const char *sp_fill_slab(const SpSlabs *slabs, const SpAccess *access, const SpIterator *line,
                         const char *data, int64_t first, int64_t end, char *memory) {
  int64_t size = access->stored_size, length = slabs->row_length, run = line->shape[slabs->axis];
  int64_t start = first / length * length, end_row = sp_ceil_div(end, length);
  for (int64_t row = first / length, rows = 0; row < end_row; row += rows) {
    rows = sp_min(end_row - row, run - row % run);
    for (int64_t at = row * length; at < (row + 1) * length; at += line->shape[0]) {
      SpPitched to = {memory + (at - start) * size, length};
      SpPitched from = {(char *)data + sp_iterator_offset_of(line, at, 0) * size,
                        sp_iterator_stride(line, 0, 0)};
      sp_transpose_elements(access, to, from, line->shape[0], rows);
    }
  }
  return memory + (first - start) * size;
}
