#include "format/writer.h"
#include "format/find.h"
#include "format/index.h"
#include "format/leftovers.h"
#include "format/publish.h"

#include <inttypes.h>

#define MAX_ELEMENTS ((int64_t)1 << 56) /* in all, so that no offset overflows */

struct SpWriter {
  const SpEncoder *encoder;
  char *path, *index_path;
  char *older;     /* the file or index of the checkpoint that it replaces, or NULL */
  SpState *layout; /* meta tensors of its own, whose types it fills in */
  SpState *forecast;
  const SpState *values;
  int64_t elements; /* of the layout */
  SpMetadata metadata;
  int64_t shard_size;
  SpFolder folder;
  SpFile lock; /* keeps other saves from taking its temporary files for leftovers */

  int64_t next;    /* entry */
  SpOutput output; /* the current file, while it has a sink */
  int64_t filled;  /* bytes of values in that file */

  int64_t file_count;
  SpSink **sinks;
  int64_t *ends;
  SpFile turn;
  bool published;
};

static SpTensor *new_entry(SpRuntime *rt, SpWriter *writer, const SpTensor *tensor) {
  if ((writer->elements += tensor->count) <= MAX_ELEMENTS)
    return sp_meta_tensor(rt, writer->values ? tensor->dtype : SP_ANY_DTYPE, tensor->rank, tensor->shape);
  sp_fail(rt, "the entries are too large for any file");
  return NULL;
}

static bool take_layout(SpRuntime *rt, SpWriter *writer, const SpState *layout, bool grows) {
  if (!sp_check_max_entries(rt, layout->count)) return false;
  writer->layout = grows ? sp_state_new(rt) : sp_state_like(rt, layout);
  if (!writer->layout) return false;
  if (grows) writer->forecast = sp_meta_state(rt, layout);
  for (int64_t i = 0; i < writer->layout->count; i++) {
    writer->layout->tensors[i] = new_entry(rt, writer, layout->tensors[i]);
    if (!writer->layout->tensors[i]) return false;
  }
  return grows ? writer->forecast != NULL : writer->encoder->check(rt, writer->layout, &writer->metadata);
}

static bool find_destination(SpRuntime *rt, SpWriter *writer, const SpWriteOptions *options) {
  if (!sp_check_path(rt, options->path)) return false;
  writer->path = sp_path(rt, "%s", options->path.bytes);
  if (!writer->path) return false;
  writer->index_path = sp_index_path(rt, writer->path, options->variant);
  SpFileKind kind = SP_ABSENT;
  return writer->index_path && sp_look_up(rt, writer->path, &kind) && sp_check_regular(rt, kind) &&
         sp_find_file(rt, "", writer->path, &writer->older);
}

static bool apply_options(SpRuntime *rt, SpWriter *writer, const SpWriteOptions *options) {
  if (options->path.bytes && !find_destination(rt, writer, options)) return false;
  const SpFormat *format = sp_format_to_write(rt, options->format, writer->path);
  if (!format) return false;
  writer->encoder = format->encoder;
  writer->output.may_quantize = options->quantizes;
  writer->output.spares = options->spares;
  writer->shard_size = options->shard_size ? options->shard_size : INT64_MAX;
  if (options->shard_size && !(writer->encoder->shards && writer->path))
    return sp_fail(rt, "only safetensors files can be cut into shards");
  if (options->gguf_option && !writer->encoder->quantizes)
    return sp_fail(rt, "%s is for GGUF files, and this is %s", options->gguf_option, format->name);
  if (options->folder && format != &sp_safetensors)
    return sp_fail(rt, "a model's folder holds safetensors; for %s, give the path of a file", format->name);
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

  writer->filled = 0;
  writer->output = (SpOutput){.sink = sinks[count],
                              .layout = writer->layout,
                              .metadata = &writer->metadata,
                              .first = writer->next,
                              .end = end,
                              .values = writer->values,
                              .forecast = writer->forecast,
                              .blocks = writer->output.blocks,
                              .spares = writer->output.spares,
                              .may_quantize = writer->output.may_quantize};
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
  /* A temporary file that is still open may be nameless, and then vanishes if the process is killed. */
  return writer->file_count <= SP_OPEN_FILES || sp_sink_seal(rt, sink);
}

static bool writer_context(SpRuntime *rt, const SpWriter *writer) {
  return writer->path && sp_path_context(rt, writer->path);
}

static bool enter_folder(SpRuntime *rt, SpWriter *writer, const SpWriteOptions *options) {
  if (options->folder && !sp_folder_make(rt, &writer->folder, writer->path)) return false;
  writer->lock = sp_begin_save(rt, writer->path,
                               options->shard_size || options->folder ||
                                   (writer->older && sp_is_index_name(writer->older)));
  return true;
}

SpWriter *sp_writer_new(SpRuntime *rt, const SpState *layout, bool typed, const SpWriteOptions *options) {
  SpWriter *writer = sp_alloc_zeroed(rt, 1, sizeof *writer);
  if (!writer) return NULL;
  writer->values = typed ? layout : NULL;
  writer->lock = writer->turn = SP_NO_FILE;
  if (apply_options(rt, writer, options) && take_layout(rt, writer, layout, options->grows) &&
      check_file_count(rt, fewest_files(writer)) && (!writer->path || enter_folder(rt, writer, options)) &&
      begin_file(rt, writer))
    return writer;
  writer_context(rt, writer);
  sp_writer_free(rt, writer);
  return NULL;
}

bool sp_writer_declare(SpRuntime *rt, SpWriter *writer, SpString name, const SpTensor *tensor) {
  if (!writer->forecast) return true;
  SpTensor *entry =
      sp_check_max_entries(rt, writer->layout->count + 1) ? new_entry(rt, writer, tensor) : NULL;
  bool added = entry && sp_state_add(rt, writer->layout, name, entry);
  sp_tensor_release(rt, entry);
  writer->output.end = writer->layout->count;
  return added;
}

void sp_writer_quantize(SpWriter *writer, const SpBlockType *blocks) { writer->output.blocks = blocks; }

static bool add_entry(SpRuntime *rt, SpWriter *writer, const SpTensor *tensor, bool copies) {
  int64_t index = writer->next, bytes = sp_byte_count(tensor);
  if (index == writer->layout->count) return sp_fail(rt, "every entry has been written");
  SpTensor *entry = writer->layout->tensors[index];
  if (!sp_check_shape(rt, tensor, entry->rank, entry->shape) || !sp_check_repeats(rt, tensor))
    return sp_entry_context(rt, writer->layout, index);
  entry->dtype = tensor->dtype;

  bool full = index > writer->output.first && bytes > writer->shard_size - writer->filled;
  if (full && !(finish_file(rt, writer) && begin_file(rt, writer))) return writer_context(rt, writer);
  if (!(copies ? writer->encoder->copy : writer->encoder->put)(rt, &writer->output, index, tensor))
    return sp_entry_context(rt, writer->layout, index) || writer_context(rt, writer);
  writer->filled += bytes;
  writer->next++;
  return true;
}

bool sp_writer_put(SpRuntime *rt, SpWriter *writer, const SpTensor *tensor) {
  if (!sp_check_has_values(rt)) return false;
  return add_entry(rt, writer, tensor, false);
}

bool sp_writer_copy(SpRuntime *rt, SpWriter *writer, const SpTensor *unloaded) {
  return writer->encoder->copy ? add_entry(rt, writer, unloaded, true)
                               : sp_fail(rt, "only GGUF takes entries as they are stored");
}

bool sp_writer_add_file(SpRuntime *rt, SpWriter *writer, const SpSideFile *file) {
  return sp_folder_add(rt, &writer->folder, file) || writer_context(rt, writer);
}

bool sp_writer_finish(SpRuntime *rt, SpWriter *writer) {
  if (!writer->output.sink) return true;
  if (writer->next < writer->layout->count)
    return sp_fail(rt, "only %" PRId64 " of %" PRId64 " entries were written", writer->next,
                   writer->layout->count);
  return ((!writer->forecast || writer->encoder->check(rt, writer->layout, &writer->metadata)) &&
          finish_file(rt, writer)) ||
         writer_context(rt, writer);
}

static bool seal(SpRuntime *rt, SpWriter *writer, bool sync) {
  for (int64_t i = 0; i < writer->file_count; i++)
    if (!(sync ? sp_sink_sync : sp_sink_seal)(rt, writer->sinks[i])) return false;
  return sp_folder_seal(rt, &writer->folder, sync);
}

bool sp_writers_seal(SpRuntime *rt, SpWriter *const *writers, int count) {
  bool replaces = false;
  for (int i = 0; i < count; i++) {
    SpWriter *writer = writers[i];
    if (!sp_writer_finish(rt, writer)) return false;
    /* Another process may have saved to the path since this writer was made. */
    if (!writer->older && !sp_find_file(rt, "", writer->path, &writer->older))
      return writer_context(rt, writer);
    replaces |= writer->older || writer->folder.replaces;
  }
  for (int i = 0; i < count; i++)
    if (!seal(rt, writers[i], replaces)) return writer_context(rt, writers[i]);
  return true;
}

/* The first of the writers, up to this one, that saves into its folder. That one holds the turn there. */
static SpWriter *turn_holder(SpWriter *const *writers, const SpWriter *writer) {
  int length = sp_folder_length(writer->path);
  while (sp_folder_length((*writers)->path) != length ||
         memcmp((*writers)->path, writer->path, (size_t)length) != 0)
    writers++;
  return *writers;
}

static bool switch_weights(SpRuntime *rt, SpWriter *writer, SpFile turn) {
  SpNewFiles files = {
      writer->path, writer->index_path, writer->layout, writer->file_count, writer->sinks, writer->ends,
      turn};
  return sp_folder_publish(rt, &writer->folder, false) && sp_publish(rt, &files, &writer->published);
}

bool sp_writers_publish(SpRuntime *rt, SpWriter *const *writers, int count) {
  bool going = sp_writers_seal(rt, writers, count);
  for (int i = 0; going && i < count; i++)
    going = turn_holder(writers, writers[i]) != writers[i] ||
            sp_take_turn(rt, writers[i]->path, &writers[i]->turn) || writer_context(rt, writers[i]);
  going = going && sp_writers_seal(rt, writers, count); /* for what others saved during the wait */
  for (int i = 0; going && i < count; i++)
    going = switch_weights(rt, writers[i], turn_holder(writers, writers[i])->turn) ||
            writer_context(rt, writers[i]) ||
            (i > 0 && sp_context(rt, "%d of the %d parts are in place", i, count));
  for (int i = 0; going && i < count; i++)
    going = sp_folder_publish(rt, &writers[i]->folder, true) || writer_context(rt, writers[i]);
  return going;
}

SpString sp_writer_bytes(const SpWriter *writer) {
  return (SpString){writer->sinks[0]->memory, (size_t)writer->sinks[0]->size};
}

void sp_writer_free(SpRuntime *rt, SpWriter *writer) {
  if (!writer) return;
  release_file(rt, writer);
  for (int64_t i = 0; i < writer->file_count; i++) sp_sink_free(rt, writer->sinks[i]);
  sp_folder_clear(rt, &writer->folder, writer->published);
  if (writer->turn != SP_NO_FILE) sp_sys_close(writer->turn);
  sp_end_save(writer->lock);
  sp_free(rt, writer->sinks);
  sp_free(rt, writer->ends);
  sp_metadata_clear(rt, &writer->metadata);
  sp_state_release(rt, writer->layout);
  sp_state_release(rt, writer->forecast);
  sp_free(rt, writer->path);
  sp_free(rt, writer->index_path);
  sp_free(rt, writer->older);
  sp_free(rt, writer);
}
