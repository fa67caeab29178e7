/* Usage: faults EMPTY-FOLDER [PART OF A CASE]
 *
 * Runs each case of cases.lua once for every allocation and file call in it, and makes that one fail. Each
 * trial has a new Lua state, so that no cache hides a call, and all must be given back when it closes. */
#include "inject.h"
#include "services.h"

#include <lauxlib.h>
#include <lualib.h>
#include <sanitizer/common_interface_defs.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *const kind_names[] = {"no fault", "malloc", "Lua's allocator", "file call",
                                         "cut transfer"};

static const char *name, *prepare, *code;
static char folder[4096];
static Fault fault;
static const char *struck;

static void name_trial(void) {
  fprintf(stderr, "FAILED %s\n  with %s %ld%s (%s)\n", name, kind_names[fault.kind], fault.nth,
          fault.lasting ? " and all after it" : "", struck ? struck : "?");
}

/* (f) -> the call that was made to fail or nil, whether f succeeded, its result or error */
static int attempt(lua_State *L) {
  arm(fault);
  int status = lua_pcall(L, 0, 1, 0);
  struck = disarm();
  lua_pushstring(L, struck);
  lua_pushboolean(L, status == 0);
  lua_pushvalue(L, 1);
  return 3;
}

static lua_State *new_state(void) {
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  watch_allocator(L);
  return L;
}

/* A trial without a fault leaves in `record` what the others compare with. */
static bool run_trial(lua_State *record) {
  long held = resources_held();
  lua_State *L = new_state();
  push_chunk(L, "spec/faults/trial.lua");
  push_services(L);
  lua_pushcfunction(L, attempt);
  lua_pushstring(L, folder);
  lua_pushstring(L, prepare);
  lua_pushstring(L, code);
  lua_pushboolean(L, fault.kind == TRANSFER_IS_CUT);
  for (int i = 1; i <= 2; i++) lua_pushstring(L, lua_tostring(record, i));
  bool passed = lua_pcall(L, 8, 2, 0) == 0;
  if (!passed) {
    name_trial();
    fprintf(stderr, "  %s\n", lua_tostring(L, -1));
  }
  for (int i = 1; passed && fault.kind == NO_FAULT && i <= 2; i++) lua_pushstring(record, lua_tostring(L, i));
  lua_close(L);
  if (resources_held() == held) return passed;
  name_trial();
  fprintf(stderr, "  %ld blocks, files or mappings were not given back\n", resources_held() - held);
  return false;
}

static bool run_case(atomic_long *counts) {
  lua_State *record = luaL_newstate();
  bool works = run_trial(record), passed = works;
  for (fault.kind = NO_FAULT + 1; works && fault.kind < FAULT_KINDS; fault.kind++)
    for (int lasting = 0; lasting < 2; lasting++) {
      fault.lasting = lasting;
      bool survived = true;
      /* A lasting fault adds only the cleaning up, which neighbouring allocations share. */
      int step = lasting && fault.kind < FILE_CALL_FAILS ? 5 : 1;
      for (fault.nth = 1; (survived = run_trial(record)) && struck; fault.nth += step) counts[fault.kind]++;
      passed = passed && survived;
    }
  lua_close(record);
  return passed;
}

/* Returns 1 if the next case to end has failed. */
static int wait_for_case(void) {
  int status = 1;
  wait(&status);
  return status != 0;
}

static const char *field(lua_State *L, const char *key) {
  lua_getfield(L, 2, key);
  return lua_tostring(L, -1);
}

int main(int argc, char **argv) {
  atomic_long *counts =
      mmap(NULL, FAULT_KINDS * sizeof *counts, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (argc < 2 || counts == MAP_FAILED) return 2;
  __sanitizer_set_death_callback(name_trial);
  lua_State *cases = luaL_newstate();
  luaL_openlibs(cases);
  push_chunk(cases, "spec/faults/cases.lua");
  lua_call(cases, 0, 1);

  /* Each case has a process of its own, so that a crash does not hide the others. */
  int run = 0, running = 0, failed = 0;
  for (int i = 1; lua_settop(cases, 1), lua_rawgeti(cases, 1, i), lua_istable(cases, 2); i++) {
    name = field(cases, "name");
    prepare = field(cases, "prepare");
    code = field(cases, "code");
    if (argc > 2 && !strstr(name, argv[2])) continue;
    snprintf(folder, sizeof folder, "%s/%d", argv[1], i);
    for (; running >= sysconf(_SC_NPROCESSORS_ONLN); running--) failed += wait_for_case();
    if (fork() == 0) exit(mkdir(folder, 0777) != 0 || !run_case(counts));
    run++, running++;
  }
  for (; running > 0; running--) failed += wait_for_case();
  lua_close(cases);
  printf("%d cases, %d failed. Faults survived:", run, failed);
  for (int kind = NO_FAULT + 1; kind < FAULT_KINDS; kind++)
    printf(" %s %ld%s", kind_names[kind], counts[kind], kind + 1 < FAULT_KINDS ? "," : "\n");
  return failed || !run;
}
