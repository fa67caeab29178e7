/* jansson and minizip each have an allocation whose failure makes them write out of bounds. Neither takes
 * an allocator for one call, so we see that the memory is there just before they ask for it. */
#ifndef SP_IO_HEADROOM_H
#define SP_IO_HEADROOM_H

#include <errno.h>
#include <stdlib.h>

/* Sets errno to ENOMEM if `bytes` cannot be had, and otherwise to 0. */
static inline void sp_try_headroom(size_t bytes) {
  /* With a page more, since a small block would be kept for requests of its own size. */
  void *volatile room = malloc(bytes + 4096);
  int error = room ? 0 : ENOMEM;
  free(room);
  errno = error;
}

#endif
