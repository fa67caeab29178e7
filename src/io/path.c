#include "io/path.h"
#include "tensor/tensor.h"

#include <stdio.h>
#include <stdlib.h>

#define MAX_PATH_LENGTH 32767

bool sp_check_path(SpRuntime *rt, SpString path) {
  if (rt->files_forbidden) return sp_fail(rt, "the host has forbidden access to files");
  if (!sp_check_has_values(rt)) return false;
  if (path.length == 0) return sp_fail(rt, "the path is empty");
  if (memchr(path.bytes, 0, path.length))
    return sp_fail(rt, "the path %s has a zero byte (sp.decode reads a file's contents)",
                   sp_quote(path).text);
  return path.length <= MAX_PATH_LENGTH || sp_fail(rt, "the path %s is too long", sp_quote(path).text);
}

char *sp_path(SpRuntime *rt, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  int size = vsnprintf(NULL, 0, format, arguments) + 1;
  va_end(arguments);
  char *path = sp_alloc(rt, size, 1);
  if (!path) return NULL;
  va_start(arguments, format);
  vsnprintf(path, (size_t)size, format, arguments);
  va_end(arguments);
  return path;
}

const char *sp_base_name(const char *path) {
  const char *name = path + strlen(path);
  while (name > path && !sp_is_separator(name[-1])) name--;
  return name;
}

char *sp_join_path(SpRuntime *rt, const char *folder, const char *name) {
  return sp_path(rt, "%s%s%s", folder, *sp_base_name(folder) ? "/" : "", name);
}

char *sp_folder_of(SpRuntime *rt, const char *path) {
  return sp_path(rt, "%.*s.", sp_folder_length(path), path);
}

bool sp_stays_in_folder(SpString path) {
  if (strlen(path.bytes) != path.length || strpbrk(path.bytes, "\\:")) return false;
  for (const char *step = path.bytes;; step++) {
    size_t length = strcspn(step, "/");
    if (strspn(step, ".") == length && strncmp(step, "./", 2) != 0) return false;
    step += length;
    if (!*step) return true;
  }
}

const char *sp_extension(const char *path) {
  const char *dot = strrchr(sp_base_name(path), '.');
  return dot ? dot : path + strlen(path);
}

bool sp_check_system(SpRuntime *rt, int error, const char *action) {
  if (!error) return true;
  sp_fail(rt, "cannot %s: %s", action,
          error == SP_FILE_ENDED ? "the file was cut short while it was open" : strerror(error));
  rt->error.from_system = true;
  return false;
}

bool sp_look_up(SpRuntime *rt, const char *path, SpFileKind *kind) {
  return sp_check_system(rt, sp_sys_kind(path, kind), "look for the file");
}

bool sp_check_regular(SpRuntime *rt, SpFileKind kind) {
  if (kind == SP_FOLDER) return sp_fail(rt, "this is a folder, not a file");
  return kind != SP_SPECIAL || sp_fail(rt, "this is a pipe, socket or device, not a regular file");
}

typedef struct {
  SpText names; /* each followed by a zero */
  int64_t count;
} Listing;

static bool add_to_listing(void *context, const char *name) {
  Listing *listing = context;
  sp_append(&listing->names, (SpString){name, strlen(name) + 1});
  listing->count++;
  return !listing->names.failed;
}

static int by_name(const void *a, const void *b) {
  return strcmp(*(const char *const *)a, *(const char *const *)b);
}

SpNames *sp_list_folder(SpRuntime *rt, const char *folder, int64_t *count) {
  Listing listing = {.names = {.rt = rt}};
  bool listed = sp_check_system(rt, sp_sys_list(folder, add_to_listing, &listing), "list the folder") &&
                !listing.names.failed;
  const char **sorted = listed ? sp_alloc(rt, listing.count, sizeof *sorted) : NULL;
  SpNames *names = sorted ? sp_names_new(rt) : NULL;
  for (int64_t i = 0; names && i < listing.count; i++)
    sorted[i] = i ? sorted[i - 1] + strlen(sorted[i - 1]) + 1 : listing.names.bytes;
  if (names) qsort(sorted, (size_t)listing.count, sizeof *sorted, by_name);
  *count = 0;
  for (int64_t i = 0; names && i < listing.count; i++) {
    if (i > 0 && strcmp(sorted[i], sorted[i - 1]) == 0) continue; /* it was replaced during the listing */
    ++*count;
    if (sp_names_add(rt, names, sp_string(sorted[i]))) continue;
    sp_names_release(rt, names);
    names = NULL;
  }
  sp_free(rt, sorted);
  sp_free(rt, listing.names.bytes);
  return names;
}

bool sp_path_context(SpRuntime *rt, const char *path) {
  /* Quoting cuts a long text's end, which of a path is the part that matters. */
  size_t length = strlen(path), skipped = length > 240 ? length - 240 : 0;
  while ((path[skipped] & 0xC0) == 0x80 && skipped) skipped++;
  return sp_context(rt, "%s%s", skipped ? "..." : "", sp_quote(sp_string(path + skipped)).text);
}
