/* Writing what torch.save writes for a state_dict. The storages go out as they come, and the pickle that
 * describes them comes last, so that nothing need be known in advance. */
#include "format/pickle/opcodes.h"
#include "format/pytorch/pytorch.h"
#include "io/limits.h"
#include "io/utf8.h"

#include <stdlib.h>

#ifndef SP_HAVE_MINIZIP

static bool check(SpRuntime *rt, const SpState *layout, const SpMetadata *metadata) {
  (void)layout, (void)metadata;
  return sp_fail_missing(rt, "PyTorch", SP_NEEDS_MINIZIP);
}

const SpEncoder sp_pytorch_encoder = {.check = check};

#else

#define FOLDER "archive/"
#define ALIGNMENT 64       /* of a storage in the file, for mapping */
#define MAX_ENTRIES 250000 /* so that the pickle stays within the limits of loading */

typedef struct {
  SpZipWriter *zip;
  SpText pickle;
  int64_t *owners; /* for each entry, the one whose storage it views; NULL if each has its own */
} Encoding;

static int compare(int64_t a, int64_t b) { return (a > b) - (a < b); }

/* 0 for views that are the same. A view comes after any contiguous one that contains it. */
static int compare_views(const SpTensor *a, const SpTensor *b) {
  if (a->storage != b->storage) return (uintptr_t)a->storage < (uintptr_t)b->storage ? -1 : 1;
  int order = compare(a->dtype, b->dtype);
  if (!order) order = compare(a->offset, b->offset);
  if (!order) order = compare(sp_span(b), sp_span(a));
  if (!order) order = compare(b->contiguous, a->contiguous);
  if (!order) order = compare(a->rank, b->rank);
  for (int d = 0; !order && d < a->rank; d++)
    order = a->shape[d] != b->shape[d] ? compare(a->shape[d], b->shape[d])
                                       : compare(a->strides[d], b->strides[d]);
  return order;
}

static int compare_entries(const void *first, const void *second) {
  SpTensor **const *a = first, **const *b = second;
  int order = compare_views(**a, **b);
  return order ? order : compare(*a - *b, 0);
}

static bool contains(const SpTensor *owner, const SpTensor *view) {
  return owner->contiguous && owner->storage == view->storage && owner->dtype == view->dtype &&
         view->offset + sp_span(view) <= owner->offset + owner->count;
}

/* An entry is tied to another that is the same view, or that is contiguous and contains it. Any other is
 * saved as its own values, so that no value that is not in an entry reaches the file. */
static int64_t *find_owners(SpRuntime *rt, const SpState *state) {
  SpTensor ***sorted = sp_alloc(rt, state->count, sizeof *sorted);
  int64_t *owners = sorted ? sp_alloc(rt, state->count, sizeof *owners) : NULL;
  for (int64_t i = 0; owners && i < state->count; i++) sorted[i] = &state->tensors[i];
  if (owners) qsort(sorted, (size_t)state->count, sizeof *sorted, compare_entries);
  for (int64_t i = 0, owner = 0; owners && i < state->count; i++) {
    const SpTensor *view = *sorted[i], *candidate = *sorted[owner];
    if (view->count == 0 || !(contains(candidate, view) || compare_views(candidate, view) == 0)) owner = i;
    owners[sorted[i] - state->tensors] = sorted[owner] - state->tensors;
  }
  sp_free(rt, sorted);
  return owners;
}

static void put_opcode(SpText *pickle, int opcode) {
  sp_append(pickle, (SpString){&(char){(char)opcode}, 1});
}

static void put_little_endian(SpText *pickle, uint64_t value, int width) {
  for (int i = 0; i < width; i++) put_opcode(pickle, (int)(value >> 8 * i & 0xFF));
}

static void put_integer(SpText *pickle, int64_t value) {
  put_opcode(pickle, value <= INT32_MAX ? BININT : LONG1);
  if (value > INT32_MAX) put_opcode(pickle, 8);
  put_little_endian(pickle, (uint64_t)value, value <= INT32_MAX ? 4 : 8);
}

static void put_integers(SpText *pickle, int count, const int64_t *values) {
  put_opcode(pickle, MARK);
  for (int i = 0; i < count; i++) put_integer(pickle, values[i]);
  put_opcode(pickle, TUPLE);
}

static void put_text(SpText *pickle, SpString text) {
  put_opcode(pickle, BINUNICODE);
  put_little_endian(pickle, text.length, 4);
  sp_append(pickle, text);
}

static void put_global(SpText *pickle, const char *module, const char *name) {
  sp_appendf(pickle, "%c%s\n%s\n", GLOBAL, module, name);
}

static void put_ordered_dict(SpText *pickle) {
  put_global(pickle, "collections", "OrderedDict");
  sp_appendf(pickle, "%c%c", EMPTY_TUPLE, REDUCE);
}

/* A view of the storage that holds the values of `owner`, which is entry `key`. The newer types have no class
 * of storage, and so are a type over bytes. */
static void put_tensor(SpText *pickle, const SpTensor *owner, int64_t key, const SpGeometry *view) {
  const char *storage_class = sp_torch_storage_classes[owner->dtype];
  put_global(pickle, "torch._utils", storage_class ? "_rebuild_tensor_v2" : "_rebuild_tensor_v3");
  sp_appendf(pickle, "%c%c", MARK, MARK);
  put_text(pickle, sp_string("storage"));
  put_global(pickle, storage_class ? "torch" : "torch.storage",
             storage_class ? storage_class : "UntypedStorage");
  put_text(pickle, sp_string(sp_exact_text(sp_integer(key)).text));
  put_text(pickle, sp_string("cpu"));
  put_integer(pickle, storage_class ? owner->count : sp_byte_count(owner));
  sp_appendf(pickle, "%c%c", TUPLE, BINPERSID);
  put_integer(pickle, view->offset);
  put_integers(pickle, view->rank, view->shape);
  put_integers(pickle, view->rank, view->strides);
  put_opcode(pickle, NEWFALSE); /* requires_grad */
  put_ordered_dict(pickle);     /* hooks */
  if (!storage_class) put_global(pickle, "torch", sp_dtypes[owner->dtype].long_name);
  sp_appendf(pickle, "%c%c", TUPLE, REDUCE);
}

static bool check(SpRuntime *rt, const SpState *layout, const SpMetadata *metadata) {
  (void)metadata;
  if (layout->count > MAX_ENTRIES)
    return sp_fail(rt, "%" PRId64 " entries are past a PyTorch file's limit of %d; save as safetensors",
                   layout->count, MAX_ENTRIES);
  for (int64_t i = 0; layout->names && i < layout->count; i++)
    if (!sp_check_stored_name(rt, sp_entry_name(layout, i))) return sp_entry_context(rt, layout, i);
  return true;
}

static bool begin(SpRuntime *rt, SpOutput *output) {
  Encoding *encoding = output->own = sp_alloc_zeroed(rt, 1, sizeof *encoding);
  if (!encoding) return false;
  encoding->pickle.rt = rt;
  sp_appendf(&encoding->pickle, "%c%c", PROTO, 2);
  put_ordered_dict(&encoding->pickle);
  return !encoding->pickle.failed && (encoding->zip = sp_zip_writer_new(rt, output->sink)) &&
         (!output->values || (encoding->owners = find_owners(rt, output->values)));
}

static bool put_storage(SpRuntime *rt, SpZipWriter *zip, int64_t key, const SpTensor *tensor) {
  char *name = sp_path(rt, FOLDER "data/%" PRId64, key);
  bool written = name && sp_zip_begin_member(zip, name, sp_byte_count(tensor), ALIGNMENT) &&
                 sp_serialize(rt, tensor, sp_zip_append, zip);
  sp_free(rt, name);
  return written;
}

static bool put(SpRuntime *rt, SpOutput *output, int64_t index, const SpTensor *tensor) {
  Encoding *encoding = output->own;
  int64_t key = encoding->owners ? encoding->owners[index] : index;
  const SpTensor *owner = key == index ? tensor : output->values->tensors[key];
  SpGeometry view;
  if (key != index && owner->contiguous) {
    sp_geometry_of(tensor, &view);
    view.offset -= owner->offset;
  } else if (!sp_dense_geometry(rt, tensor->rank, tensor->shape, &view)) {
    return false;
  }
  SpPhrase room;
  put_text(&encoding->pickle, sp_stored_name(output->layout, index, &room));
  put_tensor(&encoding->pickle, owner, key, &view);
  put_opcode(&encoding->pickle, SETITEM);
  return !encoding->pickle.failed && sp_check_max_header(rt, "a pickle", encoding->pickle.length) &&
         (key != index || put_storage(rt, encoding->zip, key, tensor));
}

static bool put_member(SpRuntime *rt, SpZipWriter *zip, const char *name, SpString bytes) {
  return sp_zip_begin_member(zip, name, (int64_t)bytes.length, 1) &&
         sp_zip_append(rt, zip, bytes.bytes, (int64_t)bytes.length);
}

static bool finish(SpRuntime *rt, SpOutput *output) {
  Encoding *encoding = output->own;
  SpText *pickle = &encoding->pickle;
  put_opcode(pickle, STOP);
  return !pickle->failed &&
         put_member(rt, encoding->zip, FOLDER "data.pkl", (SpString){pickle->bytes, pickle->length}) &&
         put_member(rt, encoding->zip, FOLDER "byteorder", sp_string("little")) &&
         put_member(rt, encoding->zip, FOLDER "version", sp_string("3\n")) &&
         sp_zip_finish(encoding->zip,
                       output->layout->count > 0 && !output->layout->names ? SP_UNNAMED : NULL);
}

static void release(SpRuntime *rt, SpOutput *output) {
  Encoding *encoding = output->own;
  if (!encoding) return;
  sp_zip_writer_free(rt, encoding->zip);
  sp_free(rt, encoding->pickle.bytes);
  sp_free(rt, encoding->owners);
  sp_free(rt, encoding);
}

const SpEncoder sp_pytorch_encoder = {
    .check = check, .begin = begin, .put = put, .finish = finish, .release = release};

#endif
