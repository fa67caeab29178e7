#include "io/path.h"

#include <stdio.h>

#define LONGEST_PATH 32767

bool sp_check_path(SpRuntime *rt, SpString path) {
  if (rt->files_forbidden) return sp_fail(rt, "the host has forbidden access to files");
  if (path.length == 0) return sp_fail(rt, "the path is empty");
  if (memchr(path.bytes, 0, path.length))
    return sp_fail(rt, "the path %s has a zero byte (sp.decode reads a file's contents)",
                   sp_quote(path).text);
  return path.length <= LONGEST_PATH || sp_fail(rt, "the path %s is too long", sp_quote(path).text);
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

bool sp_path_context(SpRuntime *rt, const char *path) {
  /* Quoting cuts a long text's end, which of a path is the part that matters. */
  size_t length = strlen(path), skipped = length > 240 ? length - 240 : 0;
  while ((path[skipped] & 0xC0) == 0x80 && skipped) skipped++;
  return sp_context(rt, "%s%s", skipped ? "..." : "", sp_quote(sp_string(path + skipped)).text);
}
