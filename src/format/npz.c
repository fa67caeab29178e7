/* NumPy's .npz: a zip archive with a member NAME.npy for each array. */
#include "format/npy.h"
#include "io/zip.h"

#define SUFFIX ".npy"
#define NAME_LENGTH_AT 26 /* in a zip member's header */
#define NAME_AT 30

/* Any other zip archive goes to PyTorch's parser, which hands back those that are not its own. */
static bool recognise(SpString head) {
  if (!sp_is_zip(head) || head.length < NAME_AT) return false;
  size_t length = sp_little_endian(head.bytes + NAME_LENGTH_AT, 2);
  return NAME_AT + length <= head.length && sp_ends_with((SpString){head.bytes + NAME_AT, length}, SUFFIX);
}

#ifndef SP_HAVE_MINIZIP
const SpFormat sp_npz = {"npz", ".npz ", SP_NEEDS_MINIZIP, recognise, NULL, NULL};
#else

#define LONGEST_NAME 65000

static bool add_members(SpRuntime *rt, const SpZip *zip, SpCatalog *catalog) {
  for (int64_t i = 0; i < zip->count; i++) {
    SpString name = sp_name_at(zip->names, i);
    if (!sp_ends_with(name, SUFFIX)) continue;
    name.length -= strlen(SUFFIX);
    if (!sp_npy_add(rt, catalog, name, zip->members[i]))
      return sp_context(rt, "entry %s", sp_quote(name).text);
  }
  catalog->unnamed = strcmp(zip->comment, SP_UNNAMED) == 0;
  return catalog->entries->count > 0 || zip->count == 0 ||
         sp_fail(rt,
                 "this zip archive holds neither .npy arrays nor PyTorch's data.pkl; its first member is %s",
                 sp_quote(sp_name_at(zip->names, 0)).text);
}

static bool parse(SpRuntime *rt, SpSource *source, SpCatalog *catalog) {
  SpZip zip;
  bool parsed = sp_zip_read(rt, source, &zip) && add_members(rt, &zip, catalog);
  sp_zip_clear(rt, &zip);
  return parsed;
}

/* Python cannot open an archive in which any name is not. A zero follows the text. */
static bool is_utf8(SpString text) {
  static const uint32_t least_of_length[] = {0, 0, 0x80, 0x800, 0x10000};
  for (size_t i = 0; i < text.length;) {
    uint32_t code = 0;
    int length = sp_decode_utf8(text.bytes + i, &code);
    bool surrogate = code >= 0xD800 && code <= 0xDFFF;
    if (length == 0 || code < least_of_length[length] || code > 0x10FFFF || surrogate) return false;
    i += (size_t)length;
  }
  return true;
}

static bool check_name(SpRuntime *rt, SpString name) {
  if (name.length > LONGEST_NAME)
    return sp_fail(rt, "the name is past an .npz file's limit of %d bytes", LONGEST_NAME);
  if (memchr(name.bytes, 0, name.length)) return sp_fail(rt, "a name in a file cannot have a zero byte");
  return is_utf8(name) || sp_fail(rt, "the text is not valid UTF-8, which the format requires");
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
  bool written = name && sp_zip_begin_member(output->own, name, sp_byte_count(tensor)) &&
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
