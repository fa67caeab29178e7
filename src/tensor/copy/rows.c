#include "tensor/copy/rows.h"
#include "base/thresholds.h"

int64_t sp_widen_elements(SpIterator *elements, int64_t width) {
  const int64_t *steps = sp_iterator_strides(elements, 0);
  if (steps[SP_TO] != width || steps[SP_FROM] != width) return width;
  width *= elements->shape[0];
  sp_iterator_remove_axis(elements, 0);
  return width;
}

void sp_longest_axis_first(SpIterator *elements) {
  int longest = 0;
  for (int axis = 1; axis < elements->rank; axis++)
    if (elements->shape[axis] > elements->shape[longest]) longest = axis;
  sp_iterator_move_innermost(elements, longest);
}

void sp_copy_row(const SpCopyEnds *ends, const SpRow *row, int64_t to_offset, int64_t from_offset) {
  bool stream = ends->stream && row->width >= SP_MIN_STREAMED_WIDTH;
  (stream ? ends->kernels->stream : ends->kernels->move)(row, ends->to + to_offset, ends->from + from_offset);
}

/* A short row is not worth a call, so each call goes down a column instead. */
static void copy_by_columns(const SpCopyEnds *ends, SpRow row, int64_t rows, const int64_t *pitch, int64_t to,
                            int64_t from) {
  SpRow column = {.width = row.width, .to_step = pitch[SP_TO], .from_step = pitch[SP_FROM]};
  for (int64_t done = 0; done < rows; done += column.count) {
    column.count = sp_min(rows - done, SP_COPIED_COLUMN_LENGTH);
    for (int64_t i = 0; i < row.count; i++)
      sp_copy_row(ends, &column, to + done * column.to_step + i * row.to_step,
                  from + done * column.from_step + i * row.from_step);
  }
}

void sp_copy_elements(const SpCopyEnds *ends, const SpIterator *elements, int64_t width, int64_t first,
                      int64_t end, SpPrefetch *prefetch) {
  SpRow row = {.width = width,
               .to_step = sp_iterator_stride(elements, 0, SP_TO),
               .from_step = sp_iterator_stride(elements, 0, SP_FROM),
               .prefetch = prefetch};
  int64_t to_pitch = sp_iterator_stride(elements, 1, SP_TO);
  int64_t from_pitch = sp_iterator_stride(elements, 1, SP_FROM);
  SpPosition at;
  for (sp_iterator_seek(elements, &at, first); at.element < end;) {
    SpRuns runs = sp_iterator_runs(elements, &at, end - at.element);
    int64_t to = sp_iterator_offset(elements, &at, SP_TO), from = sp_iterator_offset(elements, &at, SP_FROM);
    row.count = runs.length;
    if (runs.length < sp_min(runs.rows, 8) && runs.length * width < SP_CACHE_LINE)
      copy_by_columns(ends, row, runs.rows, (int64_t[]){to_pitch, from_pitch}, to, from);
    else
      for (int64_t i = 0; i < runs.rows; i++)
        sp_copy_row(ends, &row, to + i * to_pitch, from + i * from_pitch);
    sp_iterator_advance(elements, &at, runs);
  }
}
