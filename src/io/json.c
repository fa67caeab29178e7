#include "io/json.h"
#include "base/checked.h"
#include "io/limits.h"
#include "io/utf8.h"

#include <math.h>

#ifdef SP_HAVE_JANSSON

/* Room for a header of SP_MAX_ENTRIES entries. */
#define MAX_MEMORY ((int64_t)2 << 30)

/* What jansson allocates, generously, for each mark of the text's structure. */
enum { OBJECT_COST = 256, ARRAY_COST = 160, MEMBER_COST = 112, VALUE_COST = 64, BYTE_COST = 3 };

/* One pass over the text's structure, so that what is past a limit is refused before jansson builds it. */
static bool estimate_memory(SpRuntime *rt, const char *text, int64_t size, const char *what, int64_t *bytes) {
  int64_t total = BYTE_COST * size, members[SP_MAX_NESTING + 1] = {0};
  int depth = 0;
  for (int64_t i = 0; i < size; i++) {
    switch (text[i]) {
    case '"':
      /* The one member of a header that is not an entry. */
      if (depth == 1 && sp_starts_with((SpString){text + i, (size_t)(size - i)}, "\"__metadata__\""))
        members[depth]--;
      for (i++; i < size && text[i] != '"'; i++) i += text[i] == '\\';
      break;
    case '{':
    case '[':
      total += text[i] == '{' ? OBJECT_COST : ARRAY_COST;
      if (++depth > SP_MAX_NESTING)
        return sp_fail(rt, "%s nests past the limit of %d levels", what, SP_MAX_NESTING);
      members[depth] = 0;
      break;
    case '}':
    case ']': depth -= depth > 0; break;
    case ':':
      total += MEMBER_COST;
      if (++members[depth] > SP_MAX_ENTRIES)
        return sp_fail(rt, "%s has entries past the limit of %d", what, SP_MAX_ENTRIES);
      break;
    case ',': total += VALUE_COST; break;
    default: break;
    }
  }
  *bytes = total;
  return total <= MAX_MEMORY ||
         sp_fail(rt, "%s has so many values that it is past the limit of 2 GiB in memory", what);
}

static bool fail_out_of_memory(SpRuntime *rt) {
  sp_fail(rt, "out of memory");
  rt->error.out_of_memory = true;
  return false;
}

static bool parse(SpRuntime *rt, SpString text, size_t flags, const char *what, SpJson *json) {
  int64_t bytes = 0;
  if (!estimate_memory(rt, text.bytes, (int64_t)text.length, what, &bytes) || !sp_charge(rt, bytes))
    return false;
  json->charge = bytes;
  json_error_t error;
  json->root = json_loadb(text.bytes, text.length, flags | JSON_ALLOW_NUL, &error);
  if (json->root) return true;
  if (!error.text[0]) return fail_out_of_memory(rt);
  for (char *c = error.text; *c; c++) /* it may quote the file's bytes */
    if ((unsigned char)*c < ' ' || *c == 0x7F) *c = '?';
  return sp_fail(rt, "%s is not valid JSON: %s at byte %d", what, error.text, error.position);
}

bool sp_json_read(SpRuntime *rt, const SpSource *source, int64_t offset, uint64_t size, const char *what,
                  SpJson *json) {
  *json = (SpJson){0};
  char *text = sp_check_max_header(rt, what, size) ? sp_source_copy(rt, source, offset, (int64_t)size) : NULL;
  bool parsed = text && parse(rt, (SpString){text, (size_t)size}, JSON_REJECT_DUPLICATES, what, json);
  sp_free(rt, text);
  return parsed && (json_is_object(json->root) || sp_fail(rt, "%s is not a JSON object", what));
}

/* Each goes through jansson as a string that has a zero byte before the word. */
static const struct {
  const char *word;
  double value;
} non_finite[] = {{"NaN", NAN}, {"Infinity", INFINITY}, {"-Infinity", -INFINITY}};

static const double *non_finite_named(SpString word) {
  for (size_t i = 0; i < SP_COUNT_OF(non_finite); i++)
    if (sp_same_string(word, sp_string(non_finite[i].word))) return &non_finite[i].value;
  return NULL;
}

bool sp_json_scalar(const json_t *value, SpScalar *scalar) {
  SpString text = sp_json_string(value);
  const double *named = text.length > 0 && text.bytes[0] == '\0'
                            ? non_finite_named((SpString){text.bytes + 1, text.length - 1})
                            : NULL;
  *scalar = json_is_integer(value)   ? sp_integer(json_integer_value(value))
            : json_is_boolean(value) ? sp_boolean(json_is_true(value))
                                     : sp_real(named ? *named : json_real_value(value));
  return named || json_is_number(value) || json_is_boolean(value);
}

static bool is_long_integer(SpString token) {
  size_t sign = token.bytes[0] == '-';
  const char *max = sign ? "9223372036854775808" : "9223372036854775807";
  size_t digits = token.length - sign;
  for (size_t i = sign; i < token.length; i++)
    if (token.bytes[i] < '0' || token.bytes[i] > '9') return false;
  return digits > strlen(max) || (digits == strlen(max) && memcmp(token.bytes + sign, max, digits) > 0);
}

/* The string, the bare word or number, or the single character that starts at `at`. */
static SpString token_at(SpString text, size_t at) {
  static const char marks[] = "\",:[]{} \t\r\n";
  size_t end = at + 1;
  if (text.bytes[at] == '"') {
    while (end < text.length && text.bytes[end] != '"') end += text.bytes[end] == '\\' ? 2 : 1;
    end = end < text.length ? end + 1 : text.length;
  } else if (!strchr(marks, text.bytes[at])) {
    while (end < text.length && !strchr(marks, text.bytes[end])) end++;
  }
  return (SpString){text.bytes + at, end - at};
}

bool sp_json_parse_python(SpRuntime *rt, SpString text, const char *what, SpJson *json) {
  *json = (SpJson){0};
  if (!sp_check_max_header(rt, what, text.length)) return false;
  SpText strict = {.rt = rt};
  sp_append(&strict, sp_string(""));
  for (size_t at = 0; at < text.length;) {
    SpString token = token_at(text, at);
    if (non_finite_named(token))
      sp_appendf(&strict, "\"\\u0000%.*s\"", (int)token.length, token.bytes);
    else
      sp_append(&strict, token);
    if (is_long_integer(token)) sp_append(&strict, sp_string(".0"));
    at += token.length;
  }
  bool parsed = !strict.failed && parse(rt, (SpString){strict.bytes, strict.length}, 0, what, json);
  sp_free(rt, strict.bytes);
  return parsed;
}

void sp_json_clear(SpRuntime *rt, SpJson *json) {
  json_decref(json->root);
  sp_refund(rt, json->charge);
  *json = (SpJson){0};
}

static int append_piece(const char *bytes, size_t length, void *text) {
  sp_append(text, (SpString){bytes, length});
  return 0;
}

bool sp_json_append(SpText *text, SpString string) {
  if (!sp_check_utf8(text->rt, string)) return false;
  json_t *value = json_stringn_nocheck(string.bytes, string.length);
  bool written = value && json_dump_callback(value, append_piece, text, JSON_ENCODE_ANY) == 0;
  json_decref(value);
  return written ? !text->failed : fail_out_of_memory(text->rt);
}

bool sp_json_append_key(SpText *text, SpString key) {
  return sp_check_stored_name(text->rt, key) && sp_json_append(text, key);
}

#endif
