#include "io/json.h"
#include "base/checked.h"
#include "io/limits.h"
#include "io/utf8.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

#ifdef SP_HAVE_JANSSON

/* Room for a header of SP_MAX_ENTRIES entries. */
#define MAX_MEMORY ((int64_t)2 << 30)

/* What jansson allocates, generously, for each mark of the text's structure. */
enum { OBJECT_COST = 256, ARRAY_COST = 160, MEMBER_COST = 112, VALUE_COST = 64, BYTE_COST = 3 };

/* A number that jansson would refuse or respell passes through it as a string: this mark, and then its text.
 */
#define MARK "\0number "
#define QUOTED_MARK "\"\\u0000number "
#define MARK_LENGTH (sizeof MARK - 1)
#define LONG_DIGITS 19 /* from which an integer may not fit in 64 bits */

static bool is_in_word(char c) {
  return (c >= '0' && c <= '9') || (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z') || c == '+' || c == '-' ||
         c == '.';
}

/* The string, the bare word or number, or the single character that starts at `at`. */
static SpString token_at(SpString text, size_t at) {
  size_t end = at + 1;
  if (text.bytes[at] == '"') {
    while (end < text.length && text.bytes[end] != '"') end += text.bytes[end] == '\\' ? 2 : 1;
    end = end < text.length ? end + 1 : text.length;
  } else if (is_in_word(text.bytes[at])) {
    while (end < text.length && is_in_word(text.bytes[end])) end++;
  }
  return (SpString){text.bytes + at, end - at};
}

static bool needs_mark(SpString token, SpJsonDialect dialect) {
  size_t sign = token.bytes[0] == '-', end = sign;
  while (end < token.length && token.bytes[end] >= '0' && token.bytes[end] <= '9') end++;
  if (end > sign) return dialect == SP_JSON_VERBATIM || (end == token.length && end - sign >= LONG_DIGITS);
  return sp_same_string(token, sp_string(sign ? "-Infinity" : "Infinity")) ||
         sp_same_string(token, sp_string("NaN"));
}

/* The one pass ahead of jansson. It refuses what is past a limit before that is built, and adds its cost to
 * `*cost`. Unless the dialect is strict, it copies the text to `marked`, with marks on the numbers that need
 * them. */
static bool prepare(SpString text, SpJsonDialect dialect, const char *what, SpText *marked, int64_t *cost) {
  SpRuntime *rt = marked->rt;
  int64_t members[SP_MAX_NESTING + 1] = {0};
  int depth = 0;
  SpString token;
  for (size_t at = 0; at < text.length; at += token.length) {
    token = token_at(text, at);
    char first = token.bytes[0];
    /* jansson would pass over one that follows a number or a word. */
    if (!first) return sp_fail(rt, "%s is not valid JSON: a zero byte at byte %d", what, (int)at + 1);
    *cost += first == '{'   ? OBJECT_COST
             : first == '[' ? ARRAY_COST
             : first == ':' ? MEMBER_COST
             : first == ',' ? VALUE_COST
                            : 0;
    if (first == '{' || first == '[') {
      if (++depth > SP_MAX_NESTING)
        return sp_fail(rt, "%s nests past the limit of %d levels", what, SP_MAX_NESTING);
      members[depth] = 0;
    }
    depth -= depth > 0 && (first == '}' || first == ']');
    /* The one member of a header that is not an entry. */
    members[depth] -= depth == 1 && sp_same_string(token, sp_string("\"__metadata__\""));
    if (first == ':' && ++members[depth] > SP_MAX_ENTRIES)
      return sp_fail(rt, "%s has entries past the limit of %d", what, SP_MAX_ENTRIES);

    if (dialect == SP_JSON_STRICT) continue;
    if (needs_mark(token, dialect))
      sp_appendf(marked, QUOTED_MARK "%.*s\"", (int)token.length, token.bytes);
    else
      sp_append(marked, token);
  }
  return !marked->failed;
}

static bool fail_out_of_memory(SpRuntime *rt) {
  sp_fail(rt, "out of memory");
  rt->error.out_of_memory = true;
  return false;
}

static bool charge(SpRuntime *rt, SpJson *json, const char *what, int64_t cost) {
  if (json->charge + cost > MAX_MEMORY)
    return sp_fail(rt, "%s has so many values that it is past the limit of 2 GiB in memory", what);
  if (!sp_charge(rt, cost)) return false;
  json->charge += cost;
  return true;
}

static bool load(SpRuntime *rt, SpString text, size_t flags, const char *what, SpJson *json) {
  json_error_t error;
  json->root = json_loadb(text.bytes, text.length, flags | JSON_ALLOW_NUL, &error);
  if (json->root) return true;
  if (!error.text[0]) return fail_out_of_memory(rt);
  for (char *c = error.text; *c; c++) /* it may quote the file's bytes */
    if ((unsigned char)*c < ' ' || *c == 0x7F) *c = '?';
  return sp_fail(rt, "%s is not valid JSON: %s at byte %d", what, error.text, error.position);
}

bool sp_json_parse(SpRuntime *rt, SpString text, SpJsonDialect dialect, const char *what, SpJson *json) {
  static const size_t flags[] = {
      [SP_JSON_STRICT] = JSON_REJECT_DUPLICATES, [SP_JSON_VERBATIM] = JSON_DECODE_ANY};
  *json = (SpJson){0};
  SpText marked = {.rt = rt};
  int64_t cost = 0;
  bool parsed = sp_check_max_header(rt, what, text.length) && prepare(text, dialect, what, &marked, &cost);
  if (marked.length) text = (SpString){marked.bytes, marked.length};
  parsed = parsed && charge(rt, json, what, cost + BYTE_COST * (int64_t)text.length) &&
           load(rt, text, flags[dialect], what, json);
  sp_free(rt, marked.bytes);
  return parsed;
}

bool sp_json_read(SpRuntime *rt, const SpSource *source, int64_t offset, uint64_t size, const char *what,
                  SpJson *json) {
  *json = (SpJson){0};
  char *text = sp_check_max_header(rt, what, size) ? sp_source_copy(rt, source, offset, (int64_t)size) : NULL;
  bool parsed = text && sp_json_parse(rt, (SpString){text, (size_t)size}, SP_JSON_STRICT, what, json);
  sp_free(rt, text);
  return parsed && (json_is_object(json->root) || sp_fail(rt, "%s is not a JSON object", what));
}

bool sp_json_scalar(const json_t *value, SpScalar *scalar) {
  SpString text = sp_json_string(value);
  if (text.length > MARK_LENGTH && memcmp(text.bytes, MARK, MARK_LENGTH) == 0) {
    char *end = NULL;
    errno = 0;
    *scalar = sp_integer(strtoll(text.bytes + MARK_LENGTH, &end, 10));
    if (errno || *end) *scalar = sp_real(strtod(text.bytes + MARK_LENGTH, NULL));
    return true;
  }
  *scalar = json_is_integer(value)   ? sp_integer(json_integer_value(value))
            : json_is_boolean(value) ? sp_boolean(json_is_true(value))
                                     : sp_real(json_real_value(value));
  return json_is_number(value) || json_is_boolean(value);
}

void sp_json_clear(SpRuntime *rt, SpJson *json) {
  json_decref(json->root);
  sp_refund(rt, json->charge);
  *json = (SpJson){0};
}

/* Writing */

bool sp_json_put(SpRuntime *rt, SpJson *json, json_t *parent, const char *key, json_t *value) {
  int64_t cost = OBJECT_COST + (int64_t)json_string_length(value) + (key ? (int64_t)strlen(key) : 0);
  if (!parent) json->root = value;
  bool put = value && (!parent || (key ? json_object_set_new(parent, key, value)
                                       : json_array_append_new(parent, value)) == 0);
  return put ? charge(rt, json, "the JSON", cost) : fail_out_of_memory(rt);
}

json_t *sp_json_from_scalar(SpScalar scalar) {
  if (scalar.kind != SP_FLOATING)
    return scalar.kind == SP_BOOLEAN ? json_boolean(scalar.integer) : json_integer(scalar.integer);
  SpPhrase digits = sp_exact_text(scalar);
  const char *word = isnan(scalar.real) ? "NaN" : scalar.real < 0 ? "-Infinity" : "Infinity";
  return json_pack("s#++", MARK, (int)MARK_LENGTH, isfinite(scalar.real) ? digits.text : word,
                   isfinite(scalar.real) && !strpbrk(digits.text, ".e") ? ".0" : "");
}

static int append_piece(const char *bytes, size_t length, void *text) {
  sp_append(text, (SpString){bytes, length});
  return 0;
}

static bool dump(SpText *text, const json_t *value, size_t flags) {
  bool dumped = value && json_dump_callback(value, append_piece, text, flags | JSON_ENCODE_ANY) == 0;
  return dumped ? !text->failed : fail_out_of_memory(text->rt);
}

bool sp_json_dump(SpText *text, const json_t *value, size_t flags) {
  SpText marked = {.rt = text->rt};
  bool dumped = dump(&marked, value, flags);
  SpString all = {marked.bytes, marked.length}, token;
  for (size_t at = 0; dumped && at < all.length; at += token.length) {
    token = token_at(all, at);
    SpString number = sp_starts_with(token, QUOTED_MARK) ? token_at(token, strlen(QUOTED_MARK)) : token;
    sp_append(text, number.length + strlen(QUOTED_MARK) + 1 == token.length ? number : token);
  }
  sp_free(text->rt, marked.bytes);
  return dumped && !text->failed;
}

bool sp_json_append(SpText *text, SpString string) {
  if (!sp_check_utf8(text->rt, string)) return false;
  json_t *value = json_stringn_nocheck(string.bytes, string.length);
  bool written = dump(text, value, 0);
  json_decref(value);
  return written;
}

bool sp_json_append_key(SpText *text, SpString key) {
  return sp_check_stored_name(text->rt, key) && sp_json_append(text, key);
}

#endif
