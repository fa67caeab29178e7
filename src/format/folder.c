#include "format/folder.h"
#include "format/catalog.h"

#include <errno.h>

typedef struct SpPendingFile {
  char *path;
  SpSink *sink; /* NULL for a file to remove */
  bool replaces, published;
} PendingFile;

/* Takes over `path`. Another process may make the same folder meanwhile, which is no failure. */
static bool make_folder(SpRuntime *rt, SpFolder *folder, char *path) {
  char **made = sp_grow(rt, folder->made, folder->made_count + 1, sizeof *made);
  if (made) folder->made = made;
  SpFileKind kind = SP_ABSENT;
  bool looked = made && sp_look_up(rt, path, &kind);
  int error = looked && kind == SP_ABSENT ? sp_sys_make_folder(path) : EEXIST;
  if (!error) {
    made[folder->made_count++] = path;
    return true;
  }
  sp_free(rt, path);
  if (error != EEXIST) return sp_check_system(rt, error, "make the folder");
  return looked &&
         (kind == SP_FOLDER || kind == SP_ABSENT || sp_fail(rt, "a file is in the place of its folder"));
}

bool sp_folder_make(SpRuntime *rt, SpFolder *folder, const char *path) {
  for (int end = 1; path[end]; end++) {
    if (!sp_is_separator(path[end]) || sp_is_separator(path[end - 1]) || path[end] == ':') continue;
    char *parent = sp_path(rt, "%.*s", end, path);
    if (!parent || !make_folder(rt, folder, parent)) return false;
  }
  return true;
}

static bool write_file(SpRuntime *rt, SpFolder *folder, PendingFile *file, const SpSideFile *planned) {
  SpFileKind kind = SP_ABSENT;
  if (!sp_check_path(rt, planned->path)) return false;
  file->path = sp_path(rt, "%s", planned->path.bytes);
  if (!file->path || !(planned->removes || sp_folder_make(rt, folder, file->path)) ||
      !sp_look_up(rt, file->path, &kind) || !sp_check_regular(rt, kind))
    return false;
  file->replaces = planned->removes || kind != SP_ABSENT;
  folder->replaces |= kind != SP_ABSENT;
  if (planned->removes) return true;
  file->sink = sp_sink_new(rt, file->path, file->replaces ? file->path : NULL);
  if (!file->sink) return false;
  if (!planned->original.bytes)
    return sp_sink_write(rt, file->sink, 0, planned->text.bytes, (int64_t)planned->text.length);
  return sp_check_path(rt, planned->original) && sp_sink_copy_file(rt, file->sink, planned->original.bytes);
}

static bool file_context(SpRuntime *rt, const char *path) {
  return sp_context(rt, "%s beside it", sp_quote(sp_string(sp_base_name(path))).text);
}

bool sp_folder_add(SpRuntime *rt, SpFolder *folder, const SpSideFile *planned) {
  PendingFile *files = sp_grow(rt, folder->files, folder->file_count + 1, sizeof *files);
  if (!files) return false;
  folder->files = files;
  PendingFile *file = &files[folder->file_count++];
  *file = (PendingFile){0};
  return (write_file(rt, folder, file, planned) &&
          (folder->file_count <= SP_OPEN_FILES || !file->sink || sp_sink_seal(rt, file->sink))) ||
         file_context(rt, planned->path.bytes);
}

bool sp_folder_seal(SpRuntime *rt, SpFolder *folder, bool sync) {
  for (int64_t i = 0; i < folder->file_count; i++) {
    PendingFile *file = &folder->files[i];
    if (file->sink && !(sync ? sp_sink_sync : sp_sink_seal)(rt, file->sink))
      return file_context(rt, file->path);
  }
  return true;
}

static bool remove_file(SpRuntime *rt, const char *path) {
  int error = sp_sys_remove(path);
  return error == ENOENT || sp_check_system(rt, error, "remove the file");
}

bool sp_folder_publish(SpRuntime *rt, SpFolder *folder, bool replacing) {
  for (int64_t i = 0; i < folder->file_count; i++) {
    PendingFile *file = &folder->files[i];
    if (file->replaces != replacing) continue;
    file->published = file->sink ? sp_sink_publish(rt, file->sink, file->path) : remove_file(rt, file->path);
    if (!file->published)
      return file_context(rt, file->path) || (replacing && sp_context(rt, "the new weights are in place"));
  }
  return true;
}

void sp_folder_clear(SpRuntime *rt, SpFolder *folder, bool keep) {
  for (int64_t i = 0; i < folder->file_count; i++) {
    PendingFile *file = &folder->files[i];
    if (!keep && file->published) sp_sys_remove(file->path);
    sp_sink_free(rt, file->sink);
    sp_free(rt, file->path);
  }
  while (folder->made_count > 0) {
    char *path = folder->made[--folder->made_count];
    if (!keep) sp_sys_remove_folder(path);
    sp_free(rt, path);
  }
  sp_free(rt, folder->files);
  sp_free(rt, folder->made);
  *folder = (SpFolder){0};
}
