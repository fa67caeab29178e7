#include "io/utf8.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

bool sp_is_utf8(SpString text) {
  static const uint32_t min_of_length[] = {0, 0, 0x80, 0x800, 0x10000};
  for (size_t i = 0; i < text.length; i++) {
    if ((unsigned char)text.bytes[i] < 0x80) continue;
    char character[5] = {0};
    memcpy(character, text.bytes + i, text.length - i < 4 ? text.length - i : 4);
    uint32_t code = 0;
    int length = sp_decode_utf8(character, &code);
    bool surrogate = code >= 0xD800 && code <= 0xDFFF;
    if (length == 0 || code < min_of_length[length] || code > 0x10FFFF || surrogate) return false;
    i += (size_t)length - 1;
  }
  return true;
}

bool sp_check_utf8(SpRuntime *rt, SpString text) {
  return sp_is_utf8(text) || sp_fail(rt, "the text is not valid UTF-8, which the format requires");
}

bool sp_check_stored_name(SpRuntime *rt, SpString name) {
  if (memchr(name.bytes, 0, name.length)) return sp_fail(rt, "a name in a file cannot have a zero byte");
  return sp_check_utf8(rt, name);
}

SpPhrase sp_exact_text(SpScalar scalar) {
  SpPhrase phrase;
  if (scalar.kind == SP_FLOATING) {
    /* This trial is printed and read in the one locale, whichever that is. */
    int digits = 15;
    for (; digits < 17; digits++) {
      snprintf(phrase.text, sizeof phrase.text, "%.*g", digits, scalar.real);
      if (strtod(phrase.text, NULL) == scalar.real) break;
    }
    return sp_number_text(scalar.real, digits);
  }
  if (scalar.kind == SP_BOOLEAN)
    snprintf(phrase.text, sizeof phrase.text, "%s", scalar.integer ? "true" : "false");
  else
    snprintf(phrase.text, sizeof phrase.text, "%" PRId64, scalar.integer);
  return phrase;
}
