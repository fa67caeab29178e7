#include "graph/sliced.h"
#include "graph/plan.h"
#include "tensor/write.h"

bool sp_begin_slices(SpRuntime *rt, SpSlicedRun *run, const SpGraph *graph) {
  run->chosen = (SpOutputs){.copies = {.rt = rt, .failed_label = -1}};
  run->slice = (SpSlice){.paused_loop = -1};
  rt->interrupts.slice = &run->slice; /* for operators to plan with */
  if (!run->plan || !sp_plan_takes(rt, run->plan, run->arguments)) {
    sp_graph_free(rt, run->plan);
    run->plan = sp_plan_graph(rt, graph, run->arguments);
  }
  rt->interrupts.slice = NULL;
  return run->plan &&
         sp_choose_outputs(rt, run->plan, run->arguments, run->destinations, true, &run->chosen) &&
         sp_bind_plan(rt, run->plan, &run->arena, run->arguments, run->chosen.outputs);
}

static bool take_step(SpRuntime *rt, SpSlicedRun *run) {
  if (run->step < run->plan->steps.count) return sp_run_step(rt, run->plan, &run->step);
  if (run->chosen.copies.job_count > 0 && !sp_batch_execute(&run->chosen.copies)) return false;
  run->step++;
  return true;
}

bool sp_run_slice(SpRuntime *rt, SpSlicedRun *run, int64_t end) {
  /* Since the last slice, memory may have been revoked, or have gained readers. */
  for (int64_t i = 0; i < run->chosen.count; i++)
    if (!sp_will_write(rt, run->destinations[i])) return false;
  if (!sp_bind_plan(rt, run->plan, &run->arena, run->arguments, run->chosen.outputs)) return false;

  SpSlice *slice = rt->interrupts.slice = &run->slice;
  slice->end = end;
  slice->is_over = slice->paused = false;
  bool ok = true;
  do {
    slice->loops_met = 0;
    ok = take_step(rt, run);
    if (ok) slice->paused_loop = -1;
  } while (ok && !sp_slices_are_done(run) && !slice->is_over && sp_now() < end);
  rt->interrupts.slice = NULL;
  run->failed = !ok && !slice->paused;
  return !run->failed;
}
