/* The Job userdata. It holds a list of the Lua values that it was given, to see if one has been freed. */
#include "bind/graph/compiled.h"
#include "graph/sliced.h"

#define JOB 1

typedef struct {
  SpbCompiled *compiled; /* a reference, or NULL once the job has ended */
  SpbCachedTrace *trace; /* a reference */
  SpSlicedRun run;
  const char *why_ended; /* NULL if it is under way, or done */
  int given_count;
  int64_t tensor_count;
  SpTensor *tensors[]; /* references to the arguments, and then the destinations */
} Job;

/* Leaves the plan and the arena for the next job, so that one in each frame is cheap. */
static void end_job(SpRuntime *rt, Job *job, const char *why) {
  if (!job->compiled) return;
  sp_release_outputs(rt, &job->run.chosen);
  for (int64_t i = 0; i < job->tensor_count; i++) sp_tensor_release(rt, job->tensors[i]);
  int64_t before = rt->heap.used;
  sp_graph_free(rt, job->trace->spare_plan);
  job->trace->bytes += rt->heap.used - before;
  job->trace->spare_plan = job->run.plan;
  sp_storage_release(rt, job->compiled->spare_arena.storage);
  job->compiled->spare_arena = job->run.arena;
  spb_release_trace(rt, job->trace);
  spb_release_compiled(rt, job->compiled);
  job->compiled = NULL;
  job->why_ended = why;
}

static void release_job(SpRuntime *rt, void *job) {
  end_job(rt, job, NULL);
  sp_free(rt, job);
}

/* Pushes a list of the destinations and the arguments, which are the `count` values from SPB_DESTINATIONS_AT
 * on, and returns its length. */
static int push_given(lua_State *L, int count) {
  int length = 0, listed = lua_istable(L, SPB_DESTINATIONS_AT) ? (int)lua_rawlen(L, SPB_DESTINATIONS_AT) : 0;
  lua_createtable(L, count + listed, 0);
  for (int i = 0; i < count + listed; i++) {
    if (i < count)
      lua_pushvalue(L, SPB_DESTINATIONS_AT + i);
    else
      lua_rawgeti(L, SPB_DESTINATIONS_AT, i - count + 1);
    lua_rawseti(L, -2, ++length);
  }
  return length;
}

static Job *new_job(lua_State *L, const SpbInvocation *call, SpTensor *const *destinations) {
  int64_t arguments = call->arguments.tensor_count, count = arguments + call->trace->results.tensor_count;
  Job *job = sp_alloc_zeroed(spb_runtime(L), 1, sizeof *job + (size_t)count * sizeof(SpTensor *));
  spb_check_ok(L, job != NULL);
  job->compiled = call->compiled;
  job->trace = call->trace;
  job->compiled->references++;
  job->trace->references++;
  job->tensor_count = count;
  for (int64_t i = 0; i < count; i++)
    job->tensors[i] = sp_tensor_retain(i < arguments ? call->tensors[i] : destinations[i - arguments]);
  job->run = (SpSlicedRun){.plan = job->trace->spare_plan,
                           .arena = job->compiled->spare_arena,
                           .arguments = job->tensors,
                           .destinations = job->tensors + arguments};
  job->trace->spare_plan = NULL;
  job->compiled->spare_arena.storage = NULL;
  return job;
}

int spb_start_job(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  spb_check_ok(L, sp_check_has_values(rt));
  if (lua_isnoneornil(L, SPB_DESTINATIONS_AT))
    spb_expected(L, SPB_DESTINATIONS_AT, "a destination, or a list of them");
  SpbInvocation call;
  spb_prepare_call(L, SPB_DESTINATIONS_AT + 1, &call, false);
  SpTensor **destinations = spb_read_destinations(L, &call.trace->results);
  int given_count = push_given(L, 1 + call.arguments.count);
  SpbBox *box = spb_new_function_box(L, SPB_JOB, release_job, lua_gettop(L));
  Job *job = box->object = new_job(L, &call, destinations);
  job->given_count = given_count;
  bool is_new = !job->run.plan;
  int64_t before = rt->heap.used - rt->heap.live;
  bool ok = sp_begin_slices(rt, &job->run, call.trace->graph);
  if (ok && is_new) call.trace->bytes += rt->heap.used - rt->heap.live - before;
  if (ok) return 1;
  int64_t culprit = job->run.chosen.copies.failed_label;
  spb_empty_box(rt, box);
  spb_raise_at_destination(L, &call.trace->results, culprit);
}

static void check_given(lua_State *L, const Job *job) {
  spb_push_boxed_function(L, JOB);
  for (int i = 1; i <= job->given_count; i++) {
    lua_rawgeti(L, -1, i);
    SpbType type = spb_type_of(L, -1);
    if (type == SPB_TENSOR)
      spb_check_handle(L, -1);
    else if (type != SPB_TYPE_COUNT)
      spb_unbox(L, -1, type);
    lua_pop(L, 1);
  }
}

static int run(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  spb_check(L, JOB, SPB_JOB);
  double seconds = spb_check_number(L, 2, "a number of seconds");
  if (!(seconds >= 0)) spb_expected(L, 2, "a number of seconds that is not negative");
  spb_check_max_arguments(L, 2);
  spb_check_ok(L, sp_check_has_values(rt));
  Job *job = spb_unbox(L, JOB, SPB_JOB);
  if (job->compiled) {
    check_given(L, job);
    bool ok = sp_run_slice(rt, &job->run, sp_time_after(seconds));
    if (job->run.failed)
      end_job(rt, job, "failed");
    else if (sp_slices_are_done(&job->run))
      end_job(rt, job, NULL);
    spb_check_ok(L, ok);
  }
  if (job->why_ended) spb_fail(L, "this job has %s", job->why_ended);
  lua_pushboolean(L, !job->compiled);
  return 1;
}

static int cancel(lua_State *L) {
  end_job(spb_runtime(L), spb_unbox(L, JOB, SPB_JOB), "been cancelled");
  return 0;
}

void spb_define_job(lua_State *L) {
  static const SpbFunction methods[] = {{"run", run}, {"cancel", cancel}, {"__close", cancel}, {NULL, NULL}};
  spb_define_box(L, SPB_JOB, "Job");
  spb_add_methods(L, SPB_JOB, methods);
}
