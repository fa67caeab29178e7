/* Deciding what of a pickle's values gets which name. The values are a graph that may have cycles; the result
 * is a tree, in which a repeated part is stored once, so that its size is known before it is expanded. */
#ifndef SP_FORMAT_PICKLE_TREE_H
#define SP_FORMAT_PICKLE_TREE_H

#include "format/pickle/pickle.h"

#define SP_MAX_FLAT_VALUES 4000000 /* counting a shared one each time that it is met */

typedef enum {
  SP_PY_BRANCH,  /* has more names below it */
  SP_PY_WEIGHTS, /* becomes an entry */
  SP_PY_PLAIN,   /* becomes metadata */
  SP_PY_CLASS,   /* has its class noted */
} SpPyRole;

typedef struct {
  SpPyRole role;
  int32_t key_start, key_length; /* in the tree's `keys`; the length is -1 for the root, which has no key */
  union {
    const SpPyValue *value;
    const struct SpPyNode *child; /* of a branch */
  };
} SpPyEdge;

typedef struct SpPyNode {
  SpPyEdge *edges;
  int64_t count;

  /* For building it. */
  int64_t values, bytes; /* of names and texts, once it is expanded */
  int height;
  bool takes_weights; /* whether tensors below it are entries; a value may have a node of each kind */
  bool has_entries, is_module, in_cycle, unfinished;
  struct SpPyNode *other_kind, *older;
} SpPyNode;

typedef struct {
  SpPyNode top; /* whose edges lead to the root */
  SpText keys;
  SpPyNode *newest;
} SpPyTree;

/* Without `weights`, tensors only have their class noted. Clear the tree afterwards, whether this failed or
 * not. The values under `root` cannot be built into a tree again. */
bool sp_py_tree_build(SpRuntime *rt, const SpPickles *pickles, SpPyValue *root, bool weights, SpPyTree *tree);
void sp_py_tree_clear(SpRuntime *rt, SpPyTree *tree);

/* Fails if either is past its limit. */
bool sp_check_flat_size(SpRuntime *rt, int64_t values, int64_t bytes);

#endif
