/* What a Reader's box holds: an open checkpoint, from which Lua takes single entries. */
#ifndef SP_BIND_IO_READER_H
#define SP_BIND_IO_READER_H

#include "format/catalog.h"

typedef struct {
  SpState *entries; /* unloaded */
  SpReadOptions options;
} SpbReader;

#endif
