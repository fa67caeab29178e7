#include "io/source.h"
#include "base/checked.h"

#include <errno.h>
#include <inttypes.h>

SpSource *sp_source_over(SpRuntime *rt, SpString bytes) {
  SpSource *source = sp_alloc(rt, 1, sizeof *source);
  if (source)
    *source =
        (SpSource){.references = 1, .size = (int64_t)bytes.length, .memory = bytes.bytes, .file = SP_NO_FILE};
  return source;
}

SpSource *sp_source_adopt(SpRuntime *rt, char *bytes, int64_t size) {
  SpSource *source = bytes ? sp_source_over(rt, (SpString){bytes, (size_t)size}) : NULL;
  if (source)
    source->owns_memory = true;
  else
    sp_free(rt, bytes);
  return source;
}

SpSource *sp_source_part(SpRuntime *rt, const SpSource *whole, int64_t start, int64_t size) {
  SpSource *part = sp_alloc(rt, 1, sizeof *part);
  if (part)
    *part = (SpSource){.references = 1, .size = size, .file = SP_NO_FILE, .whole = whole, .start = start};
  return part;
}

SpSource *sp_source_open(SpRuntime *rt, const char *path) {
  SpSource *source = sp_source_over(rt, (SpString){NULL, 0});
  if (!source) return NULL;
  source->path = sp_path(rt, "%s", path);
  if (!source->path || !sp_check_path(rt, sp_string(path)) ||
      !sp_check_system(rt, sp_sys_open(path, &source->file, &source->status), "open") ||
      !sp_check_regular(rt, source->status.kind)) {
    sp_source_release(rt, source);
    return NULL;
  }
  source->size = source->status.size;
  return source;
}

void sp_source_release(SpRuntime *rt, SpSource *source) {
  if (!source || --source->references > 0) return;
  sp_source_close(source);
  if (source->mapping) {
    sp_sys_unmap(source->mapping, source->size);
    rt->heap.borrowed -= source->size;
  }
  if (source->owns_memory) sp_free(rt, (char *)source->memory);
  sp_free(rt, source->path);
  sp_free(rt, source);
}

void sp_source_close(SpSource *source) {
  if (source->file != SP_NO_FILE) sp_sys_close(source->file);
  source->file = SP_NO_FILE;
}

bool sp_source_reopen(SpRuntime *rt, SpSource *source) {
  if (!source->path) return true;
  if (!sp_check_path(rt, sp_string(source->path))) return false;
  if (source->file != SP_NO_FILE) return true;
  SpFileStatus now;
  int error = sp_sys_open(source->path, &source->file, &now);
  if (!error && sp_same_file(&now, &source->status)) return true;
  sp_source_close(source);
  source->changed = !error || error == ENOENT;
  return source->changed ? sp_fail(rt, "the file has changed since it was opened")
                         : sp_check_system(rt, error, "open");
}

bool sp_source_is_replaced(SpRuntime *rt, const SpSource *source, bool *replaced) {
  SpFile file = SP_NO_FILE;
  SpFileStatus now;
  int error = sp_sys_open(source->path, &file, &now);
  if (!error) sp_sys_close(file);
  *replaced = error ? error == ENOENT : !sp_same_file(&now, &source->status);
  return *replaced || sp_check_system(rt, error, "open");
}

bool sp_source_map(SpRuntime *rt, SpSource *source) {
  if (source->mapping) return true;
  if (source->size > SP_MAX_BYTES) return sp_check_system(rt, ENOMEM, "map"); /* past the address space */
  void *address = NULL;
  if (!sp_source_reopen(rt, source) ||
      !sp_check_system(rt, sp_sys_map(source->file, source->size, &address), "map"))
    return false;
  source->mapping = address;
  rt->heap.borrowed += source->size;
  return true;
}

bool sp_source_reaches(SpRuntime *rt, const SpSource *source, int64_t end) {
  return end <= source->size ||
         sp_fail(rt, "cut short: %" PRId64 " %s missing (it has %" PRId64 " of %" PRId64 ")",
                 end - source->size, end - source->size == 1 ? "byte is" : "bytes are", source->size, end);
}

int sp_source_fetch(const SpSource *source, int64_t offset, void *bytes, int64_t count) {
  if (source->whole) return sp_source_fetch(source->whole, source->start + offset, bytes, count);
  if (source->path) return sp_sys_read(source->file, offset, bytes, count);
  if (count > 0) memcpy(bytes, source->memory + offset, (size_t)count);
  return 0;
}

/* What a parser needs next is not the whole of what a cut file lacks. */
static bool check_range(SpRuntime *rt, const SpSource *source, int64_t offset, int64_t count) {
  int64_t end = 0;
  if (offset < 0 || count < 0 || !sp_add(offset, count, &end))
    return sp_fail(rt, "corrupt: an impossible offset");
  return end <= source->size ||
         sp_fail(rt, "cut short: at least %" PRId64 " bytes are missing after the %" PRId64 " that it has",
                 end - source->size, source->size);
}

bool sp_source_read(SpRuntime *rt, const SpSource *source, int64_t offset, void *bytes, int64_t count) {
  return check_range(rt, source, offset, count) &&
         sp_check_system(rt, sp_source_fetch(source, offset, bytes, count), "read");
}

char *sp_source_copy(SpRuntime *rt, const SpSource *source, int64_t offset, int64_t count) {
  char *bytes = check_range(rt, source, offset, count) ? sp_alloc(rt, count + 1, 1) : NULL;
  if (!bytes || !sp_source_read(rt, source, offset, bytes, count)) {
    sp_free(rt, bytes);
    return NULL;
  }
  bytes[count] = '\0';
  return bytes;
}

bool sp_scan(SpRuntime *rt, SpScanner *scanner, void *bytes, int64_t count) {
  const SpSource *source = scanner->source;
  int64_t start = scanner->position, room = sizeof scanner->window;
  if (!check_range(rt, source, start, count)) return false;
  scanner->position += count;
  if (source->memory || count > room) return sp_source_read(rt, source, start, bytes, count);
  if (start < scanner->window_start || start + count > scanner->window_end) {
    int64_t length = sp_min(room, source->size - start);
    scanner->window_start = scanner->window_end = start;
    if (!sp_source_read(rt, source, start, scanner->window, length)) return false;
    scanner->window_end += length;
  }
  memcpy(bytes, scanner->window + (start - scanner->window_start), (size_t)count);
  return true;
}
