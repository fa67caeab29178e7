/* Writing NumPy's .npz: a zip archive with a member NAME.npy for each array. archive.c reads it. */
#include "format/npy.h"
#include "io/utf8.h"
#include "io/zip.h"

#define SUFFIX ".npy"

#ifndef SP_HAVE_MINIZIP
const SpFormat sp_npz = {"npz", ".npz ", SP_NEEDS_MINIZIP, NULL, NULL, NULL};
#else

#define MAX_NAME 65000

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

const SpFormat sp_npz = {"npz", ".npz ", NULL, NULL, NULL, &encoder};

#endif
