/* Showing where in a pattern a fault lies. */
#include "pattern/pattern.h"
#include "pattern/unicode.h"

void sp_point_at(SpRuntime *rt, const SpPattern *pattern, int at) {
  enum { REACH = 120 }; /* of a long pattern, this many bytes are shown to either side */
  char shown[2 * REACH + 8];
  int length = 0, column = 0, next = 0;
  while (next < pattern->text_length && length < 2 * REACH) {
    uint32_t code = 0;
    int bytes = sp_decode_utf8(pattern->text + next, &code);
    bool printable = bytes > 0 && code >= ' ' && (code < 0x7F || code >= 0xA0);
    if (next >= at - REACH) {
      memcpy(shown + length, printable ? pattern->text + next : "?", printable ? (size_t)bytes : 1);
      length += printable ? bytes : 1;
      if (next < at) column += printable ? sp_columns_of(code) : 1;
    }
    next += bytes > 0 ? bytes : 1;
  }
  const char *before = at > REACH ? "[cut] " : "", *after = next < pattern->text_length ? " [cut]" : "";
  sp_report(rt, "%s\n  %s%.*s%s", rt->error.message, before, length, shown, after);
  if (at >= 0) sp_report(rt, "%s\n  %*s^", rt->error.message, (int)strlen(before) + column, "");
}
