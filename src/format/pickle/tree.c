#include "format/pickle/tree.h"
#include "format/pickle/numpy.h"
#include "format/pickle/text.h"
#include "format/pickle/torch.h"
#include "io/limits.h"

typedef struct {
  SpRuntime *rt;
  SpPyTree *tree;
  SpText room; /* for one key */
  int64_t steps, key_bytes;
  bool cut; /* whether a foreign object has been passed over for its depth */
} Builder;

/* Where a value is met. */
typedef struct {
  SpPyNode *parent;
  int depth;
  bool weights; /* whether its tensors are entries */
  bool foreign; /* whether it is inside an object */
} Place;

/* Where a key lies in the tree's keys. The root has none, and a length of -1. */
typedef struct {
  int32_t start, length;
} Key;

static bool add_value(Builder *b, Place place, SpString text, SpPyValue *value);

bool sp_check_flat_size(SpRuntime *rt, int64_t values, int64_t bytes) {
  return (values <= SP_MAX_FLAT_VALUES && bytes <= SP_MAX_HEADER) ||
         sp_fail(rt, "flattened, the pickle is past the limit of %d values or %d bytes of text",
                 SP_MAX_FLAT_VALUES, SP_MAX_HEADER);
}

static bool too_deep(SpRuntime *rt) {
  return sp_fail(rt, "the pickle nests past the limit of %d levels", SP_MAX_NESTING);
}

/* Counts work that may leave no trace in the tree, so that time is bounded as well as size. */
static bool take_step(Builder *b, SpString key) {
  return !b->room.failed && sp_check_flat_size(b->rt, ++b->steps, b->key_bytes += (int64_t)key.length);
}

static bool add_edge(Builder *b, SpPyNode *node, Key key, SpPyEdge edge) {
  SpPyEdge *edges = sp_grow(b->rt, node->edges, node->count + 1, sizeof edge);
  if (!edges) return false;
  edge.key_start = key.start;
  edge.key_length = key.length;
  node->edges = edges;
  edges[node->count++] = edge;
  node->has_entries |= edge.role == SP_PY_WEIGHTS;
  return true;
}

static bool add_leaf(Builder *b, SpPyNode *node, Key key, SpPyRole role, const SpPyValue *value) {
  return add_edge(b, node, key, (SpPyEdge){.role = role, .value = value});
}

static bool grow_by(Builder *b, SpPyNode *node, Key key, int64_t values, int64_t bytes) {
  node->values += values;
  node->bytes += bytes + values * (key.length + 1);
  return sp_check_flat_size(b->rt, node->values, node->bytes);
}

/* `items` is a list or a dictionary; anything else, NULL too, has none. */
static bool add_items(Builder *b, Place place, const SpPyValue *items) {
  for (int64_t i = 0; sp_py_is(items, SP_PY_LIST) && i < items->count; i++)
    if (!add_value(b, place, sp_py_key(NULL, i, &b->room), items->items[i])) return false;
  for (int64_t i = 0; sp_py_is(items, SP_PY_DICT) && i < items->count; i += 2)
    if (!add_value(b, place, sp_py_key(items->items[i], i / 2, &b->room), items->items[i + 1])) return false;
  return true;
}

/* The attributes in which a torch.nn.Module keeps its state_dict. */
enum { PARAMETERS, BUFFERS, MODULES, NON_PERSISTENT, REGISTRIES };
static const char *const registry_names[REGISTRIES] = {"_parameters", "_buffers", "_modules",
                                                       "_non_persistent_buffers_set"};

static int registry_named(const SpPyValue *key) {
  int registry = 0;
  while (registry < REGISTRIES && !sp_py_is_text(key, registry_names[registry])) registry++;
  return registry;
}

/* Fills in `registries`, and says whether these attributes are those of a module. */
static bool find_registries(const SpPyValue *attributes, const SpPyValue *registries[REGISTRIES + 1]) {
  for (int64_t i = 0; sp_py_is(attributes, SP_PY_DICT) && i < attributes->count; i += 2)
    registries[registry_named(attributes->items[i])] = attributes->items[i + 1];
  return sp_py_is(registries[PARAMETERS], SP_PY_DICT) && sp_py_is(registries[MODULES], SP_PY_DICT);
}

/* A module's attributes are its state, or the first part of that, or for torch.fx its first argument. */
static const SpPyValue *module_attributes(const SpPyValue *object,
                                          const SpPyValue *registries[REGISTRIES + 1]) {
  const SpPyValue *state = object->items[SP_PY_STATE];
  bool is_fx = sp_starts_with(sp_py_class_name(object), "torch.fx.");
  const SpPyValue *attributes = is_fx                         ? sp_py_argument(object, 0)
                                : sp_py_is(state, SP_PY_LIST) ? sp_py_item(state, 0)
                                                              : state;
  return find_registries(attributes, registries) ? attributes : NULL;
}

static bool add_buffers(Builder *b, Place place, const SpPyValue *buffers, const SpPyValue *non_persistent) {
  SpNames *left_out = sp_names_new(b->rt);
  bool added = left_out;
  for (int64_t i = 0; added && sp_py_item(non_persistent, i); i++) {
    SpString key = sp_py_key(non_persistent->items[i], i, &b->room);
    added = take_step(b, key) && (sp_names_find(left_out, key) >= 0 || sp_names_add(b->rt, left_out, key));
  }
  for (int64_t i = 0; added && sp_py_is(buffers, SP_PY_DICT) && i < buffers->count; i += 2) {
    SpString key = sp_py_key(buffers->items[i], i / 2, &b->room);
    Place own = place;
    own.weights &= sp_names_find(left_out, key) < 0;
    added = add_value(b, own, key, buffers->items[i + 1]);
  }
  sp_names_release(b->rt, left_out);
  return added;
}

/* In the order of state_dict(). Tensors in other attributes are caches and constants, and not part of it. */
static bool add_module(Builder *b, Place place, const SpPyValue *attributes,
                       const SpPyValue *const *registries) {
  if (!add_items(b, place, registries[PARAMETERS]) ||
      !add_buffers(b, place, registries[BUFFERS], registries[NON_PERSISTENT]) ||
      !add_items(b, place, registries[MODULES]))
    return false;
  place.weights = false;
  for (int64_t i = 0; i < attributes->count; i += 2) {
    SpString key = sp_py_key(attributes->items[i], i / 2, &b->room);
    bool registry = registry_named(attributes->items[i]) < REGISTRIES;
    if (registry ? !take_step(b, key) : !add_value(b, place, key, attributes->items[i + 1])) return false;
  }
  return true;
}

/* A TorchScript module has its tensors and submodules as plain attributes, and its class lists the former. */
static bool add_script_module(Builder *b, Place place, const SpPyValue *attributes, const SpNames *weights) {
  for (int64_t i = 0; i < attributes->count; i += 2) {
    SpString key = sp_py_key(attributes->items[i], i / 2, &b->room);
    SpPyValue *value = attributes->items[i + 1];
    Place own = place;
    own.weights &= sp_names_find(weights, key) >= 0 || sp_starts_with(sp_py_class_name(value), "__torch__.");
    if (!add_value(b, own, key, value)) return false;
  }
  return true;
}

static bool is_dict_or_none(const SpPyValue *value) {
  return sp_py_is(value, SP_PY_DICT) || sp_py_is(value, SP_PY_NONE);
}

/* Only one part of an object can have the names 0, 1, ... So its items have them if there are any; otherwise
 * its arguments, which are a named tuple's fields; otherwise a state that is a tuple. */
static bool add_object(Builder *b, Place place, const SpPyValue *object) {
  SpPyValue *callable = object->items[SP_PY_CALLABLE], *arguments = object->items[SP_PY_ARGUMENTS],
            *state = object->items[SP_PY_STATE];
  const SpPyValue *registries[REGISTRIES + 1] = {0};
  bool scripted = callable->kind == SP_PY_GLOBAL && callable->weights && sp_py_is(state, SP_PY_DICT);
  const SpPyValue *attributes = module_attributes(object, registries);
  bool compiled = sp_ends_with(sp_py_class_name(object), ".OptimizedModule") && sp_py_argument(object, 0);
  place.parent->is_module = scripted || attributes || compiled;
  if (scripted) return add_script_module(b, place, state, callable->weights);
  if (attributes) return add_module(b, place, attributes, registries);
  if (compiled) return add_value(b, place, sp_string("_orig_mod"), sp_py_argument(object, 0));

  /* The callable may be a functools.partial that holds some of the arguments. */
  if (callable->kind == SP_PY_OBJECT && !add_value(b, place, sp_string("callable"), callable)) return false;
  bool has_items = object->items[SP_PY_LIST_ITEMS] || object->items[SP_PY_DICT_ITEMS];
  if (!add_items(b, place, object->items[SP_PY_LIST_ITEMS]) ||
      !add_items(b, place, object->items[SP_PY_DICT_ITEMS]) ||
      !(has_items ? add_value(b, place, sp_string("args"), arguments) : add_items(b, place, arguments)))
    return false;
  if (!state) return true;
  /* An object with __slots__ has two dictionaries of attributes. */
  if (is_dict_or_none(sp_py_item(state, 0)) && sp_py_is(sp_py_item(state, 1), SP_PY_DICT) &&
      state->count == 2)
    return add_items(b, place, state->items[0]) && add_items(b, place, state->items[1]);
  bool unnumbered = !has_items && arguments->count == 0;
  if (state->kind == SP_PY_DICT || (state->kind == SP_PY_LIST && unnumbered))
    return add_items(b, place, state);
  return add_value(b, place, sp_string("state"), state);
}

static SpPyNode *build_node(Builder *b, Place place, SpPyValue *value) {
  SpPyNode *node = sp_alloc(b->rt, 1, sizeof *node);
  if (!node) return NULL;
  *node = (SpPyNode){.values = 1, .height = 1, .takes_weights = place.weights, .unfinished = true};
  node->other_kind = value->node;
  node->older = b->tree->newest;
  b->tree->newest = value->node = node;
  bool object = value->kind == SP_PY_OBJECT;
  Place inside = {node, place.depth + 1, place.weights, place.foreign || object};
  bool built = object ? add_object(b, inside, value) : add_items(b, inside, value);
  node->unfinished = false;
  return built ? node : NULL;
}

/* The objects of a program refer to one another freely, and the paths through them are countless. So inside
 * an object, another that was met before is named again only if it holds entries, and is a module or in no
 * cycle. */
static bool is_named_again(Place place, const SpPyValue *value, const SpPyNode *node) {
  if (!place.foreign || value->kind != SP_PY_OBJECT) return true;
  return node->has_entries && (!node->in_cycle || node->is_module);
}

static bool add_branch(Builder *b, Place place, Key key, SpPyValue *value) {
  SpPyNode *parent = place.parent, *node = value->node;
  if (node && node->unfinished) { /* it is a reference back to what contains it */
    parent->in_cycle = true;
    return true;
  }
  if (node && node->takes_weights != place.weights) node = node->other_kind;
  if (node) parent->in_cycle |= node->in_cycle;
  if (node && !is_named_again(place, value, node)) return true;
  if (place.depth + (node ? node->height : 1) > SP_MAX_NESTING) {
    b->cut = true;
    return ((place.foreign || value->kind == SP_PY_OBJECT) && !(node && node->has_entries)) ||
           too_deep(b->rt);
  }
  if (!node && !(node = build_node(b, place, value))) return false;
  parent->in_cycle |= node->in_cycle;
  parent->has_entries |= node->has_entries;
  parent->height = (int)sp_max(parent->height, node->height + 1);
  return grow_by(b, parent, key, node->values, node->bytes) &&
         (node->count == 0 || add_edge(b, parent, key, (SpPyEdge){.role = SP_PY_BRANCH, .child = node}));
}

static bool holds_weights(const SpPyValue *value) {
  return sp_is_torch_tensor(value) || (sp_is_pickled_array(value) && sp_array_holds_weights(value));
}

static bool add_keyed(Builder *b, Place place, Key key, SpPyValue *value) {
  SpPyNode *node = place.parent;
  SpPyValue *objects = sp_is_pickled_array(value) ? sp_array_objects(value) : NULL;
  if (objects) value = objects;
  if (value->kind == SP_PY_LIST || value->kind == SP_PY_DICT) return add_branch(b, place, key, value);
  if (!grow_by(b, node, key, 1, value->kind == SP_PY_TEXT ? value->count : 0)) return false;

  if (holds_weights(value)) {
    /* A quantized layer keeps its weights outside its registries, and yet they are in its state_dict. */
    bool entry = place.weights || value->tag == SP_PY_QUANTIZED_TENSOR;
    value->reached = true;
    return add_leaf(b, node, key, entry ? SP_PY_WEIGHTS : SP_PY_CLASS, value);
  }
  if (value->kind == SP_PY_NONE || value->kind == SP_PY_BYTES || value->kind == SP_PY_PERSISTENT) return true;
  if (value->kind != SP_PY_OBJECT || value->tag == SP_PY_DEVICE || value->tag == SP_PY_NUMPY_SCALAR)
    return add_leaf(b, node, key, SP_PY_PLAIN, value);

  if (!add_leaf(b, node, key, SP_PY_CLASS, value)) return false;
  const SpPyValue *plain = value->tag == SP_PY_PATH ? value : sp_py_wrapped_value(value);
  if (value->tag == SP_PY_NUMPY_TYPE && sp_py_is(sp_py_argument(value, 0), SP_PY_TEXT))
    plain = sp_py_argument(value, 0);
  if (plain) return add_leaf(b, node, key, SP_PY_PLAIN, plain);
  /* A layer with packed weights keeps them in such an object, outside its registries. */
  place.weights |= sp_same_string(sp_py_class_name(value), sp_string("torch.ScriptObject"));
  return value->tag != SP_PY_FOREIGN || add_branch(b, place, key, value);
}

/* `text` may lie in the builder's room, which the values below will reuse, so it is copied first. */
static bool add_value(Builder *b, Place place, SpString text, SpPyValue *value) {
  if (!take_step(b, text)) return false;
  SpText *keys = &b->tree->keys;
  Key key = {(int32_t)keys->length, text.bytes ? (int32_t)text.length : -1};
  sp_append(keys, text.bytes ? text : sp_string(""));
  return !keys->failed && add_keyed(b, place, key, value);
}

/* Depth alone must not lose weights. */
static bool check_all_reached(SpRuntime *rt, const SpPickles *pickles) {
  for (const SpPyValue *value = pickles->newest; value; value = value->older)
    if (value->kind == SP_PY_OBJECT && value->tag != SP_PY_EMBEDDED_STORAGE && holds_weights(value) &&
        !value->reached)
      return too_deep(rt);
  return true;
}

bool sp_py_tree_build(SpRuntime *rt, const SpPickles *pickles, SpPyValue *root, bool weights,
                      SpPyTree *tree) {
  *tree = (SpPyTree){.keys = {.rt = rt}};
  Builder b = {.rt = rt, .tree = tree, .room = {.rt = rt}};
  bool built = add_value(&b, (Place){&tree->top, 0, weights, false}, SP_NO_NAME, root) &&
               (!b.cut || check_all_reached(rt, pickles));
  sp_free(rt, b.room.bytes);
  return built;
}

void sp_py_tree_clear(SpRuntime *rt, SpPyTree *tree) {
  for (SpPyNode *node = tree->newest, *older = NULL; node; node = older) {
    older = node->older;
    sp_free(rt, node->edges);
    sp_free(rt, node);
  }
  sp_free(rt, tree->top.edges);
  sp_free(rt, tree->keys.bytes);
}
