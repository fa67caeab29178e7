#include "format/leftovers.h"
#include "format/index.h"

#include <stdlib.h>

#define QUICK_SEARCH 1000

typedef struct {
  const char *folder;
  int64_t names_left;
  SpText abandoned; /* names, each followed by a zero */
} Search;

/* A save takes its lock before it makes a file. So a file whose lock is free has no save any more. */
static bool note_if_abandoned(void *context, const char *name) {
  Search *search = context;
  if (sp_starts_with(sp_string(name), SP_TEMPORARY_PREFIX)) {
    uint32_t process = (uint32_t)strtoull(name + strlen(SP_TEMPORARY_PREFIX), NULL, 16);
    if (!sp_sys_is_locked(search->folder, process))
      sp_append(&search->abandoned, (SpString){name, strlen(name) + 1});
  }
  return --search->names_left > 0;
}

static char *next_name(char *name) { return name + strlen(name) + 1; }

/* Overwrites the first character of each name that this index needs. Fails if the index cannot be read. */
static bool spare_shards(SpRuntime *rt, Search *search, const char *index) {
  int64_t count = 0;
  char *path = sp_join_path(rt, search->folder, index);
  SpNames *files = path ? sp_index_files(rt, path, &count) : NULL;
  const char *end = search->abandoned.bytes + search->abandoned.length;
  for (char *name = search->abandoned.bytes; files && name < end; name = next_name(name))
    if (sp_names_find(files, sp_string(name)) >= 0) name[0] = '+';
  sp_names_release(rt, files);
  sp_free(rt, path);
  return files || !(rt->error.out_of_memory || rt->error.from_system); /* a damaged index needs nothing */
}

/* The indices are listed only now, since a save may have published one just before it was killed. */
static void remove_unneeded(SpRuntime *rt, Search *search) {
  int64_t count = 0;
  SpNames *names = sp_list_folder(rt, search->folder, &count);
  bool known = names;
  for (int64_t i = 0; known && i < count; i++)
    if (sp_is_index_name(sp_name_at(names, i).bytes))
      known = spare_shards(rt, search, sp_name_at(names, i).bytes);
  sp_names_release(rt, names);

  const char *end = search->abandoned.bytes + search->abandoned.length;
  for (char *name = search->abandoned.bytes; known && name < end; name = next_name(name)) {
    char *path = name[0] == '.' ? sp_join_path(rt, search->folder, name) : NULL;
    if (path) sp_sys_remove(path);
    sp_free(rt, path);
  }
}

SpFile sp_begin_save(SpRuntime *rt, const char *path, bool sharded) {
  char *folder = sp_folder_of(rt, path);
  if (!folder) return SP_NO_FILE;
  Search search = {folder, sharded ? INT64_MAX : QUICK_SEARCH, {.rt = rt}};
  sp_sys_list(folder, note_if_abandoned, &search);
  if (search.abandoned.length > 0) remove_unneeded(rt, &search);
  SpFile lock = sp_sys_lock(folder, sp_sys_process_id());
  sp_free(rt, search.abandoned.bytes);
  sp_free(rt, folder);
  return lock;
}
