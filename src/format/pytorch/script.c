/* A TorchScript archive has the source of each class as text. Its head says which attributes of a module are
 * in the state_dict, and we read nothing else of it:
 *
 *   class BatchNorm2d(Module):
 *     __parameters__ = ["weight", "bias", ]
 *     __buffers__ = ["running_mean", "running_var", "num_batches_tracked", ]
 */
#include "format/blob.h"
#include "format/pytorch/pytorch.h"
#include "io/limits.h"

/* The rest of the text after `start`, if it starts so. */
static bool accept(SpString *text, SpString start) {
  if (text->length < start.length || memcmp(text->bytes, start.bytes, start.length) != 0) return false;
  *text = (SpString){text->bytes + start.length, text->length - start.length};
  return true;
}

/* What comes before the next `end`, which is then passed. */
static SpString take_until(SpString *text, char end) {
  const char *found = memchr(text->bytes, end, text->length);
  SpString taken = {text->bytes, found ? (size_t)(found - text->bytes) : text->length};
  size_t passed = taken.length + (found != NULL);
  *text = (SpString){text->bytes + passed, text->length - passed};
  return taken;
}

static bool add_quoted(SpRuntime *rt, SpNames *names, SpString list) {
  for (take_until(&list, '"'); list.length > 0; take_until(&list, '"')) {
    SpString name = take_until(&list, '"');
    if (sp_names_find(names, name) < 0 && !sp_names_add(rt, names, name)) return false;
  }
  return true;
}

/* Leaves `weights` NULL, so that every tensor counts, if the class does not say. Before version 1.6 none did.
 */
static bool read_class(SpRuntime *rt, SpString code, SpString name, SpPyValue *global) {
  while (code.length > 0) {
    SpString line = take_until(&code, '\n');
    if (!accept(&line, sp_string("class ")) || !accept(&line, name) || !sp_starts_with(line, "(Module)"))
      continue;
    SpString parameters = take_until(&code, '\n'), buffers = take_until(&code, '\n');
    if (!sp_starts_with(parameters, "  __parameters__ = [") || !sp_starts_with(buffers, "  __buffers__ = ["))
      break;
    global->weights = sp_names_new(rt);
    return global->weights && add_quoted(rt, global->weights, parameters) &&
           add_quoted(rt, global->weights, buffers);
  }
  return true;
}

/* The class __torch__.a.b.Name is in code/__torch__/a/b.py. */
static bool find_code(SpRuntime *rt, const SpTorchArchive *archive, SpString module, int64_t *member) {
  char *path = sp_path(rt, "%.*s/py", (int)module.length, module.bytes);
  if (!path) return false;
  for (char *c = path; *c; c++) *c = (char)(*c == '.' ? '/' : *c == '/' ? '.' : *c);
  bool searched = sp_torch_find_member(rt, archive, "code/", sp_string(path), member);
  sp_free(rt, path);
  return searched;
}

bool sp_torch_script_read_classes(SpRuntime *rt, const SpTorchArchive *archive, SpPickles *pickles) {
  int64_t total = 0;
  for (SpPyValue *value = pickles->newest; value; value = value->older) {
    if (value->kind != SP_PY_GLOBAL || !sp_starts_with(sp_py_text(value), "__torch__.")) continue;
    SpString module = sp_py_text(value);
    while (module.bytes[--module.length] != '.') continue;
    SpString name = {module.bytes + module.length + 1, (size_t)value->count - module.length - 1};
    int64_t member = -1;
    if (!find_code(rt, archive, module, &member)) return false;
    if (member < 0) continue;
    SpBlob blob = sp_member_blob(archive->zip, member);
    blob.has_checksum = blob.checksum != 0;
    char *code = sp_check_max_header(rt, "TorchScript's source text", (uint64_t)(total += blob.size))
                     ? sp_read_blob(rt, &blob, blob.size)
                     : NULL;
    bool read = code && read_class(rt, (SpString){code, (size_t)blob.size}, name, value);
    sp_free(rt, code);
    if (!read) return false;
  }
  return true;
}
