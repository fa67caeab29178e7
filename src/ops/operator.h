/* An operation on whole tensors, in three steps. An eager call takes all three. A compiled function infers
 * and plans once, and then only runs, each time on other memory with the same shapes and strides.
 *
 *   static const SpOperator cumsum = {.name = "cumsum", .attribute_bytes = sizeof(int), ...};
 *   SpTensor *sums = sp_apply(rt, &cumsum, &dimension, &tensor, 1);
 */
#ifndef SP_OPS_OPERATOR_H
#define SP_OPS_OPERATOR_H

#include "tensor/tensor.h"

#include <stddef.h>

#define SP_MAX_RESULTS 4

typedef struct {
  SpDtype dtype;
  SpShape shape;
} SpResultType;

/* Elementwise work on an operation's first result, to be done while that is in the cache. `run` takes
 * elements `first` to `end` in row-major order, and may be called from any task. */
typedef struct {
  void (*run)(const void *context, int64_t first, int64_t end);
  const void *context;
} SpEpilogue;

/* An operator with its operands. */
typedef struct SpCall {
  const struct SpOperator *op;
  const void *attributes;
  int64_t input_count;
  SpTensor *const *inputs;           /* any strides; an optional one may be NULL */
  SpTensor *results[SP_MAX_RESULTS]; /* contiguous, aligned only to the element, and apart from the inputs */
  void *plan;                        /* the operator's own, from sp_new_plan */
  int64_t scratch_bytes;
  char *scratch;       /* during `run`: uninitialised, and aligned to a cache line */
  SpEpilogue epilogue; /* `run` is NULL if there is none */
} SpCall;

/* An attribute that the operator's gradient needs. Its rule, in lua/statepack/grad/, gets it by this name. */
typedef struct {
  const char *name;
  enum {
    SP_DIMENSION_ATTRIBUTE,  /* an int */
    SP_DIMENSIONS_ATTRIBUTE, /* a uint64_t, with a bit for each dimension of the first input */
    SP_INTEGER_ATTRIBUTE,    /* an int64_t */
    SP_REAL_ATTRIBUTE,       /* a double */
    SP_FLAG_ATTRIBUTE,       /* a bool */
  } type;
  size_t offset;
} SpAttribute;

typedef struct SpOperator {
  const char *name;
  size_t attribute_bytes;       /* attributes are plain data, which a compiled function copies */
  const SpAttribute *described; /* up to one without a name; may be NULL */
  int result_count;

  /* Checks the inputs' types and shapes, and gives the results'. */
  bool (*infer)(SpRuntime *rt, const SpCall *call, SpResultType *results);

  /* Picks loops for the strides and the thread count, and sets `plan` and `scratch_bytes`. It must keep no
   * address of values, and must not depend on their alignment. May be NULL. */
  bool (*plan)(SpRuntime *rt, SpCall *call);

  /* Allocates nothing. If `can_fail`, it may refuse a value, such as an index out of range, before it writes.
   * Neither `plan` nor `run` is called if every result is empty, unless `updates_first_input` is set. */
  bool (*run)(SpRuntime *rt, const SpCall *call);

  /* Releases what a plan holds, even if `plan` failed halfway. May be NULL. */
  void (*release)(SpRuntime *rt, void *plan);

  bool can_fail;
  bool runs_epilogue; /* `run` gives each finished element to the epilogue, once, and reads it no more */
  bool updates_first_input; /* as a draw advances its generator's state */
} SpOperator;

/* Describes attributes that start with a dimension, as "d". */
extern const SpAttribute sp_leading_dimension[];

/* For `plan`: sets call->plan to zeroed memory, and returns it. NULL on failure. */
void *sp_new_plan(SpRuntime *rt, SpCall *call, size_t bytes);

/* Gives the caller a reference to each result. */
bool sp_apply_all(SpRuntime *rt, const SpOperator *op, const void *attributes, SpTensor *const *inputs,
                  int64_t input_count, SpTensor **results);

/* Returns the first result alone, or NULL. */
SpTensor *sp_apply(SpRuntime *rt, const SpOperator *op, const void *attributes, SpTensor *const *inputs,
                   int64_t input_count);

/* Writes an operator's only result to `out`, which must have its shape, as sp_assign would. */
bool sp_apply_into(SpRuntime *rt, const SpOperator *op, const void *attributes, SpTensor *const *inputs,
                   int64_t input_count, SpTensor *out);

/* The steps after `infer`, for a call that has its results. */
bool sp_plan_call(SpRuntime *rt, SpCall *call);
bool sp_run_call(SpRuntime *rt, const SpCall *call);
void sp_release_plan(SpRuntime *rt, SpCall *call);

#endif
