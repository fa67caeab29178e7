#include "ops/reduce/slabs.h"

#include "ops/reduce/crew.h"
#include "tensor/copy/copy.h"

#define SLAB_BYTES ((int64_t)1 << 21) /* so that a slab stays in cache */

typedef struct {
  const SpReducer *reducer;
  SpRoute packed;
  char *memory;
  int64_t start; /* the position in the line of the first element in memory */
  int64_t span_length, first_span;
  SpCell *partials;
} Slab;

static int64_t row_length(const SpRoute *line) { return line->count / line->shape[0]; }

bool sp_suits_slabs(const SpReducer *reducer, const SpRoute *line) {
  int64_t capacity = SLAB_BYTES >> reducer->reader.size_shift;
  return line->rank > 1 && line->count > 2 * capacity && line->strides[line->rank - 1] >= SP_CACHE_LINE &&
         sp_max(row_length(line), sp_span_length(line->count)) <= capacity / 2;
}

static void reduce_span(void *context, int64_t unit, SpCell *scratch) {
  const Slab *slab = context;
  int64_t span = slab->first_span + unit, first = span * slab->span_length;
  SpPartials result = {slab->partials + 2 * span, slab->partials + 2 * span + 1};
  sp_reduce_span(slab->reducer, &slab->packed, slab->memory, first - slab->start,
                 sp_min(slab->span_length, slab->packed.count - first), scratch, result);
  if (sp_fold_has_position(slab->reducer->fold)) result.extra->integer += slab->start;
}

/* Copies the whole rows that hold elements [first, end). */
static void fill(SpRuntime *rt, Slab *slab, const SpRoute *line, const char *base, int64_t first,
                 int64_t end) {
  int shift = slab->reducer->reader.size_shift;
  int64_t row = row_length(line), shape[SP_MAX_RANK], from[SP_MAX_RANK], to[SP_MAX_RANK], step = 1;
  for (int d = line->rank - 1; d >= 0; d--) {
    shape[d] = d > 0 ? line->shape[d] : sp_ceil_div(end, row) - first / row;
    from[d] = line->strides[d] >> shift;
    to[d] = step;
    step *= shape[d];
  }
  slab->start = first / row * row;
  sp_copy_strided(rt, line->rank, shape, 1 << shift, slab->memory, to, base + first / row * line->strides[0],
                  from);
}

bool sp_reduce_slabs(SpRuntime *rt, const SpReducer *reducer, const SpRoute *line, const char *base,
                     SpCell *partials) {
  int size = 1 << reducer->reader.size_shift;
  Slab slab = {.reducer = reducer, .span_length = sp_span_length(line->count), .partials = partials};
  int64_t spans = SLAB_BYTES / size / slab.span_length, length = spans * slab.span_length;
  sp_route_start(&slab.packed);
  sp_route_add(&slab.packed, line->count, size);
  slab.memory = sp_alloc(rt, length + 2 * row_length(line), (size_t)size);
  SpCrew crew = {.units = spans, .cost = SLAB_BYTES, .cells = sp_buffer_cells(length)};
  bool ready = slab.memory && sp_hire(rt, &crew);
  for (int64_t first = 0; ready && first < line->count; first += length, slab.first_span += spans) {
    int64_t end = sp_min(first + length, line->count);
    fill(rt, &slab, line, base, first, end);
    crew.units = sp_ceil_div(end - first, slab.span_length);
    sp_employ(rt, &crew, reduce_span, &slab);
  }
  sp_free(rt, crew.scratch);
  sp_free(rt, slab.memory);
  return ready;
}
