/* From a catalog's entries to tensors. The part of each unloaded storage that is wanted, its span, is either
 * used where it lies, or gets memory. That is then filled in pieces, in parallel. Values that have to be
 * converted pass through a worker's scratch memory a slice at a time, so they are never all held twice. */
#include "base/thresholds.h"
#include "format/blob.h"
#include "format/quantize.h"
#include "kernel/convert.h"

#include <stdlib.h>

#define WIDEST_ELEMENT 8

typedef struct Span {
  const SpBlob *blob;
  int64_t begin, end; /* in bytes of the unloaded storage */
  int alignment;
  SpDtype from, to;  /* equal unless it is cast */
  SpLoop cast;       /* or NULL */
  struct Span *next; /* of the same storage: entries that are cast from different types cannot share one */
  int64_t entry;     /* the first that uses it */
  SpStorage *storage;
  int64_t origin; /* where `begin` is in that storage */
  bool readonly;
} Span;

typedef struct {
  const Span *span;
  int64_t begin, end;
  int outcome;
  bool overflows; /* its cast has lost a finite value */
} Piece;

typedef struct {
  SpRuntime *rt;
  const SpState *wanted;
  const SpReadOptions *options;
  Span *spans;
  int64_t span_count;
  Piece *pieces;
  int64_t piece_count;
} Reading;

/* The span of an entry whose storage has been met, or NULL if it needs another. */
static Span *span_of(const Reading *reading, const SpTensor *entry) {
  bool cast = sp_dtype_when_read(reading->options, entry->dtype) != entry->dtype;
  Span *span = &reading->spans[entry->storage->note];
  while (span && (cast ? span->from != entry->dtype : span->cast != NULL)) span = span->next;
  return span;
}

static Span *add_span(Reading *reading, int64_t index, Span *next) {
  const SpTensor *entry = reading->wanted->tensors[index];
  SpDtype from = entry->dtype, to = sp_dtype_when_read(reading->options, from);
  entry->storage->note = reading->span_count;
  Span *span = &reading->spans[reading->span_count++];
  *span = (Span){.blob = sp_blob_of(entry->storage),
                 .begin = INT64_MAX,
                 .alignment = 1,
                 .from = from,
                 .to = to,
                 .cast = from == to ? NULL : sp_convert_loop(reading->rt->isa, from, to),
                 .next = next,
                 .entry = index};
  return span;
}

static void find_spans(Reading *reading) {
  uint64_t epoch = ++reading->rt->last_epoch;
  for (int64_t i = 0; i < reading->wanted->count; i++) {
    const SpTensor *entry = reading->wanted->tensors[i];
    SpStorage *unloaded = entry->storage;
    bool met = unloaded->epoch == epoch;
    unloaded->epoch = epoch;
    Span *span = met ? span_of(reading, entry) : NULL;
    if (!span) span = add_span(reading, i, met ? &reading->spans[unloaded->note] : NULL);
    int size = sp_dtype_size(entry->dtype);
    span->begin = sp_min(span->begin, entry->offset * size / WIDEST_ELEMENT * WIDEST_ELEMENT);
    span->end = sp_max(span->end, sp_reach(entry));
    span->alignment = (int)sp_max(span->alignment, size);
  }
}

static bool is_converted(const Span *span) { return span->cast || span->blob->blocks; }

/* Where a byte of the unloaded storage goes in the span's own. */
static int64_t place_of(const Span *span, int64_t at) {
  at -= span->begin;
  return span->cast ? at / sp_dtype_size(span->from) * sp_dtype_size(span->to) : at;
}

/* Values that stay where they lie */

static bool is_stored_as_memory(const Span *span) {
  return !is_converted(span) && !span->blob->deflated && !span->blob->swapped && span->end > span->begin;
}

static int64_t place_in_source(const Span *span) {
  return span->blob->offset + span->blob->skipped + span->begin;
}

static void release_mapped(SpRuntime *rt, SpStorage *storage) { sp_source_release(rt, storage->owner); }

static bool map_span(SpRuntime *rt, Span *span) {
  SpSource *source = span->blob->source;
  if (!sp_source_map(rt, source)) return false;
  sp_source_close(source); /* a mapping needs no open file */
  span->storage = sp_storage_wrap(rt, source->mapping + place_in_source(span), span->end - span->begin,
                                  release_mapped, source);
  if (span->storage) source->references++;
  return span->storage;
}

/* Makes the span a part of the storage of `bytes`, if it lies there and is aligned. */
static bool view_span(Span *span, const SpTensor *bytes) {
  if (span->blob->source->memory != sp_data(bytes)) return false;
  int64_t origin = bytes->offset + place_in_source(span);
  if (origin % span->alignment != 0 || (uintptr_t)bytes->storage->data % (uintptr_t)span->alignment != 0)
    return false;
  span->storage = bytes->storage;
  span->storage->references++;
  span->origin = origin;
  span->readonly = bytes->readonly;
  return true;
}

/* Values that are read */

static bool plan_pieces(Reading *reading, Span *span) {
  span->storage = sp_storage_new(reading->rt, place_of(span, span->end), NULL);
  if (!span->storage) return false;
  int64_t step = sp_is_sequential(span->blob) ? span->end : SP_READ_PIECE;
  for (int64_t at = span->begin; at < span->end; at += step) {
    Piece *pieces = sp_grow(reading->rt, reading->pieces, reading->piece_count + 1, sizeof *pieces);
    if (!pieces) return false;
    reading->pieces = pieces;
    pieces[reading->piece_count++] = (Piece){span, at, sp_min(at + step, span->end), 0, false};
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

static int fetch_values(const SpBlob *blob, int64_t begin, int64_t size, char *bytes) {
  int outcome = sp_fetch_blob(blob, blob->skipped + begin, bytes, size);
  if (blob->swapped && !outcome) swap_words(bytes, size, blob->swapped);
  return outcome;
}

/* How many of these floats are infinite or NaN, which is when all of certain bits are set. It takes a word of
 * them at a time: adding to the ones that are clear carries into the sign of each finite value. */
static int64_t count_not_finite(SpDtype dtype, const char *values, int64_t count) {
  static const uint64_t BITS[SP_DTYPE_COUNT] = {
      [SP_F64] = 0x7FF0000000000000,  [SP_F32] = 0x7F8000007F800000,     [SP_F16] = 0x7C007C007C007C00,
      [SP_BF16] = 0x7F807F807F807F80, [SP_F8_E4M3] = 0x7F7F7F7F7F7F7F7F, [SP_F8_E5M2] = 0x7C7C7C7C7C7C7C7C};
  uint64_t bits = BITS[dtype], signs = bits << 1 & ~bits;
  int64_t found = 0;
  for (int64_t left = count * sp_dtype_size(dtype); left > 0; left -= 8, values += 8) {
    uint64_t word = 0;
    if (left >= 8)
      memcpy(&word, values, 8);
    else
      memcpy(&word, values, (size_t)left);
    for (word = ~((~word & bits) + ~signs) & signs; word; word &= word - 1) found++;
  }
  return found;
}

static void cast_values(Piece *piece, char *out, const char *in, int64_t count) {
  const Span *span = piece->span;
  span->cast(out, in, NULL, NULL, count);
  if (sp_dtype_size(span->to) > sp_dtype_size(span->from)) return;
  int64_t found = count_not_finite(span->to, out, count);
  piece->overflows |= found > 0 && found > count_not_finite(span->from, in, count);
}

/* These two put `count` values, from the one at `first` on, at `out` in their final type. */

static int fetch_and_cast(Piece *piece, int64_t first, int64_t count, char *out, char *scratch) {
  int width = sp_dtype_size(piece->span->from);
  int outcome = fetch_values(piece->span->blob, first * width, count * width, scratch);
  if (!outcome) cast_values(piece, out, scratch, count);
  return outcome;
}

static int fetch_and_dequantize(Piece *piece, int64_t first, int64_t count, char *out, char *scratch) {
  const Span *span = piece->span;
  const SpBlockType *type = span->blob->blocks;
  int outcome =
      sp_fetch_blob(span->blob, sp_quantized_size(type, first), scratch, sp_quantized_size(type, count));
  _Alignas(SP_CACHE_LINE) float run[8 * SP_MAX_BLOCK_LENGTH];
  for (int64_t done = 0, length = 0; !outcome && done < count; done += length) {
    length = sp_min(count - done, SP_COUNT_OF(run));
    char *values = out + done * sp_dtype_size(span->to);
    type->dequantize(span->cast ? run : (float *)values, (uint8_t *)scratch + sp_quantized_size(type, done),
                     length / type->length);
    if (span->cast) cast_values(piece, values, (const char *)run, length);
  }
  return outcome;
}

/* The scratch memory that a piece needs. A blob that can only be read in one go has no slices. */
static int64_t slice_size(const Piece *piece) {
  int64_t size = piece->end - piece->begin;
  if (!is_converted(piece->span)) return 0;
  return sp_is_sequential(piece->span->blob) ? size : sp_min(size, SP_READ_SLICE);
}

static int read_piece(Piece *piece, char *scratch) {
  const Span *span = piece->span;
  char *data = span->storage->data;
  if (!is_converted(span))
    return fetch_values(span->blob, piece->begin, piece->end - piece->begin,
                        data + place_of(span, piece->begin));
  int width = sp_dtype_size(span->from), outcome = 0;
  for (int64_t at = piece->begin, size = 0; !outcome && at < piece->end; at += size) {
    size = sp_min(slice_size(piece), piece->end - at);
    char *out = data + place_of(span, at);
    outcome = span->blob->blocks ? fetch_and_dequantize(piece, at / width, size / width, out, scratch)
                                 : fetch_and_cast(piece, at / width, size / width, out, scratch);
  }
  return outcome;
}

static void read_range(void *pieces, int64_t first, int64_t end, void *scratch) {
  for (Piece *piece = (Piece *)pieces + first; piece < (Piece *)pieces + end; piece++)
    piece->outcome = read_piece(piece, scratch);
}

static bool span_context(const Reading *reading, const Span *span) {
  SpString name = sp_entry_name(reading->wanted, span->entry);
  if (name.bytes) sp_context(reading->rt, "entry %s", sp_quote(name).text);
  return span->blob->source->path && sp_path_context(reading->rt, span->blob->source->path);
}

/* Older GPT files have a `masked_bias` of -1e9, which stands for an infinity. */
static bool check_range(const Reading *reading, const Piece *piece) {
  return !piece->overflows ||
         sp_ends_with(sp_entry_name(reading->wanted, piece->span->entry), ".masked_bias") ||
         sp_fail(reading->rt, "it has values that are too large for %s", sp_dtype_name(piece->span->to));
}

/* All of these pieces lie in one source. */
static bool read_pieces(Reading *reading, Piece *pieces, int64_t count) {
  SpRuntime *rt = reading->rt;
  SpParallelLoop loop = {.count = count};
  for (int64_t i = 0; i < count; i++) {
    loop.cost += pieces[i].end - pieces[i].begin;
    loop.scratch_bytes = sp_max(loop.scratch_bytes, slice_size(&pieces[i]));
  }
  SpSource *source = pieces->span->blob->source;
  bool was_closed = source->file == SP_NO_FILE;
  void *scratch = sp_alloc(rt, sp_plan_loop(rt, &loop), 1);
  bool ready =
      scratch && sp_source_reopen(rt, source) && sp_parallel_for(rt, &loop, scratch, read_range, pieces);
  if (was_closed) sp_source_close(source);
  sp_free(rt, scratch);
  if (!ready) return span_context(reading, pieces->span);
  for (int64_t i = 0; i < count; i++)
    if (!sp_check_fetched(rt, pieces[i].outcome) || !check_range(reading, &pieces[i]))
      return span_context(reading, pieces[i].span);
  return true;
}

/* A disk that has to be read is fastest in the order of its files. */
static int by_place(const void *first, const void *second) {
  const Piece *a = first, *b = second;
  uintptr_t a_source = (uintptr_t)a->span->blob->source, b_source = (uintptr_t)b->span->blob->source;
  if (a_source != b_source) return a_source < b_source ? -1 : 1;
  int64_t a_offset = a->span->blob->offset, b_offset = b->span->blob->offset;
  if (a_offset != b_offset) return a_offset < b_offset ? -1 : 1;
  return (a->begin > b->begin) - (a->begin < b->begin);
}

/* A piece that needs more than a slice of scratch memory is read alone, so that not every worker gets that.
 */
static bool go_together(const Piece *a, const Piece *b) {
  return a->span->blob->source == b->span->blob->source &&
         sp_max(slice_size(a), slice_size(b)) <= SP_READ_SLICE;
}

static bool place_span(Reading *reading, Span *span) {
  const SpReadOptions *options = reading->options;
  if (is_stored_as_memory(span)) {
    if (options->bytes && view_span(span, options->bytes)) return true;
    if (options->mapped && span->blob->source->path && place_in_source(span) % span->alignment == 0)
      return map_span(reading->rt, span);
  }
  return plan_pieces(reading, span);
}

static bool fill_spans(Reading *reading) {
  for (Span *span = reading->spans; span < reading->spans + reading->span_count; span++)
    if (!place_span(reading, span)) return span_context(reading, span);
  Piece *pieces = reading->pieces;
  if (pieces) qsort(pieces, (size_t)reading->piece_count, sizeof *pieces, by_place);
  for (int64_t first = 0, end = 1; first < reading->piece_count; first = end++) {
    while (end < reading->piece_count && go_together(&pieces[first], &pieces[end])) end++;
    if (!read_pieces(reading, pieces + first, end - first)) return false;
  }
  return true;
}

static bool make_tensors(const Reading *reading, SpState *state) {
  for (int64_t i = 0; i < state->count; i++) {
    const SpTensor *entry = reading->wanted->tensors[i];
    const Span *span = span_of(reading, entry);
    SpGeometry geometry;
    sp_geometry_of(entry, &geometry);
    geometry.offset += (span->origin - span->begin) / sp_dtype_size(entry->dtype);
    state->tensors[i] = sp_tensor_over(reading->rt, span->storage,
                                       sp_dtype_when_read(reading->options, entry->dtype), &geometry);
    if (!state->tensors[i]) return false;
    state->tensors[i]->readonly = span->readonly;
  }
  return true;
}

SpState *sp_read_entries(SpRuntime *rt, const SpState *wanted, const SpReadOptions *options) {
  if (!sp_check_has_values(rt)) return NULL;
  if (!sp_check_readable(rt, wanted)) return NULL;
  Reading reading = {
      .rt = rt, .wanted = wanted, .options = options, .spans = sp_alloc(rt, wanted->count, sizeof(Span))};
  SpState *state = reading.spans ? sp_state_like(rt, wanted) : NULL;
  if (state) find_spans(&reading);
  if (state && !(fill_spans(&reading) && make_tensors(&reading, state))) {
    sp_state_release(rt, state);
    state = NULL;
  }
  for (int64_t i = 0; i < reading.span_count; i++) sp_storage_release(rt, reading.spans[i].storage);
  sp_free(rt, reading.spans);
  sp_free(rt, reading.pieces);
  return state;
}
