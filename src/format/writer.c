#include "format/writer.h"
#include "format/index.h"
#include "format/open.h"
#include "format/publish.h"

#include <inttypes.h>

#define MAX_ELEMENTS ((int64_t)1 << 56) /* in all, so that no offset overflows */

struct SpWriter {
  const SpEncoder *encoder;
  char *path;
  char *older;     /* the file or index of the checkpoint that it replaces, or NULL */
  SpState *layout; /* outlines of its own, whose types it fills in */
  const SpState *values;
  SpMetadata metadata;
  int64_t shard_size;

  int64_t next;    /* entry */
  SpOutput output; /* the file in hand, while it has a sink */
  int64_t filled;  /* bytes of values in that file */

  int64_t file_count;
  SpSink **sinks;
  int64_t *ends;
};

static bool outline_entries(SpRuntime *rt, SpWriter *writer, const SpState *layout, bool typed) {
  writer->layout = sp_check_entry_count(rt, layout->count) ? sp_state_like(rt, layout) : NULL;
  if (!writer->layout) return false;
  for (int64_t i = 0, total = 0; i < layout->count; i++) {
    const SpTensor *entry = layout->tensors[i];
    if ((total += entry->count) > MAX_ELEMENTS) return sp_fail(rt, "the entries are too large for any file");
    writer->layout->tensors[i] =
        sp_meta_tensor(rt, typed ? entry->dtype : SP_ANY_DTYPE, entry->rank, entry->shape);
    if (!writer->layout->tensors[i]) return false;
  }
  return true;
}

static bool apply_options(SpRuntime *rt, SpWriter *writer, const SpWriteOptions *options) {
  if (options->path.bytes) {
    if (!sp_check_path(rt, options->path)) return false;
    writer->path = sp_path(rt, "%s", options->path.bytes);
    SpFileKind kind = SP_ABSENT;
    if (!writer->path || !sp_look_up(rt, writer->path, &kind) || !sp_check_regular(rt, kind) ||
        !sp_find_file(rt, "", writer->path, &writer->older))
      return false;
  }
  const SpFormat *format = sp_format_to_write(rt, options->format, writer->path);
  if (!format) return false;
  writer->encoder = format->encoder;
  writer->shard_size = options->shard_size ? options->shard_size : INT64_MAX;
  if (options->shard_size && !(writer->encoder->shards && writer->path))
    return sp_fail(rt, "only safetensors files can be cut into shards");
  if (writer->encoder->holds_metadata) return sp_metadata_merge(rt, &writer->metadata, &options->metadata);
  return options->metadata.count == 0 || options->metadata_optional ||
         sp_fail(rt, "the %s format has no place for metadata", format->name);
}

/* A file takes entries while they fit, and always one. An unknown type counts as a single byte, so
 * the entries that do come are never more than these. */
static int64_t end_of_file(const SpWriter *writer, int64_t first) {
  int64_t end = first;
  for (int64_t bytes = 0; end < writer->layout->count; end++) {
    bytes += sp_byte_count(writer->layout->tensors[end]);
    if (bytes > writer->shard_size && end > first) break;
  }
  return end;
}

static bool check_file_count(SpRuntime *rt, int64_t count) {
  return count <= SP_MAX_SHARDS || sp_fail(rt, "the shards are past the limit of %d", SP_MAX_SHARDS);
}

static int64_t fewest_files(const SpWriter *writer) {
  int64_t count = 0;
  for (int64_t first = 0; first < writer->layout->count; first = end_of_file(writer, first)) count++;
  return count;
}

static bool begin_file(SpRuntime *rt, SpWriter *writer) {
  int64_t count = writer->file_count, end = end_of_file(writer, writer->next);
  if (!check_file_count(rt, count + 1)) return false;
  SpSink **sinks = sp_grow(rt, writer->sinks, count + 1, sizeof(SpSink *));
  if (!sinks) return false;
  writer->sinks = sinks;
  int64_t *ends = sp_grow(rt, writer->ends, count + 1, sizeof *ends);
  if (!ends) return false;
  writer->ends = ends;
  sinks[count] = sp_sink_new(rt, writer->path, writer->older);
  if (!sinks[count]) return false;
  writer->file_count++;
  /* Reserved space fills faster, but ext4 then no longer writes a file out before it replaces another. */
  sinks[count]->reserves = writer->path && !writer->older;

  writer->filled = 0;
  writer->output =
      (SpOutput){sinks[count], writer->layout, &writer->metadata, writer->next, end, NULL, writer->values};
  return !writer->encoder->begin || writer->encoder->begin(rt, &writer->output);
}

static void release_file(SpRuntime *rt, SpWriter *writer) {
  if (writer->output.sink && writer->encoder->release) writer->encoder->release(rt, &writer->output);
  writer->output.sink = NULL;
}

static bool finish_file(SpRuntime *rt, SpWriter *writer) {
  SpSink *sink = writer->output.sink;
  writer->output.end = writer->ends[writer->file_count - 1] = writer->next;
  if (writer->encoder->finish && !writer->encoder->finish(rt, &writer->output)) return false;
  release_file(rt, writer);
  /* A draft that is still open may be nameless, and then vanishes if the process is killed. */
  return writer->file_count <= SP_OPEN_FILES || sp_sink_seal(rt, sink);
}

static bool writer_context(SpRuntime *rt, const SpWriter *writer) {
  return writer->path && sp_path_context(rt, writer->path);
}

SpWriter *sp_writer_new(SpRuntime *rt, const SpState *layout, bool typed, const SpWriteOptions *options) {
  SpWriter *writer = sp_alloc_zeroed(rt, 1, sizeof *writer);
  if (!writer) return NULL;
  writer->values = typed ? layout : NULL;
  if (apply_options(rt, writer, options) && outline_entries(rt, writer, layout, typed) &&
      check_file_count(rt, fewest_files(writer)) &&
      writer->encoder->check(rt, writer->layout, &writer->metadata) && begin_file(rt, writer))
    return writer;
  writer_context(rt, writer);
  sp_writer_free(rt, writer);
  return NULL;
}

bool sp_writer_put(SpRuntime *rt, SpWriter *writer, const SpTensor *tensor) {
  int64_t index = writer->next, bytes = sp_byte_count(tensor);
  if (index == writer->layout->count) return sp_fail(rt, "every entry has been written");
  SpTensor *entry = writer->layout->tensors[index];
  if (!sp_check_shape(rt, tensor, entry->rank, entry->shape) || !sp_check_repeats(rt, tensor))
    return sp_entry_context(rt, writer->layout, index);
  entry->dtype = tensor->dtype;

  bool full = index > writer->output.first && bytes > writer->shard_size - writer->filled;
  if (full && !(finish_file(rt, writer) && begin_file(rt, writer))) return writer_context(rt, writer);
  if (!writer->encoder->put(rt, &writer->output, index, tensor))
    return sp_entry_context(rt, writer->layout, index) || writer_context(rt, writer);
  writer->filled += bytes;
  writer->next++;
  return true;
}

bool sp_writer_finish(SpRuntime *rt, SpWriter *writer) {
  if (writer->next < writer->layout->count)
    return sp_fail(rt, "only %" PRId64 " of %" PRId64 " entries were written", writer->next,
                   writer->layout->count);
  return (finish_file(rt, writer) &&
          (!writer->path ||
           sp_publish(rt, writer->path, writer->layout, writer->file_count, writer->sinks, writer->ends))) ||
         writer_context(rt, writer);
}

SpString sp_writer_bytes(const SpWriter *writer) {
  return (SpString){writer->sinks[0]->memory, (size_t)writer->sinks[0]->size};
}

void sp_writer_free(SpRuntime *rt, SpWriter *writer) {
  if (!writer) return;
  release_file(rt, writer);
  for (int64_t i = 0; i < writer->file_count; i++) sp_sink_free(rt, writer->sinks[i]);
  sp_free(rt, writer->sinks);
  sp_free(rt, writer->ends);
  sp_metadata_clear(rt, &writer->metadata);
  sp_state_release(rt, writer->layout);
  sp_free(rt, writer->path);
  sp_free(rt, writer->older);
  sp_free(rt, writer);
}
