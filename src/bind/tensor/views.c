/* Views of a tensor, and lists of them. */
#include "bind/core/handle.h"
#include "bind/core/submodules.h"
#include "tensor/copy/copy.h"
#include "tensor/view.h"

#include <inttypes.h>

/* On the pieces of one split. */
#define MAX_PIECES (1 << 24)

/* The receiver of a call that takes at most `arguments` more. */
static SpTensor *receiver(lua_State *L, int arguments) {
  spb_check_max_arguments(L, 1 + arguments);
  return spb_check_tensor(L, 1);
}

static int alias(lua_State *L) {
  spb_push_tensor(L, receiver(L, 0));
  return 1;
}

static int narrow(lua_State *L) {
  const SpTensor *base = receiver(L, 3);
  int d = spb_check_dimension(L, 2, base);
  int64_t first = spb_check_integer(L, 3, "a first index"), length = spb_check_integer(L, 4, "a length");
  /* An empty view may start just past the end. */
  first = length == 0 && first == base->shape[d] + 1 ? first - 1
                                                     : spb_check_index(L, 3, base->shape[d], "a first index");
  return spb_return_tensor(L, sp_narrow(spb_runtime(L), base, d, first, length));
}

static int select_slice(lua_State *L) {
  const SpTensor *base = receiver(L, 2);
  int d = spb_check_dimension(L, 2, base);
  return spb_return_tensor(
      L, sp_select(spb_runtime(L), base, d, spb_check_index(L, 3, base->shape[d], "an index")));
}

static int transpose(lua_State *L) {
  const SpTensor *base = receiver(L, 2);
  if (base->rank == 2 && lua_isnoneornil(L, 2) && lua_isnoneornil(L, 3))
    return spb_return_tensor(L, sp_transpose(spb_runtime(L), base, 0, 1));
  int d1 = spb_check_dimension(L, 2, base), d2 = spb_check_dimension(L, 3, base);
  return spb_return_tensor(L, sp_transpose(spb_runtime(L), base, d1, d2));
}

static int permute(lua_State *L) {
  spb_gather_numbers(L, 2);
  const SpTensor *base = receiver(L, 1);
  int64_t count = spb_check_list(L, 2, "a list of dimensions");
  if (count != base->rank)
    spb_fail(L, "expected %d dimensions for shape %s, got %" PRId64, base->rank, sp_shape_of(base).text,
             count);
  int order[SP_MAX_RANK];
  for (int d = 0; d < base->rank; d++) {
    lua_rawgeti(L, 2, d + 1);
    order[d] = spb_check_dimension(L, -1, base);
    lua_pop(L, 1);
  }
  return spb_return_tensor(L, sp_permute(spb_runtime(L), base, order));
}

static int unfold(lua_State *L) {
  const SpTensor *base = receiver(L, 3);
  int d = spb_check_dimension(L, 2, base);
  int64_t size = spb_check_integer(L, 3, "a size"), step = spb_check_integer(L, 4, "a step");
  return spb_return_tensor(L, sp_unfold(spb_runtime(L), base, d, size, step));
}

static int expand(lua_State *L) {
  spb_gather_numbers(L, 2);
  SpShape shape;
  spb_check_integers(L, 2, "a shape (a list of integers)", &shape);
  const SpTensor *base = receiver(L, 1);
  for (int back = 1; back <= shape.rank && back <= base->rank; back++)
    if (shape.sizes[shape.rank - back] == -1) shape.sizes[shape.rank - back] = base->shape[base->rank - back];
  return spb_return_tensor(L, sp_expand(spb_runtime(L), base, shape.rank, shape.sizes));
}

/* A shape for the tensor's elements, in which one size may be -1. */
static void check_new_shape(lua_State *L, int index, const SpTensor *tensor, SpShape *shape) {
  spb_check_integers(L, index, "a shape (a list of integers)", shape);
  int open = 0;
  while (open < shape->rank && shape->sizes[open] != -1) open++;
  if (open == shape->rank) return;
  int64_t others = 0;
  shape->sizes[open] = 1;
  bool known = sp_count_elements(spb_runtime(L), shape->rank, shape->sizes, &others);
  shape->sizes[open] = -1;
  if (!known || others == 0 || tensor->count % others != 0)
    spb_fail(L, "cannot infer one size of %s from the %" PRId64 " elements of %s",
             sp_shape_text(shape->rank, shape->sizes).text, tensor->count, sp_shape_of(tensor).text);
  shape->sizes[open] = tensor->count / others;
}

/* The arguments of reshape and view. */
static SpTensor *check_reshaping(lua_State *L, SpShape *shape) {
  spb_gather_numbers(L, 2);
  SpTensor *base = spb_check_tensor(L, 1);
  check_new_shape(L, 2, base, shape);
  spb_check_max_arguments(L, 2);
  return base;
}

static int reshape(lua_State *L) {
  SpShape shape;
  SpTensor *base = check_reshaping(L, &shape);
  return spb_return_tensor(L, sp_reshape(spb_runtime(L), base, shape.rank, shape.sizes));
}

static int view(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  SpShape shape;
  SpTensor *base = check_reshaping(L, &shape);
  if (spb_has_layout(L)) return spb_return_tensor(L, sp_view(rt, base, shape.rank, shape.sizes));
  /* A traced view cannot refuse strides that are not known yet. A write to its copy is refused later. */
  SpTensor *result = sp_reshape(rt, base, shape.rank, shape.sizes);
  if (result && result->storage != base->storage) result->storage->is_view_copy = true;
  return spb_return_tensor(L, result);
}

static int flatten(lua_State *L) {
  SpTensor *base = receiver(L, 2);
  int first = lua_isnoneornil(L, 2) ? 0 : spb_check_dimension(L, 2, base);
  int last = lua_isnoneornil(L, 3) ? base->rank - 1 : spb_check_dimension(L, 3, base);
  if (base->rank > 0 && last < first)
    spb_fail(L, "the last dimension, %d, comes before the first, %d", last + 1, first + 1);
  SpShape shape = {first + 1, {0}};
  for (int d = 0; d < first; d++) shape.sizes[d] = base->shape[d];
  spb_check_ok(L,
               sp_count_elements(spb_runtime(L), last - first + 1, base->shape + first, &shape.sizes[first]));
  for (int d = last + 1; d < base->rank; d++) shape.sizes[shape.rank++] = base->shape[d];
  return spb_return_tensor(L, sp_reshape(spb_runtime(L), base, shape.rank, shape.sizes));
}

static int contiguous(lua_State *L) {
  return spb_return_tensor(L, sp_contiguous(spb_runtime(L), receiver(L, 0)));
}

static int resize_as(lua_State *L) {
  const SpTensor *base = receiver(L, 1), *other = spb_check_tensor(L, 2);
  const SpTensor *copy = spb_pin_tensor(L, sp_clone(spb_runtime(L), base));
  return spb_return_tensor(L, sp_view(spb_runtime(L), copy, other->rank, other->shape));
}

static int bitcast(lua_State *L) {
  const SpTensor *base = receiver(L, 1);
  return spb_return_tensor(L, sp_bitcast(spb_runtime(L), base, spb_check_dtype(L, 2)));
}

static SpTensor *squeezed(lua_State *L) {
  const SpTensor *base = receiver(L, 1);
  return sp_squeeze(spb_runtime(L), base, lua_isnoneornil(L, 2) ? -1 : spb_check_dimension(L, 2, base));
}

static SpTensor *unsqueezed(lua_State *L) {
  const SpTensor *base = receiver(L, 1);
  return sp_unsqueeze(spb_runtime(L), base, (int)spb_check_index(L, 2, base->rank + 1, "a dimension"));
}

static int squeeze(lua_State *L) { return spb_return_tensor(L, squeezed(L)); }
static int unsqueeze(lua_State *L) { return spb_return_tensor(L, unsqueezed(L)); }
static int squeeze_in_place(lua_State *L) { return spb_rebind_receiver(L, squeezed(L)); }
static int unsqueeze_in_place(lua_State *L) { return spb_rebind_receiver(L, unsqueezed(L)); }

/* Puts a view in the list on top of the stack. */
static void add_view(lua_State *L, int64_t index, SpTensor *piece) {
  SpbModule *module = spb_module(L);
  int64_t mark = module->pin_count;
  spb_return_tensor(L, piece);
  lua_rawseti(L, -2, (int)index + 1);
  spb_unpin(module, mark);
}

/* Pieces of one size, of which the last may be shorter. */
static int push_even_pieces(lua_State *L, const SpTensor *base, int d, int64_t size, int64_t pieces) {
  if (pieces > MAX_PIECES) spb_fail(L, "%" PRId64 " pieces are past the limit of 2^24", pieces);
  lua_createtable(L, (int)pieces, 0);
  for (int64_t i = 0; i < pieces; i++)
    add_view(L, i, sp_narrow(spb_runtime(L), base, d, i * size, sp_min(size, base->shape[d] - i * size)));
  return 1;
}

static int split_dimension(lua_State *L, const SpTensor *base) {
  if (!lua_isnoneornil(L, 3)) return spb_check_dimension(L, 3, base);
  if (base->rank == 0) spb_fail(L, "a tensor of rank 0 has no dimension to cut");
  return 0;
}

static int split(lua_State *L) {
  const SpTensor *base = receiver(L, 2);
  int d = split_dimension(L, base);
  if (!lua_istable(L, 2)) {
    int64_t size = spb_check_integer(L, 2, "a list of sizes, or one size");
    if (size < 1) spb_expected(L, 2, "a size of at least 1");
    return push_even_pieces(L, base, d, size, sp_max(1, sp_ceil_div(base->shape[d], size)));
  }
  int64_t pieces = spb_check_list(L, 2, "a list of sizes"), total = 0;
  int64_t *sizes = spb_scratch(L, pieces, sizeof *sizes);
  for (int i = 0; i < pieces; i++) {
    lua_rawgeti(L, 2, i + 1);
    sizes[i] = spb_check_integer(L, -1, "a size");
    if (sizes[i] < 0 || !sp_add(total, sizes[i], &total)) spb_expected(L, -1, "a size within the dimension");
    lua_pop(L, 1);
  }
  if (total != base->shape[d])
    spb_fail(L, "expected sizes that add up to %" PRId64 " for dimension %d of shape %s, got %" PRId64,
             base->shape[d], d + 1, sp_shape_of(base).text, total);
  lua_createtable(L, (int)pieces, 0);
  for (int64_t i = 0, first = 0; i < pieces; first += sizes[i++])
    add_view(L, i, sp_narrow(spb_runtime(L), base, d, first, sizes[i]));
  return 1;
}

static int chunk(lua_State *L) {
  const SpTensor *base = receiver(L, 2);
  int64_t wanted = spb_check_integer(L, 2, "a number of chunks");
  if (wanted < 1) spb_expected(L, 2, "at least 1 chunk");
  int d = split_dimension(L, base);
  int64_t size = sp_ceil_div(base->shape[d], wanted);
  return push_even_pieces(L, base, d, size, size ? sp_ceil_div(base->shape[d], size) : wanted);
}

static int broadcast(lua_State *L) {
  spb_check_max_arguments(L, 1);
  int64_t count = 0;
  SpTensor **tensors = spb_check_tensors(L, 1, &count);
  SpShape shape = {0};
  for (int64_t i = 0; i < count; i++)
    spb_check_ok(L, sp_broadcast_shape(spb_runtime(L), &shape, tensors[i]->rank, tensors[i]->shape));
  lua_createtable(L, (int)count, 0);
  for (int64_t i = 0; i < count; i++)
    add_view(L, i, sp_expand(spb_runtime(L), tensors[i], shape.rank, shape.sizes));
  return 1;
}

void spb_open_views(lua_State *L) {
  static const SpbFunction methods[] = {
      {"alias", alias},
      {"narrow", narrow},
      {"select", select_slice},
      {"transpose", transpose},
      {"permute", permute},
      {"unfold", unfold},
      {"expand", expand},
      {"view", view},
      {"reshape", reshape},
      {"flatten", flatten},
      {"bitcast", bitcast},
      {"contiguous", contiguous},
      {"resizeAs", resize_as},
      {"squeeze", squeeze},
      {"unsqueeze", unsqueeze},
      {"squeeze_", squeeze_in_place},
      {"unsqueeze_", unsqueeze_in_place},
      {"split", split},
      {"chunk", chunk},
      {NULL, NULL},
  };
  static const SpbFunction functions[] = {{"broadcast", broadcast}, {NULL, NULL}};
  spb_add_methods(L, SPB_TENSOR, methods);
  spb_add_functions(L, SPB_PUBLIC, functions);
}
