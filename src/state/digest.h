/* A hash by which two machines can tell whether they hold the same state. It is no defence against forgery.
 */
#ifndef SP_STATE_DIGEST_H
#define SP_STATE_DIGEST_H

#include "state/state.h"

/* Of the names, types, shapes and bits. Strides do not count, nor does the order of named entries. */
bool sp_digest(SpRuntime *rt, const SpState *state, uint64_t *digest);

#endif
