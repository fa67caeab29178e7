/* From a catalog's entries to tensors: each hollow storage gets memory, which tasks then fill. */
#include "format/blob.h"

#include <stdlib.h>

#define PIECE ((int64_t)4 << 20)
#define WIDEST_ELEMENT 8

/* The bytes of one hollow storage that the wanted entries use. */
typedef struct {
  const SpBlob *blob;
  int64_t begin, end;
  int alignment;
  int64_t entry; /* the first that uses it */
  SpStorage *storage;
} Span;

typedef struct {
  const Span *span;
  int64_t begin, end;
  int outcome;
} Piece;

typedef struct {
  SpRuntime *rt;
  const SpState *wanted;
  Span *spans;
  int64_t span_count;
  Piece *pieces;
  int64_t piece_count;
} Reading;

static void find_spans(Reading *reading) {
  uint64_t epoch = ++reading->rt->last_epoch;
  for (int64_t i = 0; i < reading->wanted->count; i++) {
    const SpTensor *tensor = reading->wanted->tensors[i];
    SpStorage *hollow = tensor->storage;
    int size = sp_dtype_size(tensor->dtype);
    if (hollow->epoch != epoch) {
      hollow->epoch = epoch;
      hollow->note = reading->span_count++;
      reading->spans[hollow->note] = (Span){sp_blob_of(hollow), INT64_MAX, 0, 1, i, NULL};
    }
    Span *span = &reading->spans[hollow->note];
    span->begin = sp_min(span->begin, tensor->offset * size / WIDEST_ELEMENT * WIDEST_ELEMENT);
    span->end = sp_max(span->end, sp_reach(tensor));
    span->alignment = (int)sp_max(span->alignment, size);
  }
}

static bool is_mappable(const Span *span) {
  const SpBlob *blob = span->blob;
  return blob->source->path && !blob->deflated && !blob->swapped && span->end > span->begin &&
         (blob->offset + blob->skipped) % span->alignment == 0;
}

static void release_mapped(SpRuntime *rt, SpStorage *storage) { sp_source_release(rt, storage->owner); }

static bool map_span(SpRuntime *rt, Span *span) {
  SpSource *source = span->blob->source;
  if (!sp_source_map(rt, source)) return false;
  char *values = source->mapping + span->blob->offset + span->blob->skipped;
  span->storage = sp_storage_wrap(rt, values + span->begin, span->end - span->begin, release_mapped, source);
  if (span->storage) source->references++;
  return span->storage;
}

static bool plan_span(Reading *reading, Span *span) {
  span->storage = sp_storage_new(reading->rt, span->end - span->begin, NULL);
  if (!span->storage) return false;
  int64_t step = sp_is_sequential(span->blob) ? span->end : PIECE;
  for (int64_t at = span->begin; at < span->end; at += step) {
    Piece *pieces = sp_grow(reading->rt, reading->pieces, reading->piece_count + 1, sizeof *pieces);
    if (!pieces) return false;
    reading->pieces = pieces;
    pieces[reading->piece_count++] = (Piece){span, at, sp_min(at + step, span->end), 0};
  }
  return true;
}

static void swap_words(char *bytes, int64_t count, int width) {
  for (char *word = bytes; word + width <= bytes + count; word += width)
    for (int i = 0; i < width / 2; i++) {
      char byte = word[i];
      word[i] = word[width - 1 - i];
      word[width - 1 - i] = byte;
    }
}

static void read_piece(void *context, int64_t index) {
  Piece *piece = (Piece *)context + index;
  const SpBlob *blob = piece->span->blob;
  char *bytes = piece->span->storage->data + (piece->begin - piece->span->begin);
  piece->outcome = sp_fetch_blob(blob, blob->skipped + piece->begin, bytes, piece->end - piece->begin);
  if (blob->swapped && !piece->outcome) swap_words(bytes, piece->end - piece->begin, blob->swapped);
}

static bool span_context(const Reading *reading, const Span *span) {
  SpString name = sp_entry_name(reading->wanted, span->entry);
  if (name.bytes) sp_context(reading->rt, "entry %s", sp_quote(name).text);
  return span->blob->source->path && sp_path_context(reading->rt, span->blob->source->path);
}

/* All of these pieces lie in one source. */
static bool read_pieces(Reading *reading, Piece *pieces, int64_t count) {
  SpSource *source = pieces->span->blob->source;
  bool resting = source->file == SP_NO_FILE;
  if (!sp_source_wake(reading->rt, source)) return span_context(reading, pieces->span);
  int64_t bytes = 0;
  for (int64_t i = 0; i < count; i++) bytes += pieces[i].end - pieces[i].begin;
  sp_parallel(reading->rt, count, bytes, read_piece, pieces);
  if (resting) sp_source_rest(source);
  for (int64_t i = 0; i < count; i++)
    if (!sp_check_fetched(reading->rt, pieces[i].outcome)) return span_context(reading, pieces[i].span);
  return true;
}

/* A disk that has to be read is fastest in the order of its files. */
static int by_place(const void *first, const void *second) {
  const Piece *a = first, *b = second;
  uintptr_t a_source = (uintptr_t)a->span->blob->source, b_source = (uintptr_t)b->span->blob->source;
  if (a_source != b_source) return a_source < b_source ? -1 : 1;
  int64_t a_place = a->span->blob->offset + a->begin, b_place = b->span->blob->offset + b->begin;
  return (a_place > b_place) - (a_place < b_place);
}

static bool fill_spans(Reading *reading, bool mapped) {
  for (Span *span = reading->spans; span < reading->spans + reading->span_count; span++) {
    bool maps = mapped && is_mappable(span);
    if (maps ? !map_span(reading->rt, span) : !plan_span(reading, span)) return span_context(reading, span);
    if (maps) sp_source_rest(span->blob->source); /* a mapping needs no open file */
  }
  Piece *pieces = reading->pieces;
  if (pieces) qsort(pieces, (size_t)reading->piece_count, sizeof *pieces, by_place);
  for (int64_t first = 0, last = 0; first < reading->piece_count; first = last) {
    const SpSource *source = pieces[first].span->blob->source;
    while (last < reading->piece_count && pieces[last].span->blob->source == source) last++;
    if (!read_pieces(reading, pieces + first, last - first)) return false;
  }
  return true;
}

static bool make_tensors(const Reading *reading, SpState *state) {
  for (int64_t i = 0; i < state->count; i++) {
    const SpTensor *entry = reading->wanted->tensors[i];
    const Span *span = &reading->spans[entry->storage->note];
    SpGeometry geometry;
    sp_geometry_of(entry, &geometry);
    geometry.offset -= span->begin / sp_dtype_size(entry->dtype);
    state->tensors[i] = sp_tensor_over(reading->rt, span->storage, entry->dtype, &geometry);
    if (!state->tensors[i]) return false;
  }
  return true;
}

SpState *sp_read_entries(SpRuntime *rt, const SpState *wanted, bool mapped) {
  if (!sp_check_readable(rt, wanted)) return NULL;
  Reading reading = {.rt = rt, .wanted = wanted, .spans = sp_alloc(rt, wanted->count, sizeof(Span))};
  SpState *state = reading.spans ? sp_state_like(rt, wanted) : NULL;
  if (state) find_spans(&reading);
  if (state && !(fill_spans(&reading, mapped) && make_tensors(&reading, state))) {
    sp_state_release(rt, state);
    state = NULL;
  }
  for (int64_t i = 0; i < reading.span_count; i++) sp_storage_release(rt, reading.spans[i].storage);
  sp_free(rt, reading.spans);
  sp_free(rt, reading.pieces);
  return state;
}
