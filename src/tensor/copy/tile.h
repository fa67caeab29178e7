/* Copying between two orders, a tile at a time. Memory is fast only in long runs, so a tile is shaped
 * to have them on both sides. It is permuted into a buffer in cache, and written out run by run. */
#ifndef SP_TENSOR_COPY_TILE_H
#define SP_TENSOR_COPY_TILE_H

#include "tensor/copy/box.h"

/* A narrower element has too few whole cache lines to be worth streaming. */
#define SP_STREAMED_WIDTH 128

/* Takes a simplified box. Is false, and has written nothing, if there is no memory for the buffers. */
bool sp_copy_tiles(SpRuntime *rt, const SpBox *box, bool stream, char *to, const char *from);

#endif
