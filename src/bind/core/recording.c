#include "bind/core/recording.h"

static void release_recording(SpRuntime *rt, void *recording) {
  sp_recording_end(rt, recording);
  sp_free(rt, recording);
}

SpRecording *spb_begin_recording(lua_State *L, bool is_kernel) {
  SpRecording *recording = sp_alloc(spb_runtime(L), 1, sizeof *recording);
  if (recording) sp_recording_begin(spb_runtime(L), recording, is_kernel);
  return spb_pin(L, recording, release_recording);
}

static void release_batch(SpRuntime *rt, void *batch) {
  sp_batch_clear(batch);
  sp_free(rt, batch);
}

SpBatch *spb_new_batch(lua_State *L, bool in_place, int64_t expected_jobs) {
  SpBatch *batch = sp_alloc(spb_runtime(L), 1, sizeof *batch);
  if (batch) *batch = (SpBatch){.rt = spb_runtime(L), .in_place = in_place, .expected_jobs = expected_jobs};
  return spb_pin(L, batch, release_batch);
}

void spb_run_batch(lua_State *L, SpBatch *batch, const SpState *entries) {
  if (sp_batch_run(batch)) return;
  if (entries && batch->failed_label >= 0) spb_raise_at(L, entries, batch->failed_label);
  spb_raise(L);
}

static void release_node(SpRuntime *rt, void *node) { sp_node_release(rt, node); }

SpNode *spb_pin_node(lua_State *L, SpNode *node) { return spb_pin(L, node, release_node); }

void spb_check_not_in_kernel(lua_State *L, const char *what) {
  for (const SpRecording *recording = spb_runtime(L)->recording; recording; recording = recording->outer)
    if (recording->is_kernel)
      spb_fail(L, "%s in a kernel would happen only once, when it is traced; pass the result as an argument",
               what);
}

bool spb_captured_tensor(SpRuntime *rt) {
  return sp_fail(rt, "a kernel cannot use a captured tensor; pass it as an argument");
}
