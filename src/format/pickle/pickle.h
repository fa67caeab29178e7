/* Reading a Python pickle as data. Nothing is imported or called: a class or function becomes its name, and
 * a call becomes a record of what it was given. */
#ifndef SP_FORMAT_PICKLE_H
#define SP_FORMAT_PICKLE_H

#include "format/catalog.h"
#include "format/pickle/classes.h"

typedef enum {
  SP_PY_NONE,
  SP_PY_SCALAR,
  SP_PY_BYTES,
  /* These have `bytes`. */
  SP_PY_LONG, /* an integer past 64 bits, in little-endian two's complement */
  SP_PY_TEXT,
  SP_PY_GLOBAL, /* "module.name" */
  /* These have `items`. */
  SP_PY_LIST,       /* or tuple, or set */
  SP_PY_DICT,       /* keys and values in turn */
  SP_PY_OBJECT,     /* the parts below */
  SP_PY_PERSISTENT, /* the id of something that is stored elsewhere */
} SpPyKind;

/* The items of an object, in the order of __reduce__'s result. All but the first two may be NULL. */
enum { SP_PY_CALLABLE, SP_PY_ARGUMENTS, SP_PY_STATE, SP_PY_LIST_ITEMS, SP_PY_DICT_ITEMS, SP_PY_PARTS };

/* Values may be shared, and may contain themselves. */
typedef struct SpPyValue {
  SpPyKind kind;
  int16_t tag;   /* of a global, or of the one that an object calls: see classes.h */
  bool reached;  /* by tree.c */
  int64_t count; /* of items or bytes */
  union {
    SpScalar scalar;
    struct {
      union {
        char *bytes;
        struct SpPyValue **items;
        SpSource *source; /* in which bytes lie; they may be a large array's, so they are not read */
      };
      union {
        int64_t offset;     /* of bytes in `source`, and of a text in the pickle's source */
        SpNames *weights;   /* of a TorchScript module's class: its parameters and buffers, or NULL */
        SpStorage *storage; /* of a persistent id, once the caller has found it */
      };
    };
  };
  struct SpPyValue *older; /* chains all that were made */
  struct SpPyNode *node;   /* tree.c's */
} SpPyValue;

/* The pickles of one file, which share its limits. Start it zeroed, and clear it at the end. */
typedef struct {
  SpSource *source; /* of the first */
  SpPyValue *newest;
  int64_t values, opcode_bytes, copied_bytes;
} SpPickles;

/* Reads the pickle at `*offset`, and moves that past it. The value belongs to `pickles`. NULL on failure. */
SpPyValue *sp_unpickle(SpRuntime *rt, SpSource *source, int64_t *offset, SpPickles *pickles);

/* The same for the pickle that fills a blob, after its skipped bytes. */
SpPyValue *sp_unpickle_blob(SpRuntime *rt, const SpBlob *blob, SpPickles *pickles);

void sp_pickles_clear(SpRuntime *rt, SpPickles *pickles);

static inline SpString sp_py_text(const SpPyValue *value) {
  return (SpString){value->bytes, (size_t)value->count};
}

/* The next three take NULL, and so can be chained. */
static inline bool sp_py_is(const SpPyValue *value, SpPyKind kind) { return value && value->kind == kind; }

/* NULL unless `list` is a list that has this item. */
static inline SpPyValue *sp_py_item(const SpPyValue *list, int64_t index) {
  return sp_py_is(list, SP_PY_LIST) && index < list->count ? list->items[index] : NULL;
}

/* NULL unless `object` is an object that has this part. */
static inline SpPyValue *sp_py_part(const SpPyValue *object, int part) {
  return sp_py_is(object, SP_PY_OBJECT) ? object->items[part] : NULL;
}

static inline SpPyValue *sp_py_argument(const SpPyValue *object, int64_t index) {
  return sp_py_item(sp_py_part(object, SP_PY_ARGUMENTS), index);
}

static inline bool sp_py_is_text(const SpPyValue *value, const char *text) {
  return sp_py_is(value, SP_PY_TEXT) && sp_same_string(sp_py_text(value), sp_string(text));
}

/* An integer from 0. */
static inline bool sp_py_size(const SpPyValue *value, int64_t *size) {
  if (!sp_py_is(value, SP_PY_SCALAR) || value->scalar.kind != SP_INTEGER) return false;
  *size = value->scalar.integer;
  return *size >= 0;
}

/* A list of at most SP_MAX_RANK of those. */
static inline bool sp_py_shape(const SpPyValue *list, SpShape *shape) {
  bool fits = sp_py_is(list, SP_PY_LIST) && list->count <= SP_MAX_RANK;
  for (int d = 0; fits && d < list->count; d++) fits = sp_py_size(list->items[d], &shape->sizes[d]);
  shape->rank = fits ? (int)list->count : 0;
  return fits;
}

#endif
