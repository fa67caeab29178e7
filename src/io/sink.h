/* Bytes being written: to memory, or to a temporary file, hidden beside the one that it is to become. */
#ifndef SP_IO_SINK_H
#define SP_IO_SINK_H

#include "io/source.h"
#include "tensor/tensor.h"

/* A temporary file's name is this, the process's id in hexadecimal, a dash, a unique number, and the
 * extension of its destination. */
#define SP_TEMPORARY_PREFIX ".statepack-"

typedef struct {
  int64_t size;
  char *memory; /* all the bytes; for a file, a run of small writes that is still to go out */
  int64_t pending_offset, pending;
  char *path; /* the temporary file's own; NULL for memory */
  SpFile file;
  bool named; /* whether there is a file at `path` that freeing the sink removes */
  bool synced;
} SpSink;

/* A temporary file for `destination`, or memory if that is NULL. The file takes the access rights of `like`,
 * unless that is NULL. NULL on failure. */
SpSink *sp_sink_new(SpRuntime *rt, const char *destination, const char *like);

/* Another temporary file with the contents of a synced one, itself synced. */
SpSink *sp_sink_duplicate(SpRuntime *rt, const SpSink *sink, const char *destination);

/* Takes NULL too. */
void sp_sink_free(SpRuntime *rt, SpSink *sink);

/* Says how large the whole will be, which saves work. */
bool sp_sink_expect(SpRuntime *rt, SpSink *sink, int64_t size);

/* Writes may come in any order, but must leave no gap in the end. */
bool sp_sink_write(SpRuntime *rt, SpSink *sink, int64_t offset, const void *bytes, int64_t count);
bool sp_sink_write_tensor(SpRuntime *rt, SpSink *sink, int64_t offset, const SpTensor *tensor);

/* Writes `count` bytes of a source, which start at `from`; or the contents of a file, at offset 0. */
bool sp_sink_copy(SpRuntime *rt, SpSink *sink, int64_t offset, SpSource *source, int64_t from, int64_t count);
bool sp_sink_copy_file(SpRuntime *rt, SpSink *sink, const char *path);

/* Moves all the bytes from offset `from` on, so that they start at `to`. The sink then ends where they do. */
bool sp_sink_move(SpRuntime *rt, SpSink *sink, int64_t from, int64_t to);

/* Ends the writing of a temporary file, and leaves it closed at its own path. It may be repeated. */
bool sp_sink_seal(SpRuntime *rt, SpSink *sink);

/* Seals a temporary file and waits until it is on the disk. It may be repeated. */
bool sp_sink_sync(SpRuntime *rt, SpSink *sink);

/* Seals a temporary file and puts it in the place of `destination`, in one step. */
bool sp_sink_publish(SpRuntime *rt, SpSink *sink, const char *destination);

/* Gives `take` a tensor's values in row-major order. A view is gathered a bounded piece at a time. */
typedef bool (*SpTakeBytes)(SpRuntime *rt, void *context, const char *bytes, int64_t count);
bool sp_serialize(SpRuntime *rt, const SpTensor *tensor, SpTakeBytes take, void *context);

#endif
