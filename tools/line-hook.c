/* A Lua module that appends "FILE:LINE" to $LINE_LOG when a line of lua/statepack/ first runs. It is in C
 * because a hook in Lua would make garbage, which the specs notice. */
#include <lua.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_FILES 128
#define MAX_LINES 1024

static struct {
  char name[128];
  bool seen[MAX_LINES];
} files[MAX_FILES];

static FILE *line_log;

static void note_line(lua_State *L, lua_Debug *frame) {
  lua_getinfo(L, "S", frame);
  const char *name = *frame->source == '@' ? strstr(frame->source, "lua/statepack/") : NULL;
  if (!name || frame->currentline >= MAX_LINES) return;
  for (int i = 0; i < MAX_FILES; i++) {
    if (!*files[i].name) snprintf(files[i].name, sizeof files[i].name, "%s", name);
    if (strcmp(files[i].name, name) != 0) continue;
    if (files[i].seen[frame->currentline]) return;
    files[i].seen[frame->currentline] = true;
    fprintf(line_log, "%s:%d\n", name, frame->currentline);
    fflush(line_log);
    return;
  }
}

int luaopen_linehook(lua_State *L) {
  const char *path = getenv("LINE_LOG");
  line_log = path ? fopen(path, "a") : NULL;
  if (line_log) lua_sethook(L, note_line, LUA_MASKLINE, 0);
  return 0;
}
