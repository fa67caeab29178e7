#include "base/runtime.h"

#include <math.h>
#include <stdlib.h>

SpRuntime *sp_runtime_new(void) {
  SpRuntime *rt = calloc(1, sizeof *rt);
  if (!rt) return NULL;
  rt->isa = sp_best_isa();
  rt->threads = sp_default_threads();
  rt->interrupts.limit = INFINITY;
  rt->interrupts.next_check = SP_NEVER;
  sp_heap_start(&rt->heap);
  return rt;
}

void sp_runtime_free(SpRuntime *rt) {
  while (rt->devices) {
    SpDevice *device = rt->devices;
    rt->devices = device->next;
    sp_free(rt, device);
  }
  sp_drop_cache(rt);
  free(rt);
}
