/* What a callback recorded for one entry, kept to be done again for the entries that have the same types. */
#ifndef SP_STATE_RECIPES_H
#define SP_STATE_RECIPES_H

#include "graph/evaluate.h"
#include "state/state.h"

/* Start one with `list` NULL. It borrows the inputs, which match entry for entry. */
typedef struct {
  int count;
  const SpState **inputs;
  bool in_place; /* results go to the first input */
  struct SpRecipe *list;
} SpRecipes;

void sp_recipes_clear(SpRuntime *rt, SpRecipes *recipes);

/* Keeps how `result` comes from the tensors of entry `index`. False, and no failure, if it cannot. */
bool sp_recipes_learn(SpRuntime *rt, SpRecipes *recipes, int64_t index, SpNode *result);

bool sp_recipes_cover(const SpRecipes *recipes, int64_t index);

/* Adds the jobs for the entries from `first` on, all covered, to a batch that works in place. */
bool sp_batch_add_recipes(SpBatch *batch, const SpRecipes *recipes, int64_t first);

/* Computes entries [first, end), all covered, into `mapped`. It may be tried again after a failure. */
bool sp_recipes_run(SpRuntime *rt, const SpRecipes *recipes, int64_t first, int64_t end, SpState *mapped);

#endif
