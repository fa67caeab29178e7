/* Scaled dot-product attention and its gradient, as in FlashAttention: the scores are computed a tile at a
 * time and never stored, and tiles that no query may see are skipped. */
#ifndef SP_OPS_ATTENTION_ATTENTION_H
#define SP_OPS_ATTENTION_ATTENTION_H

#include "tensor/tensor.h"

/* The inputs. All but the length have the same leading dimensions, the batch. The queries are f32 or f64, and
 * the other floats are of that type, or halves if it is f32. */
enum {
  SP_QUERIES, /* {..., queries, d} */
  SP_KEYS,    /* {..., keys, d} */
  SP_VALUES,  /* {..., keys, e} */
  SP_MASK,    /* {..., queries, keys}: bools, floats to add to the scores, or NULL */
  SP_LENGTH,  /* one number, which says how many of the keys count; or NULL */
  SP_ATTENTION_INPUTS,

  /* The gradient takes these too. */
  SP_OUTPUT_GRADIENT = SP_ATTENTION_INPUTS,
  SP_OUTPUTS,
  SP_STATISTICS,
  SP_ATTENTION_GRADIENT_INPUTS
};

typedef struct {
  double scale;
  bool causal; /* with a length, the queries are the last of those positions, and otherwise the first */
  bool mask_gradient;
} SpAttention;

/* Gives the outputs {..., queries, e}, and the statistics {..., queries, 2} of kernel/attention.h. */
bool sp_attend(SpRuntime *rt, SpTensor *const *inputs, const SpAttention *options, SpTensor **results);

/* Gives the gradients of the first four inputs. The mask's is empty unless it is asked for. */
bool sp_attention_gradient(SpRuntime *rt, SpTensor *const *inputs, const SpAttention *options,
                           SpTensor **results);

#endif
