/* What lua/statepack/ asks of the system: its way around a model's folder, and for the command, its terminal.
 */
#include "bind/core/args.h"
#include "bind/core/submodules.h"
#include "format/find.h"

#include <signal.h>

static const char *check_path(lua_State *L) {
  SpString path = spb_check_string(L, 1, "a path");
  spb_check_ok(L, sp_check_path(spb_runtime(L), path));
  return path.bytes;
}

/* (path) -> "file", "folder" or nil */
static int file_kind(lua_State *L) {
  const char *path = check_path(L);
  SpFileKind kind = SP_ABSENT;
  spb_check_ok(L, sp_look_up(spb_runtime(L), path, &kind) || sp_path_context(spb_runtime(L), path));
  lua_pushstring(L, kind == SP_ABSENT ? NULL : kind == SP_FOLDER ? "folder" : "file");
  return 1;
}

static void release_names(SpRuntime *rt, void *names) { sp_names_release(rt, names); }

/* (path) -> the sorted list of its names */
static int list_folder(lua_State *L) {
  const char *path = check_path(L);
  int64_t count = 0;
  SpNames *names = sp_list_folder(spb_runtime(L), path, &count);
  if (!names) sp_path_context(spb_runtime(L), path);
  spb_pin(L, names, release_names);
  lua_newtable(L);
  for (int64_t i = 0; i < count; i++) {
    lua_pushstring(L, sp_name_at(names, i).bytes);
    lua_rawseti(L, -2, (int)i + 1);
  }
  return 1;
}

/* (path) -> the path of the file or index that sp.load would open */
static int find_checkpoint(lua_State *L) {
  SpString path = spb_check_string(L, 1, "a path");
  lua_pushstring(L, spb_pin(L, sp_find_checkpoint(spb_runtime(L), path), sp_free));
  return 1;
}

/* (1 for standard output, or 2 for standard error) -> boolean */
static int is_terminal(lua_State *L) {
  lua_pushboolean(L, sp_sys_is_terminal(spb_check_integer(L, 1, "1 or 2") == 1 ? 1 : 2));
  return 1;
}

/* For the command, once it is too late to stop. */
static int ignore_interrupts(lua_State *L) {
  if (!spb_runtime(L)->files_forbidden) signal(SIGINT, SIG_IGN);
  return 0;
}

void spb_open_system(lua_State *L) {
  static const SpbFunction functions[] = {
      {"fileKind", file_kind},
      {"listFolder", list_folder},
      {"findCheckpoint", find_checkpoint},
      {"isTerminal", is_terminal},
      {"ignoreInterrupts", ignore_interrupts},
      {NULL, NULL},
  };
  spb_add_functions(L, SPB_PRIVATE, functions);
}
