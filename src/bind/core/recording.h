/* Recordings and batches that last as long as a call, and handles as operands. */
#ifndef SP_BIND_CORE_RECORDING_H
#define SP_BIND_CORE_RECORDING_H

#include "bind/core/handle.h"
#include "bind/core/states.h"
#include "expr/evaluate.h"

/* Each is pinned: the recording ends, and the batch is cleared, when it is unpinned. */
SpRecording *spb_begin_recording(lua_State *L, bool is_kernel);
SpBatch *spb_new_batch(lua_State *L, bool in_place, int64_t expected_jobs);

/* Runs a batch whose labels are indices into `entries`, which is NULL for lone tensors. Raises on failure. */
void spb_run_batch(lua_State *L, SpBatch *batch, const SpState *entries);

/* spb_pin for a node. */
SpNode *spb_pin_node(lua_State *L, SpNode *node);

/* A reference to the node for a handle that has been checked, or NULL. */
static inline SpNode *spb_node_of(SpRuntime *rt, const SpbHandle *handle) {
  return handle->node ? sp_node_retain(handle->node) : sp_node_input(rt, handle->tensor);
}

/* Raises, saying that `what` would be frozen into the kernel, if one is being traced. */
void spb_check_not_in_kernel(lua_State *L, const char *what);

/* Reports that a kernel's function used a tensor that is not its own. Always returns false. */
bool spb_captured_tensor(SpRuntime *rt);

#endif
