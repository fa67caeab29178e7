#include "graph/list.h"

bool sp_list_add(SpRuntime *rt, SpList *list, void *item) {
  void **items = sp_grow(rt, list->items, list->count + 1, sizeof *items);
  if (!items) return false;
  list->items = items;
  items[list->count++] = item;
  return true;
}

bool sp_list_take(SpRuntime *rt, SpList *list, SpTensor *tensor) {
  if (tensor && sp_list_add(rt, list, tensor)) return true;
  sp_tensor_release(rt, tensor);
  return false;
}

void sp_release_list(SpRuntime *rt, SpList *tensors) {
  for (int64_t i = 0; i < tensors->count; i++) sp_tensor_release(rt, tensors->items[i]);
  sp_free(rt, tensors->items);
}
