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

/* Parses a range of a source, which must be a JSON object without duplicate keys. `what` names it in
 * messages. */
bool sp_json_read(SpRuntime *rt, const SpSource *source, int64_t offset, uint64_t size, const char *what,
                  SpJson *json);

/* Parses an object or array as Python's json module writes and reads it: the last of duplicate keys counts,
 * an integer too long for 64 bits is a real, and NaN and the infinities are values. jansson has no value for
 * those, so ask sp_json_scalar before taking a string for a string. */
bool sp_json_parse_python(SpRuntime *rt, SpString text, const char *what, SpJson *json);

/* Whether it is a number or a boolean. */
bool sp_json_scalar(const json_t *value, SpScalar *scalar);

/* Also after a failure. */
void sp_json_clear(SpRuntime *rt, SpJson *json);

/* Appends a quoted string. Fails unless it is UTF-8. */
bool sp_json_append(SpText *text, SpString string);

/* The same for an object's key, in which jansson could not read a zero byte back. */
bool sp_json_append_key(SpText *text, SpString key);

static inline SpString sp_json_string(const json_t *string) {
  return (SpString){json_string_value(string), json_string_length(string)};
}

#endif
#endif
