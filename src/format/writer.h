/* Writing a checkpoint one entry at a time. Nothing at its path changes until it is published, and a
 * writer that is freed before then leaves nothing behind. After a failure it can only be freed. */
#ifndef SP_FORMAT_WRITER_H
#define SP_FORMAT_WRITER_H

#include "format/folder.h"
#include "format/metadata.h"
#include "kernel/blocks.h"
#include "state/state.h"

typedef struct SpWriter SpWriter;

typedef struct {
  SpString path;   /* followed by a zero; with NULL bytes, the checkpoint goes to memory */
  SpString format; /* with NULL bytes, it follows the path */
  SpMetadata metadata;
  bool metadata_optional;  /* a format that has no place for it drops it, rather than failing */
  int64_t shard_size;      /* the limit on bytes of values in one file, or 0 */
  const char *gguf_option; /* one that was given and that only GGUF takes, or NULL */
  bool quantizes, spares;  /* as SpOutput has them */
  bool folder;             /* whether `path` names the weights in a model's folder */
  bool variant;            /* whether their name has one, as in model.fp16.safetensors */
  bool grows;              /* the layout is only a forecast, and each entry is declared before it is put */
} SpWriteOptions;

/* For entries with the names and shapes of `layout`. If `typed`, its own tensors will be put, and it must
 * last until the writer is finished. NULL on failure. */
SpWriter *sp_writer_new(SpRuntime *rt, const SpState *layout, bool typed, const SpWriteOptions *options);

/* Adds an entry with this name, which may be SP_NO_NAME, and this tensor's shape to a layout that grows.
 * Any other has all its entries already, and stays as it is. */
bool sp_writer_declare(SpRuntime *rt, SpWriter *writer, SpString name, const SpTensor *tensor);

/* Has the entries that follow stored as these blocks, or as they are if that is NULL. */
void sp_writer_quantize(SpWriter *writer, const SpBlockType *blocks);

/* The next entry. */
bool sp_writer_put(SpRuntime *rt, SpWriter *writer, const SpTensor *tensor);

/* The same for an entry of a catalog, which is copied as it is stored. Only GGUF can. */
bool sp_writer_copy(SpRuntime *rt, SpWriter *writer, const SpTensor *unloaded);

/* Adds a file beside the weights, or its removal, at any time before sealing. */
bool sp_writer_add_file(SpRuntime *rt, SpWriter *writer, const SpSideFile *file);

/* Ends the last file. It may be repeated. */
bool sp_writer_finish(SpRuntime *rt, SpWriter *writer);

/* These take the writers of one model's parts, which all have paths.
 *
 * Sealing finishes them, and does all that takes long or can fail for lack of space: if any file will be
 * replaced, it waits until all the new ones are on the disk. Publishing seals them if need be, waits for the
 * turn in each one's folder, in order, and puts the files in place. The turns last until they are freed. */
bool sp_writers_seal(SpRuntime *rt, SpWriter *const *writers, int count);
bool sp_writers_publish(SpRuntime *rt, SpWriter *const *writers, int count);

/* What a finished writer to memory has written. It lasts as long as the writer. */
SpString sp_writer_bytes(const SpWriter *writer);

/* Takes NULL too. */
void sp_writer_free(SpRuntime *rt, SpWriter *writer);

#endif
