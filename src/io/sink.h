/* Bytes being written: to memory, or to a draft, which is a hidden file beside the one it is to become. */
#ifndef SP_IO_SINK_H
#define SP_IO_SINK_H

#include "io/path.h"
#include "tensor/tensor.h"

#define SP_DRAFT_PREFIX ".statepack-"

typedef struct {
  int64_t size;
  char *memory; /* all the bytes; for a draft, a run of small writes that is still to go out */
  int64_t pending_offset, pending;
  char *path; /* the draft's own; NULL for memory */
  SpFile file;
  bool named;    /* whether there is a file at `path` that freeing the sink removes */
  bool reserves; /* whether sp_sink_expect may reserve space on the disk */
} SpSink;

/* A draft for `destination`, or memory if that is NULL. A draft takes the permissions of the file `like`,
 * unless that is NULL. NULL on failure. */
SpSink *sp_sink_new(SpRuntime *rt, const char *destination, const char *like);

/* Another draft with the contents of a sealed one, itself sealed. */
SpSink *sp_sink_twin(SpRuntime *rt, const SpSink *sink, const char *destination);

/* Takes NULL too. */
void sp_sink_free(SpRuntime *rt, SpSink *sink);

/* Says how large the whole will be, which saves work. */
bool sp_sink_expect(SpRuntime *rt, SpSink *sink, int64_t size);

/* Writes may come in any order, but must leave no gap in the end. */
bool sp_sink_write(SpRuntime *rt, SpSink *sink, int64_t offset, const void *bytes, int64_t count);
bool sp_sink_write_tensor(SpRuntime *rt, SpSink *sink, int64_t offset, const SpTensor *tensor);

/* Ends the writing of a draft, and leaves it closed at its own path. It may be repeated. */
bool sp_sink_seal(SpRuntime *rt, SpSink *sink);

/* Seals a draft and puts it in the place of `destination`, in one step. */
bool sp_sink_publish(SpRuntime *rt, SpSink *sink, const char *destination);

/* Gives `take` a tensor's values in row-major order. A view is gathered a bounded piece at a time. */
typedef bool (*SpTakeBytes)(SpRuntime *rt, void *context, const char *bytes, int64_t count);
bool sp_serialize(SpRuntime *rt, const SpTensor *tensor, SpTakeBytes take, void *context);

#endif
