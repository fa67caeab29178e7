#include "format/folder.h"
#include "format/catalog.h"

#include <errno.h>

typedef struct SpPendingFile {
  char *path;
  SpSink *sink;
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
  if (!file->path || !sp_folder_make(rt, folder, file->path) || !sp_look_up(rt, file->path, &kind) ||
      !sp_check_regular(rt, kind))
    return false;
  file->replaces = kind != SP_ABSENT;
  file->sink = sp_sink_new(rt, file->path, file->replaces ? file->path : NULL);
  if (!file->sink) return false;
  if (!planned->original.bytes)
    return sp_sink_write(rt, file->sink, 0, planned->text.bytes, (int64_t)planned->text.length);
  return sp_check_path(rt, planned->original) && sp_sink_copy_file(rt, file->sink, planned->original.bytes);
}

static bool file_context(SpRuntime *rt, const char *path) {
  return sp_context(rt, "%s beside it", sp_quote(sp_string(sp_base_name(path))).text);
}

bool sp_folder_write(SpRuntime *rt, SpFolder *folder, const SpFolderPlan *plan) {
  folder->files = sp_alloc_zeroed(rt, plan->count, sizeof *folder->files);
  if (!folder->files) return false;
  for (int64_t i = 0; i < plan->count; i++) {
    PendingFile *file = &folder->files[folder->file_count++];
    if (!write_file(rt, folder, file, &plan->files[i]) ||
        (i >= SP_OPEN_FILES && !sp_sink_seal(rt, file->sink)))
      return file_context(rt, plan->files[i].path.bytes);
  }
  return true;
}

bool sp_folder_seal(SpRuntime *rt, SpFolder *folder) {
  for (int64_t i = 0; i < folder->file_count; i++)
    if (!sp_sink_seal(rt, folder->files[i].sink)) return file_context(rt, folder->files[i].path);
  return true;
}

bool sp_folder_publish(SpRuntime *rt, SpFolder *folder, bool replacing) {
  for (int64_t i = 0; i < folder->file_count; i++) {
    PendingFile *file = &folder->files[i];
    if (file->replaces != replacing) continue;
    file->published = sp_sink_publish(rt, file->sink, file->path);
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
