#include "base/text.h"
#include "base/memory.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

/* Writes at most four bytes, and a terminator. */
static size_t escape(char *out, unsigned char byte) {
  if (byte == '\n') return (size_t)snprintf(out, 5, "\\n");
  if (byte == '"' || byte == '\\') return (size_t)snprintf(out, 5, "\\%c", byte);
  if (byte < ' ' || byte == 0x7F) return (size_t)snprintf(out, 5, "\\x%02X", byte);
  out[0] = (char)byte;
  out[1] = '\0';
  return 1;
}

SpPhrase sp_quote(SpString string) {
  SpPhrase phrase = {"\""};
  size_t length = 1, i = 0;
  for (; i < string.length && length < sizeof phrase.text - 16; i++) {
    unsigned char byte = (unsigned char)string.bytes[i];
    bool starts_character = (byte & 0xC0) != 0x80;
    if (length > 256 && starts_character) break;
    length += escape(phrase.text + length, byte);
  }
  snprintf(phrase.text + length, sizeof phrase.text - length, "%s\"", i < string.length ? "..." : "");
  return phrase;
}

SpPhrase sp_shape_text(int rank, const int64_t *shape) {
  SpPhrase phrase = {"["};
  size_t length = 1;
  int d = 0;
  for (; d < rank && length < sizeof phrase.text - 32; d++)
    length += (size_t)snprintf(phrase.text + length, 24, "%s%" PRId64, d ? "," : "", shape[d]);
  snprintf(phrase.text + length, sizeof phrase.text - length, "%s]", d < rank ? ",..." : "");
  return phrase;
}

SpPhrase sp_number_text(double value, int digits) {
  SpPhrase phrase = {"nan"};
  if (isnan(value)) return phrase;
  char local[64];
  snprintf(local, sizeof local, "%.*g", digits, value);
  char *out = phrase.text;
  for (const char *c = local; *c; c++) {
    if (strchr("0123456789+-einf", *c))
      *out++ = *c;
    else if (out > phrase.text && out[-1] != '.')
      *out++ = '.';
  }
  *out = '\0';
  return phrase;
}

int sp_decode_utf8(const char *text, uint32_t *code) {
  unsigned char lead = (unsigned char)*text;
  int length = lead < 0x80 ? 1 : lead < 0xC2 ? 0 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : lead < 0xF5 ? 4 : 0;
  *code = length == 1 ? lead : lead & (0x7Fu >> length);
  for (int i = 1; i < length; i++) {
    if ((text[i] & 0xC0) != 0x80) return 0;
    *code = *code << 6 | (text[i] & 0x3Fu);
  }
  return length;
}

/* Room for `extra` more bytes and a terminator, or NULL. */
static char *reserve(SpText *text, size_t extra) {
  char *bytes = text->failed ? NULL : sp_grow(text->rt, text->bytes, (int64_t)(text->length + extra + 1), 1);
  text->failed = !bytes;
  if (!bytes) return NULL;
  text->bytes = bytes;
  return bytes + text->length;
}

void sp_append(SpText *text, SpString string) {
  char *end = reserve(text, string.length);
  if (!end) return;
  memcpy(end, string.bytes, string.length);
  end[string.length] = '\0';
  text->length += string.length;
}

void sp_appendf(SpText *text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  size_t length = (size_t)vsnprintf(NULL, 0, format, arguments);
  va_end(arguments);
  char *end = reserve(text, length);
  if (!end) return;
  va_start(arguments, format);
  vsnprintf(end, length + 1, format, arguments);
  va_end(arguments);
  text->length += length;
}

void sp_append_escaped(SpText *text, SpString string) {
  for (size_t i = 0; i < string.length; i++) {
    char *end = reserve(text, 4);
    if (!end) return;
    text->length += escape(end, (unsigned char)string.bytes[i]);
  }
}
