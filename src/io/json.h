/* JSON through jansson, held to our limits. There is nothing here without SP_HAVE_JANSSON. */
#ifndef SP_IO_JSON_H
#define SP_IO_JSON_H

#include "base/dtype.h"
#include "io/source.h"

#ifdef SP_HAVE_JANSSON
#include <jansson.h>

/* jansson's allocator belongs to the whole process, so what a tree may take is charged beforehand. */
typedef struct {
  json_t *root;
  int64_t charge;
} SpJson;

typedef enum {
  SP_JSON_STRICT, /* with no duplicate keys */
  SP_JSON_PYTHON, /* the last of duplicate keys counts, and NaN, the infinities and long integers are numbers
                   */
  SP_JSON_VERBATIM, /* any value of that dialect, only to be edited and dumped: each number keeps its text */
} SpJsonDialect;

/* `what` names the text in messages. */
bool sp_json_parse(SpRuntime *rt, SpString text, SpJsonDialect dialect, const char *what, SpJson *json);

/* Parses a range of a source, which must be a strict JSON object. */
bool sp_json_read(SpRuntime *rt, const SpSource *source, int64_t offset, uint64_t size, const char *what,
                  SpJson *json);

/* Whether a value is a number or a boolean. Some of Python's numbers are strings to jansson, so ask this
 * first. */
bool sp_json_scalar(const json_t *value, SpScalar *scalar);

/* Also after a failure. */
void sp_json_clear(SpRuntime *rt, SpJson *json);

/* Takes over a new value, or the NULL of jansson's failure. It goes under `key` in an object, at the end of
 * an array, or with no parent becomes the root. */
bool sp_json_put(SpRuntime *rt, SpJson *json, json_t *parent, const char *key, json_t *value);

/* A new value that dumps as Python writes the number: a float in its shortest form, with a point or an
 * exponent. */
json_t *sp_json_from_scalar(SpScalar scalar);

/* Appends the text of a value. The flags are jansson's. */
bool sp_json_dump(SpText *text, const json_t *value, size_t flags);

/* Appends a quoted string. Fails unless it is UTF-8. */
bool sp_json_append(SpText *text, SpString string);

/* The same for an object's key, in which jansson could not read a zero byte back. */
bool sp_json_append_key(SpText *text, SpString key);

static inline SpString sp_json_string(const json_t *string) {
  return (SpString){json_string_value(string), json_string_length(string)};
}

#endif
#endif
