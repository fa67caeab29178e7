/* The files that people take for checkpoints. */
#include "format/format.h"
#include "io/limits.h"

#define TAR_MAGIC_AT 257

static const struct {
  const char *magic, *what;
} other_formats[] = {
    {"version https://git-lfs",
     "a Git LFS pointer, not the checkpoint itself; fetch that with `git lfs pull`"},
    {"\x89HDF\r\n", "an HDF5 file, which statepack does not read; export the weights as .npz or safetensors"},
    {"BZh", "a bzip2 file; unpack it first"},
    {"\xFD\x37zXZ", "an xz file; unpack it first"},
    {"\x1F\x8B", "a gzip file; unpack it first"},
    {"\x28\xB5\x2F\xFD", "a Zstandard file; unpack it first"},
};

/* Torch7 starts with the type of its first object, a table or a class, and that object's number, 1: in binary
 * or as text. */
static bool is_torch7(SpString head) {
  if (head.length < 8) return false;
  int type = head.bytes[0] - (head.bytes[1] == '\n' ? '0' : 0);
  if (type != 3 && type != 4) return false;
  return memcmp(head.bytes + 1, "\0\0\0\1\0\0\0", 7) == 0 || memcmp(head.bytes + 1, "\n1\n", 3) == 0;
}

static bool is_text(SpString head) {
  for (size_t i = 0; i < head.length; i++)
    if ((unsigned char)head.bytes[i] < ' ' && !(head.bytes[i] >= '\t' && head.bytes[i] <= '\r')) return false;
  return true;
}

bool sp_diagnose(SpRuntime *rt, SpString head) {
  if (head.length == 0) return sp_fail(rt, "the file is empty");
  for (size_t i = 0; i < SP_COUNT_OF(other_formats); i++)
    if (sp_starts_with(head, other_formats[i].magic)) return sp_fail(rt, "this is %s", other_formats[i].what);
  if (is_torch7(head))
    return sp_fail(rt, "this is a Torch7 file, which statepack does not read; Python's torchfile does, and "
                       "can pass it to NumPy");
  if (head.length >= TAR_MAGIC_AT + 5 && memcmp(head.bytes + TAR_MAGIC_AT, "ustar", 5) == 0)
    return sp_fail(rt, "this is a tar archive; unpack it first, or if PyTorch 0.1 wrote it, save it again");

  SpString start = {head.bytes, (size_t)sp_min((int64_t)head.length, 60)};
  if (is_text(head)) {
    size_t first = sp_starts_with(head, "\xEF\xBB\xBF") ? 3 : 0;
    while (first + 1 < head.length && (unsigned char)head.bytes[first] <= ' ') first++;
    if (first < head.length && head.bytes[first] == '<')
      return sp_fail(rt, "this is an HTML or XML page, as a failed download leaves: it starts %s",
                     sp_quote(start).text);
    if ((unsigned char)head.bytes[0] < 0x80 || first > 0)
      return sp_fail(rt, "this is text, not a checkpoint: it starts %s", sp_quote(start).text);
  }
  if (head.length <= 8)
    return sp_fail(rt, "cut short: %d bytes are too few for a checkpoint", (int)head.length);
  if (head.bytes[8] == '{' &&
      !sp_check_max_header(rt, "a safetensors header", sp_little_endian(head.bytes, 8)))
    return false;
  return sp_fail(
      rt, "this is not a safetensors, NumPy or PyTorch file, nor GGUF or ONNX, or its start is corrupt");
}
