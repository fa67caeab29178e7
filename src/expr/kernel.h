/* What a kernel's function did for one combination of argument types, kept to be run again. */
#ifndef SP_EXPR_KERNEL_H
#define SP_EXPR_KERNEL_H

#include "expr/lower.h"
#include "ops/elementwise/batch.h"

#define SP_MAX_ARGUMENTS 64

/* What a kernel knows of an argument. */
typedef struct {
  uint8_t dtype, category;
} SpArgumentType;

typedef struct {
  int count;
  SpArgumentType types[SP_MAX_ARGUMENTS];
} SpSignature;

/* A kernel's argument for one job: a tensor, or else a number. */
typedef struct {
  SpTensor *tensor;
  SpScalar number;
} SpArgument;

typedef struct SpVariant {
  struct SpVariant *next;
  SpSignature signature;
  uint64_t by_value; /* a bit for each number argument that must have its value here */
  uint64_t unread;   /* and for each run-time number that leads nowhere, and so was perhaps compared */
  SpScalar values[SP_MAX_ARGUMENTS];
  int result_count;
  SpDtype results[SP_MAX_OUTPUTS];
  int16_t input_sources[SP_MAX_ARGUMENTS];  /* which argument each input is */
  int16_t number_sources[SP_MAX_IR_LENGTH]; /* the same for each number, or -1 for a literal */
  SpScalar numbers[SP_MAX_IR_LENGTH];
  SpIr ir;
} SpVariant;

/* The variants of one kernel. Counted. */
typedef struct {
  int64_t references;
  SpVariant *variants;
  int variant_count;
  bool may_compare; /* its number arguments, so that sentinels need variants of their own */
} SpKernel;

SpKernel *sp_kernel_new(SpRuntime *rt, bool may_compare);
void sp_kernel_release(SpRuntime *rt, SpKernel *kernel);

void sp_signature_of(const SpArgument *arguments, int count, SpSignature *signature);

/* Variants belong to their kernel. NULL if there is none yet. */
SpVariant *sp_kernel_find(const SpKernel *kernel, const SpSignature *signature, const SpArgument *arguments);

/* Fills in what computes these results of the innermost recording. Returns false on failure. */
bool sp_lower_variant(SpRuntime *rt, SpVariant *variant, SpNode *const *results, int count);

/* Takes over a variant that has been filled in. */
void sp_kernel_add(SpKernel *kernel, SpVariant *variant);

/* Adds the job of running a variant. `repeated` promises that the batch's last job had the same variant,
 * output types and numbers. */
bool sp_batch_add_variant(SpBatch *batch, SpVariant *variant, SpTensor *const *outputs,
                          const SpArgument *arguments, bool repeated, int64_t label);

#endif
