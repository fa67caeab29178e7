#include "format/publish.h"
#include "base/interrupt.h"
#include "format/index.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#define MAX_WAIT_SECONDS 120

typedef struct {
  SpRuntime *rt;
  const char *path, *index_path;
  const SpState *layout;
  int64_t count;
  SpSink *const *sinks;
  const int64_t *ends;
  SpFile turn;

  bool switched;
  bool replaces_file; /* whether shards take the place of a single file */
  char **shard_paths;
  SpSink **copies;
  SpSink *index, *interim_index;
  char *other_index;   /* the path of an old index that has the other of sp_index_path's two names, or NULL */
  SpNames *old_shards; /* the paths of those that the old indices list, and that are ours to remove */
  int64_t old_count;
  bool has_old_index;
} Publication;

/* The pauses are random, since contenders that come at the same moment may all be turned away. */
bool sp_take_turn(SpRuntime *rt, const char *path, SpFile *turn) {
  char *folder = sp_folder_of(rt, path);
  if (!folder) return false;
  int error = sp_sys_try_turn(folder, turn);
  for (int waited = 0; error == EAGAIN && waited < MAX_WAIT_SECONDS * 1000 && sp_keep_going(rt);) {
    int pause = 1 + (int)(sp_sys_nonce() * 0x9E3779B97F4A7C15 >> 61);
    sp_sys_sleep(pause);
    waited += pause;
    error = sp_sys_try_turn(folder, turn);
  }
  sp_free(rt, folder);
  if (error != EAGAIN) return sp_check_system(rt, error, "open its folder");
  return sp_keep_going(rt) &&
         sp_fail(rt, "other saves have kept its folder locked for %d seconds", MAX_WAIT_SECONDS);
}

static bool sync_folder(const Publication *p) {
  return !p->sinks[0]->synced || sp_check_system(p->rt, sp_sys_sync_folder(p->turn), "write its folder");
}

static SpString stem_of(const char *path) {
  return (SpString){sp_base_name(path), (size_t)(sp_extension(path) - sp_base_name(path))};
}

/* An index may name any file, but only those that a save to this path would have made are ours. */
static bool is_own_shard(const char *path, SpString file) {
  if (strchr(file.bytes, '/')) return false;
  if (sp_starts_with(file, SP_TEMPORARY_PREFIX)) return true;
  SpString stem = stem_of(path);
  return sp_shard_stem_length(file.bytes) == (int)stem.length &&
         memcmp(file.bytes, stem.bytes, stem.length) == 0 &&
         strcmp(file.bytes + stem.length + strcspn(file.bytes + stem.length, "."), sp_extension(path)) == 0;
}

static bool add_old_shard(Publication *p, SpString file) {
  char *path = sp_path(p->rt, "%.*s%s", sp_folder_length(p->path), p->path, file.bytes);
  bool known = path && sp_names_find(p->old_shards, sp_string(path)) >= 0;
  bool added = path && !known && sp_names_add(p->rt, p->old_shards, sp_string(path));
  p->old_count += added;
  sp_free(p->rt, path);
  return known || added;
}

/* A damaged old index names nothing to remove, and is not `*found`. */
static bool read_old_index(Publication *p, const char *index_path, bool *found) {
  SpRuntime *rt = p->rt;
  SpFileKind kind = SP_ABSENT;
  if (!sp_look_up(rt, index_path, &kind)) return sp_path_context(rt, index_path);
  if (kind != SP_REGULAR)
    return p->count == 1 || sp_check_regular(rt, kind) || sp_path_context(rt, index_path);
  int64_t count = 0;
  SpNames *files = sp_index_files(rt, index_path, &count);
  bool read = files || !(rt->error.out_of_memory || rt->error.from_system);
  for (int64_t i = 0; read && files && i < count; i++)
    read = !is_own_shard(p->path, sp_name_at(files, i)) || add_old_shard(p, sp_name_at(files, i));
  *found = files;
  sp_names_release(rt, files);
  return read || sp_path_context(rt, index_path);
}

/* Ahead of the switch, after which it is too late to fail. */
static bool find_old_files(Publication *p) {
  if (!(p->old_shards = sp_names_new(p->rt)) || !read_old_index(p, p->index_path, &p->has_old_index))
    return false;
  for (int variant = 0; variant < 2 && !p->other_index; variant++) {
    char *path = sp_index_path(p->rt, p->path, variant);
    bool found = false, read = path && (strcmp(path, p->index_path) == 0 || read_old_index(p, path, &found));
    if (found)
      p->other_index = path;
    else
      sp_free(p->rt, path);
    if (!read) return false;
  }
  return true;
}

static bool is_reused(const Publication *p, const char *old_shard) {
  if (p->count == 1) return false;
  const char *name = sp_base_name(old_shard);
  int stem_length = sp_shard_stem_length(name);
  long long number = stem_length < 0 ? 0 : strtoll(name + stem_length + 1, NULL, 10);
  return number >= 1 && number <= p->count && strcmp(old_shard, p->shard_paths[number - 1]) == 0;
}

/* The new checkpoint is in place by now, so what cannot be removed is only left over. */
static void remove_old_files(const Publication *p) {
  if (p->count == 1 && p->has_old_index) sp_sys_remove(p->index_path);
  if (p->count == 1 && p->other_index) sp_sys_remove(p->other_index);
  for (int64_t i = 0; i < p->old_count; i++)
    if (!is_reused(p, sp_name_at(p->old_shards, i).bytes)) sp_sys_remove(sp_name_at(p->old_shards, i).bytes);
}

static bool write_index(const Publication *p, char *const *files, SpSink **index) {
  *index = sp_sink_new(p->rt, p->index_path, p->sinks[0]->path);
  return *index && sp_index_write(p->rt, *index, p->layout, p->count, p->ends, files) &&
         (p->sinks[0]->synced ? sp_sink_sync : sp_sink_seal)(p->rt, *index);
}

static bool name_shards(Publication *p, bool *taken) {
  const char *extension = sp_extension(p->path);
  for (int64_t i = 0; i < p->count; i++) {
    char *path = p->shard_paths[i] = sp_path(p->rt, "%.*s-%05" PRId64 "-of-%05" PRId64 "%s",
                                             (int)(extension - p->path), p->path, i + 1, p->count, extension);
    if (!path || !sp_sink_seal(p->rt, p->sinks[i])) return false;
    SpFileKind kind = SP_ABSENT;
    if (!sp_look_up(p->rt, path, &kind) || !sp_check_regular(p->rt, kind))
      return sp_path_context(p->rt, path);
    *taken |= kind != SP_ABSENT;
  }
  return true;
}

/* An old single file, or an index of the other name, would be found before the new index. */
static bool uncover_index(const Publication *p) {
  if (!p->other_index && !p->replaces_file) return true;
  if (!sync_folder(p)) return false;
  int error = p->other_index ? sp_sys_remove(p->other_index) : 0;
  if (p->replaces_file && (!error || error == ENOENT)) error = sp_sys_remove(p->path);
  return error == ENOENT || sp_check_system(p->rt, error, "replace the file");
}

/* The step that makes a sharded checkpoint the current one. */
static bool switch_to(Publication *p, SpSink *index) {
  if (!sync_folder(p) || !sp_sink_publish(p->rt, index, p->index_path)) return false;
  p->switched = uncover_index(p);
  if (!p->switched) sp_sys_remove(p->index_path);
  return p->switched;
}

static bool publish_beside(Publication *p) {
  int64_t placed = 0;
  while (placed < p->count && sp_sink_publish(p->rt, p->sinks[placed], p->shard_paths[placed])) placed++;
  if (placed == p->count && switch_to(p, p->index)) return true;
  while (placed-- > 0) sp_sys_remove(p->shard_paths[placed]);
  return false;
}

/* Shards cannot all be replaced at once. So an interim index first makes the temporary files themselves the
 * checkpoint; then second links to them take the old shards' names, and the final index follows. */
static bool publish_over(Publication *p) {
  char **temporary_paths = sp_alloc(p->rt, p->count, sizeof(char *));
  bool ready = temporary_paths;
  for (int64_t i = 0; ready && i < p->count; i++) {
    temporary_paths[i] = p->sinks[i]->path;
    p->copies[i] = sp_sink_duplicate(p->rt, p->sinks[i], p->path);
    ready = p->copies[i];
  }
  ready = ready && write_index(p, temporary_paths, &p->interim_index);
  sp_free(p->rt, temporary_paths);
  if (!ready || !switch_to(p, p->interim_index)) return false;

  bool placed = sync_folder(p);
  for (int64_t i = 0; placed && i < p->count; i++)
    placed = sp_sink_publish(p->rt, p->copies[i], p->shard_paths[i]);
  if (placed && sync_folder(p) && sp_sink_publish(p->rt, p->index, p->index_path)) return true;
  for (int64_t i = 0; i < p->count; i++) p->sinks[i]->named = false; /* they are the checkpoint now */
  return sp_context(p->rt, "the new checkpoint is whole, but its shards still have temporary names");
}

static bool publish_shards(Publication *p) {
  SpFileKind kind = SP_ABSENT;
  if (!sp_look_up(p->rt, p->path, &kind)) return false;
  p->replaces_file = kind != SP_ABSENT;
  p->shard_paths = sp_alloc_zeroed(p->rt, p->count, sizeof(char *));
  p->copies = sp_alloc_zeroed(p->rt, p->count, sizeof(SpSink *));
  bool taken = false;
  return p->shard_paths && p->copies && name_shards(p, &taken) && write_index(p, p->shard_paths, &p->index) &&
         (taken ? publish_over(p) : publish_beside(p));
}

bool sp_publish(SpRuntime *rt, const SpNewFiles *files, bool *switched) {
  Publication p = {.rt = rt,
                   .path = files->path,
                   .index_path = files->index_path,
                   .layout = files->layout,
                   .count = files->count,
                   .sinks = files->sinks,
                   .ends = files->ends,
                   .turn = files->turn};
  bool published = sp_check_path(rt, sp_string(p.path)) && find_old_files(&p) &&
                   (p.count == 1 ? sp_sink_publish(rt, p.sinks[0], p.path) : publish_shards(&p));
  *switched = published || p.switched;
  published = published &&
              (sync_folder(&p) || sp_context(rt, "the new checkpoint is whole, but may not be on the disk"));
  if (published) remove_old_files(&p);

  for (int64_t i = 0; p.shard_paths && i < p.count; i++) sp_free(rt, p.shard_paths[i]);
  for (int64_t i = 0; p.copies && i < p.count; i++) sp_sink_free(rt, p.copies[i]);
  sp_free(rt, p.other_index);
  sp_sink_free(rt, p.index);
  sp_sink_free(rt, p.interim_index);
  sp_names_release(rt, p.old_shards);
  sp_free(rt, p.copies);
  sp_free(rt, p.shard_paths);
  return published;
}
