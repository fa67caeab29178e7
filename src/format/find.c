#include "format/find.h"
#include "format/index.h"

#include <errno.h>

#define MAX_LISTED 12 /* candidates in an error */

/* As Hugging Face's libraries name the weights in a folder, in the order that they prefer. */
static const char *const weight_files[] = {
    "model.safetensors",           "pytorch_model.bin",         "diffusion_pytorch_model.safetensors",
    "diffusion_pytorch_model.bin", "adapter_model.safetensors", "adapter_model.bin",
    "consolidated.safetensors",
};

/* What transformers' Trainer saves beside the weights. */
static const char *const training_files[] = {"training_args.bin", "optimizer.pt",  "optimizer.bin",
                                             "scheduler.pt",      "scheduler.bin", "scaler.pt",
                                             "rng_state.pth"};

bool sp_has_checkpoint_extension(const char *name) {
  static const char *const extensions[] = {".safetensors", ".sft",  ".bin",  ".pt",  ".pth", ".ckpt",
                                           ".ot",          ".gguf", ".onnx", ".npz", ".npy"};
  const char *extension = sp_extension(name);
  for (size_t i = 0; i < SP_COUNT_OF(extensions); i++) {
    size_t at = 0;
    while (extension[at] && (extension[at] | ' ') == extensions[i][at]) at++; /* in either case */
    if (!extension[at] && !extensions[i][at]) return true;
  }
  return sp_ends_with(sp_string(name), ".pth.tar");
}

/* Takes over `path`, which may be the NULL of a failure, and keeps it in `*found` if something is there. */
static bool keep_if_present(SpRuntime *rt, char *path, char **found) {
  SpFileKind kind = SP_ABSENT;
  bool looked = path && sp_look_up(rt, path, &kind);
  if (kind == SP_ABSENT)
    sp_free(rt, path);
  else
    *found = path;
  return looked;
}

bool sp_find_file(SpRuntime *rt, const char *folder, const char *name, char **found) {
  *found = NULL;
  char *path = sp_join_path(rt, folder, name);
  bool looked = path;
  /* A save makes the new file before it removes the old index, and the new index before it removes the old
   * file. So one look at each could miss both. */
  for (int look = 0; looked && !*found && look < 2; look++)
    looked = keep_if_present(rt, sp_path(rt, "%s", path), found) &&
             (*found || keep_if_present(rt, sp_index_path(rt, path, false), found)) &&
             (*found || keep_if_present(rt, sp_index_path(rt, path, true), found));
  sp_free(rt, path);
  return looked;
}

static bool is_visible(const char *name) { return name[0] != '.'; }

static bool is_training_file(const char *name) {
  for (size_t i = 0; i < SP_COUNT_OF(training_files); i++)
    if (strcmp(name, training_files[i]) == 0) return true;
  return false;
}

/* The first part of a split GGUF model leads to the others. */
static bool is_first_gguf_part(const char *name) {
  return strstr(name, "-00001-of-") && strcmp(sp_extension(name), ".gguf") == 0;
}

/* A whole checkpoint: one shard is none, and an index is. */
static bool is_checkpoint(const char *name) {
  return is_visible(name) && !is_training_file(name) &&
         (sp_is_index_name(name) || is_first_gguf_part(name) ||
          (sp_has_checkpoint_extension(name) && sp_shard_stem_length(name) < 0));
}

/* What counts only in a folder that has nothing likelier. The first of the training files never has weights.
 */
static bool may_be_checkpoint(const char *name) {
  const char *extension = sp_extension(name);
  return is_visible(name) && (strcmp(extension, ".zip") == 0 || strcmp(extension, ".pkl") == 0 ||
                              (is_training_file(name) && strcmp(name, training_files[0]) != 0));
}

/* Of model.safetensors, those are model.VARIANT.safetensors and model.safetensors.index.VARIANT.json. */
static bool is_variant_of(const char *name, const char *plain) {
  const char *extension = sp_extension(plain);
  if (sp_is_index_name(name)) return strncmp(name, plain, strlen(plain)) == 0;
  return strncmp(name, plain, (size_t)(extension - plain) + 1) == 0 &&
         strcmp(sp_extension(name), extension) == 0;
}

/* The names in a folder that pass a test. */
typedef struct {
  SpNames *names;
  int64_t count;
} Candidates;

static bool list_candidates(SpRuntime *rt, const char *folder, bool (*passes)(const char *name),
                            Candidates *candidates) {
  int64_t count = 0;
  SpNames *all = sp_list_folder(rt, folder, &count);
  *candidates = (Candidates){all ? sp_names_new(rt) : NULL, 0};
  bool listed = candidates->names;
  for (int64_t i = 0; listed && i < count; i++) {
    if (!passes(sp_name_at(all, i).bytes)) continue;
    listed = sp_names_add(rt, candidates->names, sp_name_at(all, i));
    candidates->count++;
  }
  sp_names_release(rt, all);
  return listed;
}

static bool fail_listing(SpRuntime *rt, const char *problem, const Candidates *candidates) {
  SpText text = {.rt = rt};
  for (int64_t i = 0; i < sp_min(candidates->count, MAX_LISTED); i++)
    sp_appendf(&text, "%s%s", i ? ", " : "", sp_quote(sp_name_at(candidates->names, i)).text);
  if (candidates->count > MAX_LISTED)
    sp_appendf(&text, " and %d more", (int)(candidates->count - MAX_LISTED));
  if (!text.failed) sp_fail(rt, "%s; give the path of one: %s", problem, text.bytes);
  sp_free(rt, text.bytes);
  return false;
}

/* Shards of other names than ours, such as part1.bin, are not candidates beside the index that lists them. */
static bool is_index_of_the_rest(SpRuntime *rt, const char *folder, const Candidates *candidates,
                                 const char *name, bool *answer) {
  int64_t count = 0, listed = 0;
  char *path = sp_join_path(rt, folder, name);
  SpNames *files = path ? sp_index_files(rt, path, &count) : NULL;
  for (int64_t i = 0; files && i < count; i++)
    listed += sp_names_find(candidates->names, sp_name_at(files, i)) >= 0;
  *answer = files && listed == candidates->count - 1;
  sp_names_release(rt, files);
  sp_free(rt, path);
  return files || !rt->error.out_of_memory;
}

/* A file hides its own index. A save leaves both for a moment, or for good if it is killed. */
static bool is_index_of(const char *index, const char *file) {
  const char *extension = sp_extension(file), *mark = strstr(index, ".index.");
  if (!mark || !sp_is_index_name(index) || (size_t)(mark - index) < strlen(extension)) return false;
  /* It is STEM.EXTENSION.index[.VARIANT].json for STEM[.VARIANT].EXTENSION. */
  size_t stem = (size_t)(mark - index) - strlen(extension);
  const char *variant = mark + strlen(".index");
  size_t variant_length = strlen(variant) - strlen(".json");
  return stem + variant_length == (size_t)(extension - file) && strncmp(index, file, stem) == 0 &&
         strncmp(index + stem, extension, strlen(extension)) == 0 &&
         strncmp(variant, file + stem, variant_length) == 0;
}

/* Sets `*chosen` to the only variant of the first name that has any, or else to the only checkpoint. */
static bool choose(SpRuntime *rt, const char *folder, const Candidates *candidates, const char **chosen) {
  for (int64_t i = 0; candidates->count == 2 && i < 2; i++) {
    *chosen = sp_name_at(candidates->names, i).bytes;
    if (is_index_of(sp_name_at(candidates->names, 1 - i).bytes, *chosen)) return true;
  }
  int64_t matches = 0;
  for (size_t w = 0; w < SP_COUNT_OF(weight_files) && matches == 0; w++)
    for (int64_t i = 0; i < candidates->count; i++) {
      if (!is_variant_of(sp_name_at(candidates->names, i).bytes, weight_files[w])) continue;
      *chosen = sp_name_at(candidates->names, i).bytes;
      matches++;
    }
  bool alone = matches == 1;
  for (int64_t i = 0; matches == 0 && !alone && i < candidates->count; i++) {
    *chosen = sp_name_at(candidates->names, i).bytes;
    alone = candidates->count == 1;
    if (!alone && sp_is_index_name(*chosen) && !is_index_of_the_rest(rt, folder, candidates, *chosen, &alone))
      return false;
  }
  return alone || fail_listing(rt, "this folder has several checkpoints", candidates);
}

static bool find_by_listing(SpRuntime *rt, const char *folder, bool (*passes)(const char *name),
                            char **found) {
  Candidates candidates;
  const char *chosen = NULL;
  bool searched = list_candidates(rt, folder, passes, &candidates) &&
                  (candidates.count == 0 ||
                   (choose(rt, folder, &candidates, &chosen) && (*found = sp_join_path(rt, folder, chosen))));
  sp_names_release(rt, candidates.names);
  return searched;
}

static bool find_weights(SpRuntime *rt, const char *folder, char **found) {
  for (size_t i = 0; i < SP_COUNT_OF(weight_files) && !*found; i++)
    if (!sp_find_file(rt, folder, weight_files[i], found)) return false;
  return *found || find_by_listing(rt, folder, is_checkpoint, found);
}

static char *referenced_snapshot(SpRuntime *rt, const char *snapshots, const char *reference) {
  SpSource *source = sp_source_open(rt, reference);
  char *commit = source ? sp_source_copy(rt, source, 0, sp_min(source->size, 64)) : NULL;
  char *path =
      commit ? sp_path(rt, "%s/%.*s", snapshots, (int)strspn(commit, "0123456789abcdef"), commit) : NULL;
  sp_free(rt, commit);
  sp_source_release(rt, source);
  return path;
}

static char *only_snapshot(SpRuntime *rt, const char *snapshots) {
  Candidates all;
  bool one = list_candidates(rt, snapshots, is_visible, &all) &&
             (all.count > 0 || sp_fail(rt, "this cache folder has no snapshot")) &&
             (all.count == 1 || fail_listing(rt, "this folder has several snapshots and no refs/main", &all));
  char *path = one ? sp_join_path(rt, snapshots, sp_name_at(all.names, 0).bytes) : NULL;
  sp_names_release(rt, all.names);
  return path;
}

/* A model's folder in a Hugging Face cache holds snapshots. refs/main names the current one, unless the model
 * was only ever fetched by a commit or another branch. */
static bool find_in_snapshot(SpRuntime *rt, const char *folder, char **found) {
  char *snapshots = NULL, *reference = NULL, *snapshot = NULL;
  bool searched = keep_if_present(rt, sp_join_path(rt, folder, "snapshots"), &snapshots) &&
                  keep_if_present(rt, sp_join_path(rt, folder, "refs/main"), &reference);
  if (searched && snapshots) {
    snapshot = reference ? referenced_snapshot(rt, snapshots, reference) : only_snapshot(rt, snapshots);
    searched = snapshot && find_weights(rt, snapshot, found);
  }
  sp_free(rt, snapshot);
  sp_free(rt, reference);
  sp_free(rt, snapshots);
  return searched;
}

static bool find_in_folder(SpRuntime *rt, const char *folder, char **found) {
  return find_weights(rt, folder, found) && (*found || find_in_snapshot(rt, folder, found)) &&
         (*found || find_by_listing(rt, folder, may_be_checkpoint, found)) &&
         (*found || sp_fail(rt, "this folder has no model.safetensors, pytorch_model.bin, index of shards or "
                                "other checkpoint; give the path of a file"));
}

char *sp_find_checkpoint(SpRuntime *rt, SpString path) {
  if (!sp_check_path(rt, path)) return NULL;
  char *found = NULL;
  SpFileKind kind = SP_ABSENT;
  int absence = strlen(sp_base_name(path.bytes)) > 255 ? ENAMETOOLONG : ENOENT;
  bool searched = sp_look_up(rt, path.bytes, &kind) &&
                  (kind == SP_FOLDER ? find_in_folder(rt, path.bytes, &found)
                                     : sp_find_file(rt, "", path.bytes, &found) &&
                                           (found || sp_check_system(rt, absence, "open")));
  if (!searched) sp_path_context(rt, path.bytes);
  return found;
}
