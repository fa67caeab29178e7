/* The Compiled userdata: a Lua function, with a trace for each kind of arguments that it has met.
 *
 *   compiled.c         the calls
 *   compiled_values.c  reading their arguments and destinations
 *   compiled_cache.c   finding the trace and the plan for a call, and keeping their bytes within a bound
 *   compiled_trace.c   making a trace
 *   compiled_job.c     a call that is spread over slices of time
 *   compiled_nested.c  a call from a function that is being traced, of which it becomes a part
 */
#ifndef SP_BIND_GRAPH_COMPILED_H
#define SP_BIND_GRAPH_COMPILED_H

#include "bind/core/handle.h"
#include "bind/core/states.h"
#include "graph/run.h"

/* Places on the stack, in every call. */
#define SPB_COMPILED_AT 1
#define SPB_DESTINATIONS_AT 2

/* On arguments, and on results. */
#define SPB_MAX_VALUES 64

/* Past these, the least recently used goes. */
#define SPB_MAX_TRACE_BYTES ((int64_t)64 << 20)
#define SPB_MAX_PLANS 4 /* of one trace, for different strides */

/* What a value is, besides the SpbTypes. */
enum { SPB_NIL = SPB_TYPE_COUNT + 1, SPB_FALSE, SPB_TRUE, SPB_STRING, SPB_NUMBER };

/* An argument or a result, without its tensors. */
typedef struct {
  int kind;
  int64_t first, end; /* its tensors among those of all. A number has one, and so has a generator. */
  union {
    SpState *state;
    SpScalar number;
    SpString string;
  };
} SpbValue;

typedef struct {
  int count;
  int64_t tensor_count;
  SpbValue *items;
  int64_t *ties; /* for each tensor, the first that is the same view; among results, only in its container */
} SpbValues;

/* Counted. It owns all that its values point to, and their states are meta states. */
typedef struct {
  int64_t references, bytes;
  uint64_t hash;     /* of the arguments' types and shapes */
  uint64_t by_value; /* a bit for each number argument whose value it is for */
  SpbValues arguments, results;
  SpGraph *graph, *plans[SPB_MAX_PLANS];
  SpGraph *spare_plan; /* that a job has left for the next, or NULL */
} SpbCachedTrace;

/* Counted. */
typedef struct {
  int64_t references;
  bool gives_numbers;         /* a returned number stays one, and does not become a tensor */
  SpArena arena, spare_arena; /* the second is for jobs, likewise */
  SpList traces;              /* the most recently used first */
} SpbCompiled;

/* One call. All that it points to is pinned, but the plan lasts only until the next Lua allocation, whose
 * finalizers may call the function too. */
typedef struct {
  SpbCompiled *compiled;
  SpbValues arguments;
  SpTensor **tensors;
  SpbCachedTrace *trace;
  SpGraph *plan;
  SpbValue items[SPB_MAX_VALUES];
} SpbInvocation;

/* SpbReleases. */
void spb_release_compiled(SpRuntime *rt, void *object);
void spb_release_trace(SpRuntime *rt, void *object);

/* Drops the traces and the scratch memory. */
void spb_clear_compiled(SpRuntime *rt, SpbCompiled *compiled);

/* Reads the arguments from `first` on, and finds or makes their trace, and their plan if it is wanted. */
void spb_prepare_call(lua_State *L, int first, SpbInvocation *call, bool wants_plan);

/* Calls the function on stand-ins for a call's arguments. The trace is pinned. */
SpbCachedTrace *spb_trace_function(lua_State *L, const SpbInvocation *call);

/* Fills in the call's arguments and tensors, from `first` on. */
void spb_read_arguments(lua_State *L, int first, SpbInvocation *call);

/* A pinned tensor of rank 0, of f64 or i64. */
SpTensor *spb_number_as_tensor(lua_State *L, SpScalar number);

/* The kind of the value at `index`. */
int spb_kind_of(lua_State *L, int index);

/* Pushes a value that has no tensor. */
void spb_push_constant(lua_State *L, const SpbValue *value);

/* Calls the function that is below the top `count` values, while a trace is open. Replaces it and them by its
 * results, each in memory of its own, and returns how many there are. */
int spb_call_for_results(lua_State *L, int count, bool gives_numbers);

/* The two calls, while a trace is open. */
int spb_call_nested(lua_State *L);
void spb_call_nested_into(lua_State *L);

/* compiled:start, and the type of what it returns. */
int spb_start_job(lua_State *L);
void spb_define_job(lua_State *L);

/* The tensors of all the destinations, pinned, in the order of the results'. */
SpTensor **spb_read_destinations(lua_State *L, const SpbValues *results);

/* Raises the runtime's message, for this one of those tensors, or for none if it is -1. */
_Noreturn void spb_raise_at_destination(lua_State *L, const SpbValues *results, int64_t culprit);

/* Raises unless there is a destination for each of this many results. */
void spb_check_destination_count(lua_State *L, int results);

/* Writes the tensors of destination i to `next`, in the order of `layout` if that is not NULL. Returns their
 * end. */
SpTensor **spb_read_destination(lua_State *L, int i, const SpState *layout, SpTensor **next);

#endif
