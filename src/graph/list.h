/* A growing array of pointers. Start one zeroed. */
#ifndef SP_GRAPH_LIST_H
#define SP_GRAPH_LIST_H

#include "tensor/tensor.h"

typedef struct {
  void **items;
  int64_t count;
} SpList;

bool sp_list_add(SpRuntime *rt, SpList *list, void *item);

/* Adds a tensor, taking over the reference. NULL, from a call that has failed, makes this fail too. */
bool sp_list_take(SpRuntime *rt, SpList *list, SpTensor *tensor);

/* Frees a list of tensors. */
void sp_release_list(SpRuntime *rt, SpList *tensors);

#endif
