/* What a format provides. A new one is a file that defines an SpFormat, and a row in formats.def. */
#ifndef SP_FORMAT_FORMAT_H
#define SP_FORMAT_FORMAT_H

#include "format/catalog.h"
#include "io/sink.h"

/* One file that is being written. */
typedef struct {
  SpSink *sink;
  const SpState *layout; /* of the whole checkpoint; an entry's type is SP_ANY_DTYPE until it is put */
  SpMetadata *metadata;  /* in which an encoder may correct the keys that describe the file */
  int64_t first, end;    /* the entries for this file; `end` may change until it is finished */
  void *own;             /* the encoder's */
  const SpState *values; /* the tensors that will be put, if all are in memory; NULL in a stream */
  /* NULL unless the layout gains each entry only as it is put. Then these are like the entries to come, so
   * that an encoder can leave about the right room for a header. */
  const SpState *forecast;
  const struct SpBlockType *blocks; /* what to quantize the entry being put to, or NULL */
  bool spares;                      /* whether an entry of a model may stay as it is instead */
  bool may_quantize;                /* whether `blocks` is likely to be set for any entry */
} SpOutput;

/* `begin`, `put` for each entry in order, and `finish`; and `release` once begun, whatever happened.
 * An encoder that keeps nothing between entries leaves `begin`, `finish` and `release` NULL. */
typedef struct {
  /* Refuses what the format cannot hold: before anything is written, or once a growing layout is whole. */
  bool (*check)(SpRuntime *rt, const SpState *layout, const SpMetadata *metadata);
  bool (*begin)(SpRuntime *rt, SpOutput *output);
  bool (*put)(SpRuntime *rt, SpOutput *output, int64_t index, const SpTensor *tensor);
  bool (*finish)(SpRuntime *rt, SpOutput *output);
  void (*release)(SpRuntime *rt, SpOutput *output);
  /* In place of `put`, for an entry of a catalog, whose bytes go in as they are stored. It may be NULL. */
  bool (*copy)(SpRuntime *rt, SpOutput *output, int64_t index, const SpTensor *unloaded);
  bool shards, holds_metadata;
  bool quantizes; /* and has types for its metadata */
} SpEncoder;

#define SP_HEAD_SIZE 512

typedef struct {
  const char *name;
  const char *extensions; /* in lower case, each followed by a space */
  const char *missing;    /* the library that it needs and this build lacks, or NULL */

  /* From at most SP_HEAD_SIZE first bytes. Both are NULL if another format reads these files too. */
  bool (*recognise)(SpString head);
  bool (*parse)(SpRuntime *rt, SpSource *source, SpCatalog *catalog);
  const SpEncoder *encoder; /* NULL if it is only read */
} SpFormat;

#define SP_FORMAT(variable) extern const SpFormat variable;
#include "format/formats.def"
#undef SP_FORMAT

/* The format of a source, by its content. Fails, saying what it is instead, with NULL. */
const SpFormat *sp_recognise(SpRuntime *rt, const SpSource *source);

/* The format to write: the one of this name, or if `name.bytes` is NULL the one of the path's extension,
 * or else safetensors. `path` may be NULL. NULL on failure. */
const SpFormat *sp_format_to_write(SpRuntime *rt, SpString name, const char *path);

/* Parses a source of this format. NULL on failure. */
SpCatalog *sp_parse(SpRuntime *rt, const SpFormat *format, SpSource *source);

/* Fails, saying what these first bytes of a file that is no checkpoint belong to. */
bool sp_diagnose(SpRuntime *rt, SpString head);

/* Formats that need names get these for entries that have none, and mark the file with SP_UNNAMED. */
#define SP_UNNAMED "statepack.unnamed"
#define SP_POSITION_PREFIX "arr_"
SpString sp_stored_name(const SpState *layout, int64_t index, SpPhrase *room);

#endif
