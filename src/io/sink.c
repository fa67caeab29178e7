#include "io/sink.h"
#include "base/thresholds.h"
#include "tensor/copy/copy.h"
#include "tensor/view.h"

#include <inttypes.h>

#define BUFFER ((int64_t)1 << 16)

static SpSink *new_sink(SpRuntime *rt, const char *destination) {
  SpSink *sink = sp_alloc(rt, 1, sizeof *sink);
  if (!sink) return NULL;
  *sink = (SpSink){.file = SP_NO_FILE};
  if (!destination) return sink;
  uint64_t unique = sp_sys_nonce() * 0x9E3779B97F4A7C15 + (uintptr_t)sink;
  /* With the extension, since other loaders go by it, and an index may name this file for a moment. */
  if (sp_check_path(rt, sp_string(destination)))
    sink->path = sp_path(rt, "%.*s" SP_TEMPORARY_PREFIX "%08" PRIx32 "-%016" PRIx64 "%.16s",
                         sp_folder_length(destination), destination, sp_sys_process_id(), unique,
                         sp_extension(destination));
  if (sink->path) return sink;
  sp_free(rt, sink);
  return NULL;
}

static bool create_file(SpRuntime *rt, SpSink *sink, const char *like) {
  char *folder = sp_folder_of(rt, sink->path);
  bool named = false;
  bool created = folder && sp_check_system(rt, sp_sys_create(folder, sink->path, like, &sink->file, &named),
                                           "create a file in its folder");
  sink->named = created && named;
  sp_free(rt, folder);
  return created && (sink->memory = sp_alloc(rt, BUFFER, 1));
}

SpSink *sp_sink_new(SpRuntime *rt, const char *destination, const char *like) {
  SpSink *sink = new_sink(rt, destination);
  if (!sink || !destination || create_file(rt, sink, like)) return sink;
  sp_sink_free(rt, sink);
  return NULL;
}

bool sp_sink_copy(SpRuntime *rt, SpSink *sink, int64_t offset, SpSource *source, int64_t from,
                  int64_t count) {
  bool was_closed = source->file == SP_NO_FILE;
  char *bytes = sp_alloc(rt, sp_min(SP_WRITE_PIECE, count), 1);
  bool copied = bytes && sp_source_reopen(rt, source);
  for (int64_t done = 0; copied && done < count; done += SP_WRITE_PIECE) {
    int64_t length = sp_min(SP_WRITE_PIECE, count - done);
    copied = sp_source_read(rt, source, from + done, bytes, length) &&
             sp_sink_write(rt, sink, offset + done, bytes, length);
  }
  if (was_closed) sp_source_close(source);
  sp_free(rt, bytes);
  return copied;
}

bool sp_sink_copy_file(SpRuntime *rt, SpSink *sink, const char *path) {
  SpSource *source = sp_source_open(rt, path);
  bool copied = source && sp_sink_copy(rt, sink, 0, source, 0, source->size);
  sp_source_release(rt, source);
  return copied;
}

SpSink *sp_sink_duplicate(SpRuntime *rt, const SpSink *sink, const char *destination) {
  SpSink *copy = new_sink(rt, destination);
  if (!copy) return NULL;
  copy->named = sp_sys_link(sink->path, copy->path) == 0;
  /* Some file systems have no hard links. */
  if (copy->named || (create_file(rt, copy, sink->path) && sp_sink_copy_file(rt, copy, sink->path) &&
                      sp_sink_sync(rt, copy)))
    return copy;
  sp_sink_free(rt, copy);
  return NULL;
}

void sp_sink_free(SpRuntime *rt, SpSink *sink) {
  if (!sink) return;
  if (sink->file != SP_NO_FILE) sp_sys_close(sink->file);
  if (sink->named) sp_sys_remove(sink->path);
  sp_free(rt, sink->memory);
  sp_free(rt, sink->path);
  sp_free(rt, sink);
}

bool sp_sink_expect(SpRuntime *rt, SpSink *sink, int64_t size) {
  if (sink->path) {
    sp_sys_reserve(sink->file, size);
    return true;
  }
  char *memory = sp_grow(rt, sink->memory, size, 1);
  if (memory) sink->memory = memory;
  return memory;
}

static bool flush(SpRuntime *rt, SpSink *sink) {
  int64_t count = sink->pending;
  sink->pending = 0;
  return sp_check_system(rt, sp_sys_write(sink->file, sink->pending_offset, sink->memory, count), "write");
}

static bool write_large(SpRuntime *rt, SpSink *sink, int64_t offset, const char *bytes, int64_t count) {
  int64_t piece = sp_may_stop(rt) ? SP_WRITE_PIECE : count;
  for (int64_t at = 0; at < count; at += piece)
    if (!sp_keep_going(rt) ||
        !sp_check_system(rt, sp_sys_write(sink->file, offset + at, bytes + at, sp_min(piece, count - at)),
                         "write"))
      return false;
  return true;
}

bool sp_sink_write(SpRuntime *rt, SpSink *sink, int64_t offset, const void *bytes, int64_t count) {
  if (count == 0) return true;
  sink->size = sp_max(sink->size, offset + count);
  if (!sink->path)
    return sp_sink_expect(rt, sink, sink->size) && memcpy(sink->memory + offset, bytes, (size_t)count);

  int64_t at = offset - sink->pending_offset;
  if (at < 0 || at > sink->pending || at + count > BUFFER) {
    if (!flush(rt, sink)) return false;
    if (count > BUFFER) return write_large(rt, sink, offset, bytes, count);
    sink->pending_offset = offset;
    at = 0;
  }
  memcpy(sink->memory + at, bytes, (size_t)count);
  sink->pending = sp_max(sink->pending, at + count);
  return true;
}

bool sp_sink_move(SpRuntime *rt, SpSink *sink, int64_t from, int64_t to) {
  int64_t count = sp_max(sink->size - from, 0);
  if (from == to) return true;
  sink->size = to + count;
  if (!sink->path)
    return sp_sink_expect(rt, sink, sink->size) &&
           (count == 0 || memmove(sink->memory + to, sink->memory + from, (size_t)count));

  char *bytes = flush(rt, sink) ? sp_alloc(rt, sp_min(SP_WRITE_PIECE, count), 1) : NULL;
  bool moved = bytes;
  for (int64_t done = 0; moved && done < count; done += SP_WRITE_PIECE) {
    int64_t length = sp_min(SP_WRITE_PIECE, count - done), at = to < from ? done : count - done - length;
    moved = sp_check_system(rt, sp_sys_read(sink->file, from + at, bytes, length), "read") &&
            sp_check_system(rt, sp_sys_write(sink->file, to + at, bytes, length), "write");
  }
  sp_free(rt, bytes);
  return moved && sp_check_system(rt, sp_sys_resize(sink->file, sink->size), "write");
}

bool sp_sink_seal(SpRuntime *rt, SpSink *sink) {
  if (sink->file == SP_NO_FILE) return true;
  if (!flush(rt, sink)) return false;
  if (!sink->named && !sp_check_system(rt, sp_sys_name(sink->file, sink->path), "name the new file"))
    return false;
  sink->named = true;
  int error = sp_sys_close(sink->file); /* where a network file system reports a full disk */
  sink->file = SP_NO_FILE;
  sp_free(rt, sink->memory);
  sink->memory = NULL;
  return sp_check_system(rt, error, "write");
}

bool sp_sink_sync(SpRuntime *rt, SpSink *sink) {
  if (!sink->synced)
    sink->synced = sp_sink_seal(rt, sink) && sp_check_system(rt, sp_sys_sync(sink->path), "write");
  return sink->synced;
}

bool sp_sink_publish(SpRuntime *rt, SpSink *sink, const char *destination) {
  if (!sp_sink_seal(rt, sink) ||
      !sp_check_system(rt, sp_sys_rename(sink->path, destination), "put the new file in place"))
    return false;
  sink->named = false;
  return true;
}

/* Each level of the recursion leaves one more dimension of size 1, so the rank bounds it. */
bool sp_serialize(SpRuntime *rt, const SpTensor *tensor, SpTakeBytes take, void *context) {
  int64_t bytes = sp_byte_count(tensor);
  if (bytes == 0) return true;
  if (tensor->contiguous) return take(rt, context, sp_data(tensor), bytes);
  if (bytes <= SP_WRITE_PIECE) {
    SpTensor *copy = sp_clone(rt, tensor);
    bool taken = copy && take(rt, context, sp_data(copy), bytes);
    sp_tensor_release(rt, copy);
    return taken;
  }
  int d = 0;
  while (tensor->shape[d] == 1) d++;
  int64_t size = tensor->shape[d], step = sp_max(1, SP_WRITE_PIECE / (bytes / size));
  for (int64_t first = 0; first < size; first += step) {
    SpTensor *part = sp_narrow(rt, tensor, d, first, sp_min(step, size - first));
    bool taken = part && sp_serialize(rt, part, take, context);
    sp_tensor_release(rt, part);
    if (!taken) return false;
  }
  return true;
}

typedef struct {
  SpSink *sink;
  int64_t offset;
} WritePosition;

static bool write_on(SpRuntime *rt, void *context, const char *bytes, int64_t count) {
  WritePosition *place = context;
  place->offset += count;
  return sp_sink_write(rt, place->sink, place->offset - count, bytes, count);
}

bool sp_sink_write_tensor(SpRuntime *rt, SpSink *sink, int64_t offset, const SpTensor *tensor) {
  return sp_serialize(rt, tensor, write_on, &(WritePosition){sink, offset});
}
