/* NumPy's .npz: a zip archive with a member NAME.npy for each array. */
#include "format/archive.h"
#include "format/npy.h"
#include "io/utf8.h"

#define SUFFIX ".npy"
#define NAME_LENGTH_AT 26 /* in a zip member's header */
#define NAME_AT 30

/* Any other zip archive goes to PyTorch's parser, which treats those that are not its own as we do here. */
static bool recognise(SpString head) {
  if (!sp_is_zip(head) || head.length < NAME_AT) return false;
  size_t length = sp_little_endian(head.bytes + NAME_LENGTH_AT, 2);
  return NAME_AT + length <= head.length && sp_ends_with((SpString){head.bytes + NAME_AT, length}, SUFFIX);
}

#ifndef SP_HAVE_MINIZIP
const SpFormat sp_npz = {"npz", ".npz ", SP_NEEDS_MINIZIP, recognise, NULL, NULL};
#else

#define MAX_NAME 65000

static bool parse(SpRuntime *rt, SpSource *source, SpCatalog *catalog) {
  SpZip zip;
  bool parsed = sp_zip_read(rt, source, &zip) && sp_archive_add(rt, &zip, catalog);
  sp_zip_clear(rt, &zip);
  return parsed;
}

static bool check_name(SpRuntime *rt, SpString name) {
  if (name.length > MAX_NAME)
    return sp_fail(rt, "the name is past an .npz file's limit of %d bytes", MAX_NAME);
  return sp_check_stored_name(rt, name);
}

static bool check(SpRuntime *rt, const SpState *layout, const SpMetadata *metadata) {
  (void)metadata;
  for (int64_t i = 0; layout->names && i < layout->count; i++)
    if (!check_name(rt, sp_entry_name(layout, i))) return sp_entry_context(rt, layout, i);
  return sp_npy_check_types(rt, layout);
}

static bool begin(SpRuntime *rt, SpOutput *output) {
  output->own = sp_zip_writer_new(rt, output->sink);
  return output->own;
}

static bool put(SpRuntime *rt, SpOutput *output, int64_t index, const SpTensor *tensor) {
  SpPhrase room;
  char *name = sp_path(rt, "%s" SUFFIX, sp_stored_name(output->layout, index, &room).bytes);
  bool written = name && sp_zip_begin_member(output->own, name, sp_byte_count(tensor), 1) &&
                 sp_npy_serialize(rt, tensor, sp_zip_append, output->own);
  sp_free(rt, name);
  return written;
}

static bool finish(SpRuntime *rt, SpOutput *output) {
  (void)rt;
  return sp_zip_finish(output->own, output->layout->count > 0 && !output->layout->names ? SP_UNNAMED : NULL);
}

static void release(SpRuntime *rt, SpOutput *output) { sp_zip_writer_free(rt, output->own); }

static const SpEncoder encoder = {
    .check = check, .begin = begin, .put = put, .finish = finish, .release = release};

const SpFormat sp_npz = {"npz", ".npz ", NULL, recognise, parse, &encoder};

#endif
