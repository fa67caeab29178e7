#include "format/pickle/flatten.h"
#include "format/pickle/numpy.h"
#include "format/pickle/text.h"
#include "format/pickle/torch.h"
#include "format/pickle/tree.h"
#include "io/utf8.h"

#include <stdlib.h>

typedef struct {
  SpRuntime *rt;
  const SpPickles *pickles;
  const SpPyTree *tree;
  SpCatalog *catalog;
  SpText name, text; /* of the value in hand */
  int64_t text_bytes;
  int64_t first_entry;
  const SpPyValue **origins; /* of the entries from that one on */
} Flattener;

static SpString string_of(const SpText *text) { return (SpString){text->bytes, text->length}; }

/* Metadata must never stop weights from loading, or from being saved again. So the first of two values with
 * one name stays, and what no file could hold as text is passed over. */
static bool can_hold(const SpCatalog *catalog, SpString key) {
  return !sp_metadata_has(&catalog->metadata, key) && sp_is_utf8(key) && !memchr(key.bytes, 0, key.length);
}

static bool add_text(SpRuntime *rt, SpCatalog *catalog, SpString key, SpString text) {
  return !can_hold(catalog, key) || !sp_is_utf8(text) ||
         sp_metadata_add_text(rt, &catalog->metadata, key, text);
}

static bool add_below(SpRuntime *rt, SpCatalog *catalog, SpString name, const char *suffix, SpString text) {
  SpText key = {.rt = rt};
  if (name.bytes) sp_append(&key, name);
  sp_appendf(&key, "%s%s", name.bytes ? "." : "", suffix);
  bool added = !key.failed && add_text(rt, catalog, string_of(&key), text);
  sp_free(rt, key.bytes);
  return added;
}

bool sp_note_class(SpRuntime *rt, SpCatalog *catalog, SpString name, SpString class_name) {
  return add_below(rt, catalog, name, "__class__", class_name);
}

/* For texts that the tree could not count, since they are made here. */
static bool count_text(Flattener *f, SpString text) {
  return !f->text.failed && sp_check_flat_size(f->rt, 0, f->text_bytes += (int64_t)text.length);
}

static bool add_scalar(const Flattener *f, SpScalar scalar) {
  SpString key = string_of(&f->name);
  return !can_hold(f->catalog, key) || sp_metadata_add_scalar(f->rt, &f->catalog->metadata, key, scalar);
}

static bool add_long(Flattener *f, SpString name, const unsigned char *bytes, int64_t count) {
  sp_append_digits(&f->text, bytes, count);
  return count_text(f, string_of(&f->text)) && add_scalar(f, sp_real(strtod(f->text.bytes, NULL))) &&
         add_below(f->rt, f->catalog, name, "digits", string_of(&f->text));
}

/* Training scripts often keep a loss or a score as one of NumPy's numbers. */
static bool add_numpy_scalar(Flattener *f, SpString name, const SpPyValue *value) {
  _Alignas(8) unsigned char element[9] = {0}; /* the ninth byte makes a u64 positive */
  SpDtype dtype = SP_ANY_DTYPE;
  if (!sp_read_numpy_scalar(f->rt, f->pickles, value, &dtype, element)) return false;
  if (dtype == SP_ANY_DTYPE) return sp_note_class(f->rt, f->catalog, name, sp_string("numpy.generic"));
  if (dtype == SP_U64 && element[7] >= 0x80) return add_long(f, name, element, sizeof element);
  return add_scalar(f, sp_load_element(dtype, element));
}

static bool add_plain(Flattener *f, SpString name, const SpPyValue *value) {
  f->text.length = 0;
  sp_append(&f->text, sp_string(""));
  if (value->kind == SP_PY_SCALAR) return add_scalar(f, value->scalar);
  if (value->kind == SP_PY_LONG) return add_long(f, name, (const unsigned char *)value->bytes, value->count);
  if (value->kind == SP_PY_OBJECT && value->tag == SP_PY_NUMPY_SCALAR)
    return add_numpy_scalar(f, name, value);
  if (value->kind == SP_PY_OBJECT) sp_append_device_or_path(&f->text, value);
  SpString text = value->kind == SP_PY_OBJECT ? string_of(&f->text) : sp_py_text(value);
  if (value->tag >= SP_PY_ELEMENT_TYPE)
    text = sp_string(sp_dtypes[value->tag - SP_PY_ELEMENT_TYPE].long_name);
  return count_text(f, text) && add_text(f->rt, f->catalog, string_of(&f->name), text);
}

static bool add_entry(Flattener *f, SpString name, const SpPyValue *value) {
  /* A dictionary that also has its items as attributes, as EasyDict does, names each tensor twice. */
  const SpState *entries = f->catalog->entries;
  int64_t same = name.bytes ? sp_state_find(entries, name) - f->first_entry : -1;
  if (same >= 0 && f->origins[same] == value) return true;

  int64_t index = entries->count - f->first_entry;
  const SpPyValue **origins = sp_grow(f->rt, f->origins, index + 1, sizeof(SpPyValue *));
  if (!origins) return false;
  f->origins = origins;
  origins[index] = value;
  bool added = sp_is_pickled_array(value) ? sp_add_pickled_array(f->rt, f->pickles, f->catalog, name, value)
                                          : sp_add_torch_tensor(f->rt, f->catalog, name, value);
  return added || (name.bytes && sp_context(f->rt, "entry %s", sp_quote(name).text));
}

static bool add_leaf(Flattener *f, SpString name, const SpPyEdge *edge) {
  if (edge->role == SP_PY_WEIGHTS) return add_entry(f, name, edge->value);
  if (edge->role == SP_PY_PLAIN) return add_plain(f, name, edge->value);
  SpString class_name = sp_py_class_name(edge->value);
  return count_text(f, class_name) && sp_note_class(f->rt, f->catalog, name, class_name);
}

/* The tree has limited the depth. */
static bool add_node(Flattener *f, const SpPyNode *node, bool named) {
  size_t length = f->name.length;
  for (const SpPyEdge *edge = node->edges; edge < node->edges + node->count; edge++) {
    bool keyed = edge->key_length >= 0;
    f->name.length = length;
    sp_append(&f->name, sp_string(named && keyed ? "." : ""));
    if (keyed)
      sp_append(&f->name, (SpString){f->tree->keys.bytes + edge->key_start, (size_t)edge->key_length});
    if (f->name.failed) return false;
    if (edge->role == SP_PY_BRANCH ? !add_node(f, edge->child, named || keyed)
                                   : !add_leaf(f, named || keyed ? string_of(&f->name) : SP_NO_NAME, edge))
      return false;
  }
  return true;
}

static bool is_flat(const SpPyValue *root) {
  bool flat = root->kind == SP_PY_DICT;
  for (int64_t i = 0; flat && i < root->count; i += 2)
    flat = root->items[i]->kind == SP_PY_TEXT && sp_is_torch_tensor(root->items[i + 1]);
  return flat;
}

bool sp_pickle_flatten(SpRuntime *rt, const SpPickles *pickles, SpPyValue *root, SpString name, bool weights,
                       SpCatalog *catalog) {
  SpPyTree tree;
  Flattener f = {rt, pickles, &tree, catalog, {.rt = rt}, {.rt = rt}, .first_entry = catalog->entries->count};
  if (name.bytes) sp_append(&f.name, name);
  catalog->nested |= name.bytes || !is_flat(root);
  bool added = sp_py_tree_build(rt, pickles, root, weights, &tree) &&
               sp_check_flat_size(rt, 0, tree.top.bytes + tree.top.values * (int64_t)name.length) &&
               (tree.top.count == 0 || add_node(&f, &tree.top, name.bytes));
  sp_py_tree_clear(rt, &tree);
  sp_free(rt, f.name.bytes);
  sp_free(rt, f.text.bytes);
  sp_free(rt, f.origins);
  return added;
}
