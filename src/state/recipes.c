#include "state/recipes.h"
#include "graph/operation.h"

typedef struct SpRecipe {
  struct SpRecipe *next;
  int64_t example;    /* the entry that it was learnt from */
  SpProgram *program; /* NULL where the result is the first source itself */
  SpDtype dtype;
  int16_t sources[SP_MAX_RECORDED]; /* the container that each of the program's inputs is from */
  SpScalar numbers[];
} SpRecipe;

void sp_recipes_clear(SpRuntime *rt, SpRecipes *recipes) {
  while (recipes->list) {
    SpRecipe *recipe = recipes->list;
    recipes->list = recipe->next;
    sp_program_release(rt, recipe->program);
    sp_free(rt, recipe);
  }
}

/* The container that has this tensor at `index`, or -1 unless there is exactly one. */
static int source_of(const SpRecipes *recipes, int64_t index, const SpTensor *tensor) {
  int source = -1;
  for (int i = 0; i < recipes->count; i++) {
    if (recipes->inputs[i]->tensors[index] != tensor) continue;
    if (source >= 0) return -1;
    source = i;
  }
  return source;
}

bool sp_recipes_learn(SpRuntime *rt, SpRecipes *recipes, int64_t index, SpNode *result) {
  SpDtype dtype = recipes->in_place ? recipes->inputs[0]->tensors[index]->dtype : result->dtype;
  SpBoundProgram bound;
  if (!sp_check_storable(rt, result->dtype, dtype) || !sp_bind_node(rt, result, dtype, &bound)) return false;
  size_t number_bytes = (size_t)bound.program->numbers * sizeof(SpScalar);
  SpRecipe *recipe = sp_alloc(rt, 1, sizeof *recipe + number_bytes);
  if (!recipe) return false;
  for (int i = 0; i < bound.program->inputs; i++) {
    recipe->sources[i] = (int16_t)source_of(recipes, index, bound.tensors[1 + i]);
    if (recipe->sources[i] >= 0) continue;
    sp_free(rt, recipe);
    return false;
  }
  recipe->next = recipes->list;
  recipe->example = index;
  recipe->program = recipes->in_place || sp_is_pending(result) ? bound.program : NULL;
  if (recipe->program) recipe->program->references++;
  recipe->dtype = dtype;
  memcpy(recipe->numbers, bound.numbers, number_bytes);
  recipes->list = recipe;
  return true;
}

static inline bool are_alike(const SpRecipes *recipes, int64_t first, int64_t second) {
  for (int i = 0; i < recipes->count; i++)
    if (!sp_same_types(recipes->inputs[i], first, second)) return false;
  return true;
}

static inline const SpRecipe *recipe_for(const SpRecipes *recipes, int64_t index) {
  const SpRecipe *recipe = recipes->list;
  while (recipe && !are_alike(recipes, recipe->example, index)) recipe = recipe->next;
  return recipe;
}

bool sp_recipes_cover(const SpRecipes *recipes, int64_t index) { return recipe_for(recipes, index) != NULL; }

/* Makes those of the outputs that are NULL. */
static bool add_jobs(SpBatch *batch, const SpRecipes *recipes, int64_t first, int64_t end,
                     SpTensor **outputs) {
  const SpState *model = recipes->inputs[0];
  const SpRecipe *previous = NULL;
  batch->expected_jobs = end - first;
  for (int64_t index = first; index < end; index++) {
    const SpRecipe *recipe = recipe_for(recipes, index);
    const SpTensor *entry = model->tensors[index];
    if (!outputs[index])
      outputs[index] = recipe->program
                           ? sp_tensor_new(batch->rt, recipe->dtype, entry->rank, entry->shape)
                           : sp_tensor_retain(recipes->inputs[recipe->sources[0]]->tensors[index]);
    if (!outputs[index]) return false;
    if (!recipe->program) continue;
    SpTensor *tensors[1 + SP_MAX_RECORDED];
    tensors[0] = outputs[index];
    for (int i = 0; i < recipe->program->inputs; i++)
      tensors[1 + i] = recipes->inputs[recipe->sources[i]]->tensors[index];
    if (!sp_batch_add(batch, recipe->program, tensors, recipe == previous ? NULL : recipe->numbers, index))
      return false;
    previous = recipe;
  }
  return true;
}

bool sp_batch_add_recipes(SpBatch *batch, const SpRecipes *recipes, int64_t first) {
  return add_jobs(batch, recipes, first, recipes->inputs[0]->count, recipes->inputs[0]->tensors);
}

bool sp_recipes_run(SpRuntime *rt, const SpRecipes *recipes, int64_t first, int64_t end, SpState *mapped) {
  SpBatch batch = {.rt = rt};
  bool ok = add_jobs(&batch, recipes, first, end, mapped->tensors) && sp_batch_run(&batch);
  sp_batch_clear(&batch);
  return ok;
}
