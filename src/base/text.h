/* Text for messages and listings. None of it depends on the locale. */
#ifndef SP_BASE_TEXT_H
#define SP_BASE_TEXT_H

#include "base/status.h"

#include <string.h>

/* Borrowed bytes, which may include zeros. */
typedef struct {
  const char *bytes;
  size_t length;
} SpString;

static inline SpString sp_string(const char *text) { return (SpString){text, strlen(text)}; }

static inline bool sp_same_string(SpString a, SpString b) {
  return a.length == b.length && memcmp(a.bytes, b.bytes, a.length) == 0;
}

static inline bool sp_starts_with(SpString string, const char *prefix) {
  return string.length >= strlen(prefix) && memcmp(string.bytes, prefix, strlen(prefix)) == 0;
}

static inline bool sp_ends_with(SpString string, const char *suffix) {
  size_t length = strlen(suffix);
  return string.length >= length && memcmp(string.bytes + string.length - length, suffix, length) == 0;
}

/* The bytes in the character at `text`, or 0 if it is malformed. The text must end with a zero. */
int sp_decode_utf8(const char *text, uint32_t *code);

/* A short text by value, to use within one expression: sp_fail(rt, "%s", sp_quote(name).text). */
typedef struct {
  char text[400];
} SpPhrase;

/* In double quotes, with control characters escaped, and cut short if it is long. */
SpPhrase sp_quote(SpString string);

/* As in [2,3]. */
SpPhrase sp_shape_text(int rank, const int64_t *shape);

/* As printf's %.*g, but always with a decimal point for a comma, and "nan" without a sign. */
SpPhrase sp_number_text(double value, int digits);

/* A text that grows. Start it as {.rt = rt}, check `failed` at the end, and sp_free its `bytes`. */
typedef struct {
  SpRuntime *rt;
  char *bytes;
  size_t length;
  bool failed;
} SpText;

void sp_append(SpText *text, SpString string);
void sp_appendf(SpText *text, const char *format, ...) SP_PRINTF(2, 3);

/* Appends a user's text with its control characters escaped, so that it stays on its line. */
void sp_append_escaped(SpText *text, SpString string);

#endif
