/* Usage: host-tests [PART OF A NAME] */
#include "check.h"

#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define SKIPPED 77
#define SECONDS_TO_A_HANG 600

const StatepackApi *api;
static Test *tests, **last_test = &tests;

void add_test(Test *test) {
  *last_test = test;
  last_test = &test->next;
}

void fail(const char *file, int line, const char *problem) {
  fprintf(stderr, "%s:%d: %s\n", file, line, problem);
  _exit(1);
}

void skip(const char *reason) {
  fprintf(stderr, "  %s\n", reason);
  _exit(SKIPPED);
}

void check_contains(const char *file, int line, const char *text, const char *part) {
  if (text && strstr(text, part)) return;
  fprintf(stderr, "expected an error with: %s\n", part);
  fail(file, line, text ? text : "there was none");
}

const char *run_lua(lua_State *L, const char *code) {
  if (luaL_loadbuffer(L, code, strlen(code), "=script") || lua_pcall(L, 0, LUA_MULTRET, 0))
    return lua_tostring(L, -1);
  return NULL;
}

lua_State *open_state(void) {
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
#ifdef LINKED
  CHECK(statepack_preload(L));
  RUN(L, "package.path, package.cpath = '', ''");
#endif
  RUN(L, "sp = require 'statepack'");
  return L;
}

static void count_release(void *count) { ++*(int *)count; }

void lend_floats(lua_State *L, const char *global, float *data, int64_t count, int *released) {
  StatepackView view = {.data = data, .dtype = "f32", .rank = 1, .shape = &count};
  CHECK(api->lend(L, &view, released ? count_release : NULL, released));
  lua_setglobal(L, global);
}

long process_status(const char *field) {
  FILE *file = fopen("/proc/self/status", "r");
  if (!file) skip("there is no /proc");
  char line[256];
  long value = -1;
  while (fgets(line, sizeof line, file))
    if (strncmp(line, field, strlen(field)) == 0) value = strtol(line + strlen(field) + 1, NULL, 10);
  fclose(file);
  CHECK(value >= 0);
  return value;
}

static int run_apart(const Test *test) {
  fflush(stdout);
  pid_t child = fork();
  CHECK(child >= 0);
  if (child == 0) {
    alarm(SECONDS_TO_A_HANG);
    lua_State *L = open_state();
    api = statepack_api(L);
    CHECK(api);
    lua_close(L);
    test->run();
    exit(0);
  }
  int status = 0;
  CHECK(waitpid(child, &status, 0) == child);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int main(int argc, char **argv) {
  int passed = 0, failed = 0, skipped = 0;
  for (const Test *test = tests; test; test = test->next) {
    if (argc > 1 && !strstr(test->name, argv[1])) continue;
    int status = run_apart(test);
    if (status == 0) {
      passed++;
    } else if (status == SKIPPED) {
      skipped++;
      printf("skipped %s\n", test->name);
    } else {
      failed++;
      printf("FAILED  %s (status %d)\n", test->name, status);
    }
  }
  printf("%d passed, %d failed, %d skipped\n", passed, failed, skipped);
  return failed > 0 || passed == 0;
}
