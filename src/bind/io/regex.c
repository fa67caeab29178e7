/* Regular expressions, through PCRE2, for the patterns in an adapter's configuration. */
#include "bind/core/args.h"
#include "bind/core/submodules.h"

static const char *purpose(lua_State *L) { return spb_check_string(L, 3, "the start of a message").bytes; }

#ifndef SP_HAVE_PCRE2

static int match_each(lua_State *L) {
  spb_fail(L, "%s: that needs PCRE2 (the package libpcre2-dev), and statepack was built without it",
           purpose(L));
}

#else

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* For one text. A pattern that backtracks without end then fails within a few milliseconds. */
enum { MAX_STEPS = 200000, MAX_HEAP_KIB = 16 << 10 };

typedef struct {
  pcre2_general_context *memory;
  pcre2_compile_context *compiling;
  pcre2_match_context *matching;
  pcre2_match_data *found;
  pcre2_code *code;
} Regex;

static void *allocate(size_t bytes, void *rt) { return sp_alloc(rt, (int64_t)bytes, 1); }
static void release(void *memory, void *rt) { sp_free(rt, memory); }

static void free_regex(SpRuntime *rt, void *object) {
  (void)rt;
  Regex *regex = object;
  pcre2_code_free(regex->code);
  pcre2_match_data_free(regex->found);
  pcre2_match_context_free(regex->matching);
  pcre2_compile_context_free(regex->compiling);
  pcre2_general_context_free(regex->memory);
}

static _Noreturn void fail(lua_State *L, int code) {
  if (code == PCRE2_ERROR_HEAP_FAILED || code == PCRE2_ERROR_NOMEMORY)
    spb_raise(L); /* sp_alloc has said why */
  PCRE2_UCHAR message[256];
  pcre2_get_error_message(code, message, sizeof message);
  spb_fail(L, "%s: %s", purpose(L), (const char *)message);
}

/* The result lasts until the call ends. */
static const Regex *compile(lua_State *L, SpString pattern) {
  Regex *regex = spb_pin(L, spb_scratch(L, 1, sizeof(Regex)), free_regex);
  spb_check_ok(L, (regex->memory = pcre2_general_context_create(allocate, release, spb_runtime(L))) &&
                      (regex->compiling = pcre2_compile_context_create(regex->memory)) &&
                      (regex->matching = pcre2_match_context_create(regex->memory)) &&
                      (regex->found = pcre2_match_data_create(1, regex->memory)));
  pcre2_set_match_limit(regex->matching, MAX_STEPS);
  pcre2_set_heap_limit(regex->matching, MAX_HEAP_KIB);

  int error = 0;
  PCRE2_SIZE offset = 0;
  uint32_t options = PCRE2_ANCHORED | PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C;
  regex->code = pcre2_compile((PCRE2_SPTR)pattern.bytes, (size_t)pattern.length, options, &error, &offset,
                              regex->compiling);
  if (!regex->code) fail(L, error);
  return regex;
}

/* (pattern, texts, start of a message) -> a list of the texts whose start it matches, as with Python's
 * re.match. */
static int match_each(lua_State *L) {
  const Regex *regex = compile(L, spb_check_string(L, 1, "a pattern"));
  int64_t count = spb_check_list(L, 2, "a list of texts"), matched = 0;
  lua_newtable(L);
  for (int64_t i = 1; i <= count; i++) {
    lua_rawgeti(L, 2, (int)i);
    SpString text = spb_check_string(L, -1, "a text");
    int result = pcre2_match(regex->code, (PCRE2_SPTR)text.bytes, (size_t)text.length, 0, 0, regex->found,
                             regex->matching);
    if (result >= 0)
      lua_rawseti(L, -2, (int)++matched);
    else if (result == PCRE2_ERROR_NOMATCH)
      lua_pop(L, 1);
    else
      fail(L, result);
  }
  return 1;
}

#endif

void spb_open_regex(lua_State *L) {
  spb_add_functions(L, SPB_PRIVATE, (const SpbFunction[]){{"matchEach", match_each}, {NULL, NULL}});
}
