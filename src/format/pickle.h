/* Reading a Python pickle as data. Nothing is imported or called: a global becomes a tag, if the
 * caller knows its name, and a call becomes a record of the tag and its arguments. */
#ifndef SP_FORMAT_PICKLE_H
#define SP_FORMAT_PICKLE_H

#include "base/dtype.h"
#include "io/source.h"

typedef enum {
  SP_PY_NONE,
  SP_PY_SCALAR,
  SP_PY_TEXT,
  SP_PY_BYTES,
  SP_PY_GLOBAL,
  /* These have items. */
  SP_PY_LIST,       /* or tuple, or set */
  SP_PY_DICT,       /* keys and values in turn */
  SP_PY_CALL,       /* the global, and a list of arguments */
  SP_PY_PERSISTENT, /* the id of something that is stored elsewhere */
} SpPyKind;

/* Values may be shared, and may contain themselves. */
typedef struct SpPyValue {
  SpPyKind kind;
  int32_t count; /* of items or bytes */
  union {
    SpScalar scalar;
    int tag;
    char *bytes;
    struct SpPyValue **items;
  };
  struct SpPyValue *older; /* chains all that were made */
  struct {
    int32_t values, height;
    int64_t bytes;
  } note; /* zero, for the caller to use */
} SpPyValue;

/* Calls to globals with these tags give a dictionary, or a list, with the items of their last argument. */
enum { SP_PY_DICT_CLASS = 1, SP_PY_LIST_CLASS, SP_PY_FIRST_TAG };

/* The tag of "module.name", or 0 after setting the runtime's message. */
typedef int (*SpPyTagOf)(SpRuntime *rt, SpString name);

/* Start it zeroed, and clear it at the end. */
typedef struct {
  SpPyValue *newest;
  int64_t spent;
} SpPickles;

/* Reads one pickle, and leaves the scanner after it. The value belongs to `pickles`. NULL on failure. */
SpPyValue *sp_unpickle(SpRuntime *rt, SpScanner *scanner, SpPyTagOf tag_of, SpPickles *pickles);

void sp_pickles_clear(SpRuntime *rt, SpPickles *pickles);

static inline SpString sp_py_text(const SpPyValue *value) {
  return (SpString){value->bytes, (size_t)value->count};
}

/* An integer from 0. */
static inline bool sp_py_size(const SpPyValue *value, int64_t *size) {
  if (value->kind != SP_PY_SCALAR || value->scalar.kind != SP_INTEGER) return false;
  *size = value->scalar.integer;
  return *size >= 0;
}

#endif
