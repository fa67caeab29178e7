/* Getting the bytes out of a blob. */
#ifndef SP_FORMAT_BLOB_H
#define SP_FORMAT_BLOB_H

#include "format/catalog.h"
#include "io/zip.h"

static inline SpBlob sp_member_blob(const SpZip *zip, int64_t index) {
  const SpZipMember *member = &zip->members[index];
  return (SpBlob){.source = zip->source,
                  .offset = member->offset,
                  .stored_size = member->stored_size,
                  .size = member->size,
                  .deflated = member->deflated,
                  .has_checksum = true,
                  .checksum = member->checksum};
}

/* Whether a blob can only be read from its start, in one go. */
static inline bool sp_is_sequential(const SpBlob *blob) { return blob->deflated || blob->has_checksum; }

/* Reads bytes [start, start + count) of the inflated blob, from any thread. A read that reaches the
 * blob's end is held to its checksum. Returns a code for sp_check_fetched. */
int sp_fetch_blob(const SpBlob *blob, int64_t start, char *bytes, int64_t count);
bool sp_check_fetched(SpRuntime *rt, int code);

/* The first `count` bytes, for the caller to sp_free. NULL on failure. */
char *sp_read_blob(SpRuntime *rt, const SpBlob *blob, int64_t count);

#endif
