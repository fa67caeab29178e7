/* The Compiled userdata: a Lua function, with a trace for each layout of arguments that it has met. */
#ifndef SP_BIND_GRAPH_COMPILED_H
#define SP_BIND_GRAPH_COMPILED_H

#include "bind/core/handle.h"
#include "bind/core/states.h"
#include "graph/run.h"

/* On arguments, and on results. */
#define SPB_MAX_VALUES 64

/* Past these, the least recently used goes. */
#define SPB_MAX_TRACES 32
#define SPB_MAX_PLANS 4 /* of one trace, for different strides */

/* What a value is, besides the SpbTypes. */
enum { SPB_NIL = SPB_TYPE_COUNT + 1, SPB_NUMBER };

/* Arguments or results, without their tensors. */
typedef struct {
  int count;
  uint8_t kinds[SPB_MAX_VALUES];
  SpState *states[SPB_MAX_VALUES]; /* of the containers; NULL for anything else */
  int64_t *ties[SPB_MAX_VALUES];   /* likewise: for each entry, the first that is the same view */
} SpbValues;

/* It owns its states, which are meta states, and their ties. */
typedef struct {
  SpbValues arguments, results;
  SpGraph *graph, *plans[SPB_MAX_PLANS];
} SpbCachedTrace;

/* Counted. */
typedef struct {
  int64_t references;
  SpArena arena;
  SpbCachedTrace *traces[SPB_MAX_TRACES];
} SpbCompiled;

void spb_release_trace(SpRuntime *rt, SpbCachedTrace *trace);

/* Makes entry i of a new state the same tensor as entry ties[i]. */
void spb_tie_entries(SpRuntime *rt, SpState *state, const int64_t *ties);

/* Pops a function, and calls it on stand-ins for the arguments, whose tensors are `tensors`. The trace is the
 * caller's to release. */
SpbCachedTrace *spb_trace_function(lua_State *L, const SpbValues *arguments, SpTensor *const *tensors);

#endif
