#include "format/pickle/text.h"
#include "format/pickle/numpy.h"
#include "format/pickle/torch.h"
#include "io/limits.h"

#define MAX_DIGIT_GROUPS 140 /* of nine digits, for the longest SP_PY_LONG */
#define MAX_KEY_LENGTH 1000  /* of a key that is not a text */
#define MAX_KEY_DEPTH 4

void sp_append_digits(SpText *text, const unsigned char *bytes, int64_t count) {
  const uint32_t base = 1000000000;
  uint32_t groups[MAX_DIGIT_GROUPS] = {0};
  int used = 1;
  bool negative = bytes[count - 1] >= 0x80;
  /* A negative number's magnitude is its complement, plus one in a last round. */
  for (int64_t i = count - 1; i >= -negative; i--) {
    uint64_t carry = i < 0 ? 1 : negative ? 0xFF - bytes[i] : bytes[i];
    for (int g = 0; g < used; g++) {
      carry += (uint64_t)groups[g] * (i < 0 ? 1 : 256);
      groups[g] = (uint32_t)(carry % base);
      carry /= base;
    }
    if (carry) groups[used++] = (uint32_t)carry;
  }
  sp_appendf(text, "%s%" PRIu32, negative ? "-" : "", groups[--used]);
  while (used > 0) sp_appendf(text, "%09" PRIu32, groups[--used]);
}

SpPyValue *sp_py_wrapped_value(const SpPyValue *object) {
  SpPyValue *first = sp_py_argument(object, 0);
  bool plain = sp_py_is(first, SP_PY_TEXT) || sp_py_is(first, SP_PY_SCALAR) || sp_py_is(first, SP_PY_LONG);
  bool alone = plain && !sp_py_argument(object, 1) && !object->items[SP_PY_LIST_ITEMS] &&
               !object->items[SP_PY_DICT_ITEMS] && !object->items[SP_PY_STATE];
  return alone ? first : NULL;
}

SpString sp_py_class_name(const SpPyValue *value) {
  if (sp_is_torch_tensor(value)) return sp_string("torch.Tensor");
  if (sp_is_pickled_array(value)) return sp_string("numpy.ndarray");
  const SpPyValue *callable = sp_py_part(value, SP_PY_CALLABLE);
  return sp_py_is(callable, SP_PY_GLOBAL) ? sp_py_text(callable) : sp_string("builtins.object");
}

static bool append_key(SpText *text, const SpPyValue *key, int depth) {
  if (key && key->kind == SP_PY_OBJECT) key = sp_py_wrapped_value(key);
  if (!key || depth > MAX_KEY_DEPTH || key->count > MAX_KEY_LENGTH || text->length > MAX_KEY_LENGTH)
    return false;
  switch (key->kind) {
  case SP_PY_NONE: sp_appendf(text, "None"); return true;
  case SP_PY_SCALAR:
    if (key->scalar.kind == SP_BOOLEAN)
      sp_appendf(text, key->scalar.integer ? "True" : "False");
    else
      sp_append(text, sp_string(sp_exact_text(key->scalar).text));
    return true;
  case SP_PY_LONG: sp_append_digits(text, (const unsigned char *)key->bytes, key->count); return true;
  case SP_PY_TEXT:
  case SP_PY_GLOBAL: {
    SpString quote = sp_string(depth > 0 && key->kind == SP_PY_TEXT ? "'" : "");
    sp_append(text, quote);
    sp_append(text, sp_py_text(key));
    sp_append(text, quote);
    return true;
  }
  case SP_PY_LIST:
    sp_append(text, sp_string("("));
    for (int64_t i = 0; i < key->count; i++) {
      sp_append(text, sp_string(i ? ", " : ""));
      if (!append_key(text, key->items[i], depth + 1)) return false;
    }
    sp_append(text, sp_string(key->count == 1 ? ",)" : ")"));
    return true;
  default: return false;
  }
}

SpString sp_py_key(const SpPyValue *key, int64_t position, SpText *room) {
  if (sp_py_is(key, SP_PY_TEXT)) return sp_py_text(key);
  room->length = 0;
  if (!append_key(room, key, 0)) {
    room->length = 0;
    sp_append(room, sp_string(sp_exact_text(sp_integer(position)).text));
  }
  return room->failed ? sp_string("") : (SpString){room->bytes, room->length};
}

void sp_append_device_or_path(SpText *text, const SpPyValue *object) {
  int64_t index = 0;
  const SpPyValue *part = NULL;
  for (int64_t i = 0; (part = sp_py_argument(object, i)) && text->length <= SP_MAX_HEADER; i++) {
    if (sp_py_size(part, &index)) sp_appendf(text, ":%" PRId64, index);
    if (part->kind != SP_PY_TEXT || part->count == 0) return;
    if (text->length > 0 && !strchr("/\\", text->bytes[text->length - 1])) sp_append(text, sp_string("/"));
    sp_append(text, sp_py_text(part));
  }
}
