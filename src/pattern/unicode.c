#include "pattern/unicode.h"
#include "base/checked.h"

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

static const struct {
  uint32_t first, last;
} symbols[] = {{0x80, 0xA9},     {0xAB, 0xB4},     {0xB6, 0xB9},     {0xBB, 0xBF},     {0xD7, 0xD7},
               {0xF7, 0xF7},     {0x2000, 0x2025}, {0x2027, 0x2070}, {0x2074, 0x207E}, {0x2080, 0x208F},
               {0x20A0, 0x20FF}, {0x2190, 0x2BFF}, {0x3000, 0x3004}, {0x3008, 0x3020}, {0xD800, 0xF8FF},
               {0xFE00, 0xFE6F}, {0xFEFF, 0xFF0F}, {0xFF1A, 0xFF20}, {0xFFE0, 0xFFFF}, {0x1F000, 0x1FBFF}};

bool sp_is_symbol(uint32_t code) {
  for (size_t i = 0; i < SP_COUNT_OF(symbols); i++)
    if (code >= symbols[i].first && code <= symbols[i].last) return true;
  return false;
}

int sp_columns_of(uint32_t code) {
  if (code >= 0x300 && code < 0x370) return 0;
  return 1 + ((code >= 0x2E80 && code < 0xA4D0) || (code >= 0xAC00 && code < 0xD7A4));
}
