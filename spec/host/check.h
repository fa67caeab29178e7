/* What the host's tests share. Each test runs in a process of its own, so a crash or a hang fails it alone.
 */
#ifndef CHECK_H
#define CHECK_H

#include <statepack.h>

#include <lauxlib.h>
#include <lualib.h>

#include <stdlib.h>
#include <string.h>

typedef struct Test {
  const char *name;
  void (*run)(void);
  struct Test *next;
} Test;

void add_test(Test *test);

#define TEST(name)                                                                                           \
  static void name(void);                                                                                    \
  __attribute__((constructor)) static void add_##name(void) {                                                \
    static Test test = {#name, name, NULL};                                                                  \
    add_test(&test);                                                                                         \
  }                                                                                                          \
  static void name(void)

_Noreturn void fail(const char *file, int line, const char *problem);
_Noreturn void skip(const char *reason);
void check_contains(const char *file, int line, const char *text, const char *part);

/* Runs Lua code, and returns its error message or NULL. What the code returns stays on the stack. */
const char *run_lua(lua_State *L, const char *code);

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define RUN(L, code) (run_lua(L, code) ? fail(__FILE__, __LINE__, lua_tostring(L, -1)) : (void)0)
#define RAISES(L, code, part) (check_contains(__FILE__, __LINE__, run_lua(L, code), part), lua_pop(L, 1))
#define REFUSED(L, call, part) check_contains(__FILE__, __LINE__, (call) ? NULL : api->error(L), part)

/* Set before each test. The same tests serve the static library and the module that Lua loads. */
extern const StatepackApi *api;

/* A state with the standard libraries and the global `sp`. */
lua_State *open_state(void);

/* Lends floats to a global. The release callback adds one to `*released`, unless that is NULL. */
void lend_floats(lua_State *L, const char *global, float *data, int64_t count, int *released);

/* A number from /proc/self/status, such as "Threads". */
long process_status(const char *field);

/* Large enough to be shared among threads, and checks its own result. */
#define PARALLEL_WORK                                                                                        \
  "local x = sp.arange(200000, 'f64') "                                                                      \
  "assert(x:mul_(2):sum() == 39999800000) "

#ifndef __has_feature
#define __has_feature(feature) 0
#endif

#if defined(__SANITIZE_THREAD__) || __has_feature(thread_sanitizer)
enum { SANITIZED = 1, THREAD_SANITIZED = 1 };
#elif defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
enum { SANITIZED = 1, THREAD_SANITIZED = 0 };
#else
enum { SANITIZED = 0, THREAD_SANITIZED = 0 };
#endif

#endif
