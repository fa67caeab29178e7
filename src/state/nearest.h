/* What a mistyped name was probably meant to be. Start a search, offer it each candidate, and read `found`.
 */
#ifndef SP_STATE_NEAREST_H
#define SP_STATE_NEAREST_H

#include "base/text.h"

typedef struct {
  SpString wanted;
  SpString found; /* the first of the nearest candidates; its bytes are NULL while none is near */
  int distance;   /* a better candidate is nearer than this, in half mistakes */
  int64_t budget; /* steps that are left, so that a million long names cannot hold up an error */
} SpNearest;

SpNearest sp_nearest_start(SpString wanted);

/* A mistake is a byte that is added, dropped, replaced or swapped with its neighbour. Case does not count,
 * and a prefix that one of the two names lacks, such as "model.", is half a mistake. */
void sp_nearest_offer(SpNearest *search, SpString candidate);

#endif
