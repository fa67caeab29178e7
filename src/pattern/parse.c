#include "pattern/pattern.h"
#include "pattern/unicode.h"

typedef struct {
  SpRuntime *rt;
  SpPattern *pattern;
  SpSide *side;
  int at;        /* the next byte to read */
  SpGroup *open; /* the group whose ")" has not come yet */
} Parser;

#define fail(parser, at, ...) sp_fail_at((parser)->rt, (parser)->pattern, at, __VA_ARGS__)

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

/* A word is a name, a number or an ellipsis, or else a mistake for one of them. */
static bool is_in_words(uint32_t code) {
  if (code < 0x80) return is_digit((char)code) || (code | 0x20) - 'a' < 26 || code == '_' || code == '.';
  return !sp_is_symbol(code);
}

static bool add_group(Parser *parser, int at) {
  SpSide *side = parser->side;
  if (side->group_count == (int)SP_COUNT_OF(side->groups))
    return fail(parser, at, "a side may have at most %d dimensions", SP_MAX_RANK);
  side->groups[side->group_count++] = (SpGroup){.at = at, .first = side->axis_count};
  return true;
}

static bool side_has(const SpSide *side, int axis) {
  for (int i = 0; i < side->axis_count; i++)
    if (side->axes[i] == axis) return true;
  return false;
}

static void put(Parser *parser, int axis) {
  SpSide *side = parser->side;
  side->axes[side->axis_count++] = axis;
  side->groups[side->group_count - 1].count++;
}

static bool put_new(Parser *parser, SpAxis axis) {
  SpPattern *pattern = parser->pattern;
  if (pattern->axis_count == SP_MAX_AXES)
    return fail(parser, axis.at, "a pattern may have at most %d axes", SP_MAX_AXES);
  pattern->axes[pattern->axis_count] = axis;
  put(parser, pattern->axis_count++);
  return true;
}

static bool on_left(const Parser *parser) { return parser->side == &parser->pattern->left; }

static bool read_ellipsis(Parser *parser, int at) {
  SpSide *side = parser->side;
  if (side->has_ellipsis) return fail(parser, at, "a side may have only one \"...\"");
  if (on_left(parser) && parser->open)
    return fail(parser, at, "on the left, \"...\" cannot be in parentheses");
  if (!on_left(parser) && !parser->pattern->left.has_ellipsis)
    return fail(parser, at, "\"...\" is on the right side but not on the left");
  side->has_ellipsis = true;
  side->groups[side->group_count - 1].spread = !parser->open;
  put(parser, SP_ELLIPSIS);
  return true;
}

static bool read_number(Parser *parser, int at, SpString word) {
  int64_t length = 0;
  for (size_t i = 0; i < word.length; i++) {
    if (!is_digit(word.bytes[i])) return fail(parser, at, "name %s starts with a digit", sp_quote(word).text);
    length = sp_min(length * 10 + (word.bytes[i] - '0'), SP_MAX_ELEMENTS + 1);
  }
  if (length == 1) return true;
  if (length == 0 || length > SP_MAX_ELEMENTS) return fail(parser, at, "a number must be from 1 to 2^48");
  SpPatternKind kind = parser->pattern->kind;
  if (kind == SP_PATTERN_REARRANGE || kind == (on_left(parser) ? SP_PATTERN_REPEAT : SP_PATTERN_REDUCE))
    return fail(parser, at,
                "a number other than 1 cannot be matched with the other side; name the axis, and give its "
                "length as in {n = %.*s}",
                (int)sp_min((int64_t)word.length, 20), word.bytes);
  return put_new(parser, (SpAxis){.at = at, .length = length});
}

static bool read_name(Parser *parser, int at, SpString name) {
  SpPatternKind kind = parser->pattern->kind;
  SpAxis fresh = {.at = at, .length = SP_UNKNOWN_LENGTH};
  if (kind == SP_PATTERN_SHAPE && sp_same_string(name, sp_string("_"))) return put_new(parser, fresh);
  if (name.bytes[0] == '_' || name.bytes[name.length - 1] == '_')
    return fail(parser, at, "name %s starts or ends with an underscore", sp_quote(name).text);

  int axis = sp_find_axis(parser->pattern, name);
  if (axis >= 0 && side_has(parser->side, axis))
    return fail(parser, at, "axis %s appears twice on one side; give each axis a name of its own",
                sp_quote(name).text);
  if (axis >= 0) {
    put(parser, axis);
    return true;
  }
  if (!on_left(parser) && kind != SP_PATTERN_REPEAT)
    return fail(parser, at,
                "axis %s is not on the left side; write 1 for a new axis of length 1, or use sp.rep",
                sp_quote(name).text);
  fresh.name_length = (int)name.length;
  return put_new(parser, fresh);
}

static bool read_word(Parser *parser) {
  const char *text = parser->pattern->text;
  int at = parser->at, length = 0, dots = 0;
  uint32_t code = 0;
  while ((length = sp_decode_utf8(text + parser->at, &code)) > 0 && is_in_words(code)) {
    dots += code == '.' || code == 0x2026;
    parser->at += length;
  }
  SpString word = {text + at, (size_t)(parser->at - at)};
  if (word.length == 0 && length == 0) return fail(parser, at, "the pattern is not UTF-8");
  if (word.length == 0)
    return fail(parser, at, "unexpected character %s", sp_quote((SpString){text + at, (size_t)length}).text);

  if (!parser->open && !add_group(parser, at)) return false;
  if (sp_same_string(word, sp_string("...")) || sp_same_string(word, sp_string("\xE2\x80\xA6")))
    return read_ellipsis(parser, at);
  if (dots > 0) return fail(parser, at, "dots must be \"...\", set apart from names");
  return is_digit(text[at]) ? read_number(parser, at, word) : read_name(parser, at, word);
}

static bool read_token(Parser *parser) {
  int at = parser->at;
  switch (parser->pattern->text[at]) {
  case ' ': break;
  case '(':
    if (parser->open) return fail(parser, at, "parentheses cannot be nested");
    if (!add_group(parser, at)) return false;
    parser->open = &parser->side->groups[parser->side->group_count - 1];
    break;
  case ')':
    if (!parser->open) return fail(parser, at, "this \")\" has no \"(\"");
    parser->open = NULL;
    break;
  default: return read_word(parser);
  }
  parser->at++;
  return true;
}

static bool at_end(const Parser *parser) { return parser->at == parser->pattern->text_length; }
static bool at_arrow(const Parser *parser) {
  return strncmp(parser->pattern->text + parser->at, "->", 2) == 0;
}

static bool read_side(Parser *parser, SpSide *side) {
  parser->side = side;
  while (!at_end(parser) && !at_arrow(parser))
    if (!read_token(parser)) return false;
  return !parser->open || fail(parser, parser->open->at, "this \"(\" is not closed");
}

static bool check_nothing_dropped(Parser *parser) {
  const SpPattern *pattern = parser->pattern;
  for (int g = 0; g < pattern->left.group_count; g++) {
    const SpGroup *group = &pattern->left.groups[g];
    for (int i = 0; i < group->count; i++) {
      int axis = pattern->left.axes[group->first + i];
      if (side_has(&pattern->right, axis)) continue;
      if (group->spread)
        return fail(parser, group->at, "\"...\" is not on the right side; add it there, or use sp.reduce");
      return fail(parser, pattern->axes[axis].at,
                  "axis %s is not on the right side; write 1 for an axis of length 1, or use sp.reduce",
                  sp_quote(sp_axis_name(pattern, axis)).text);
    }
  }
  return true;
}

static bool read_shape_pattern(Parser *parser) {
  SpSide *side = &parser->pattern->left;
  if (!read_side(parser, side)) return false;
  if (!at_end(parser)) return fail(parser, parser->at, "a shape has only one side, and no \"->\"");
  for (int g = 0; g < side->group_count; g++)
    if (side->groups[g].count > 1)
      return fail(parser, side->groups[g].at, "a dimension cannot be split here; give it one name");
  return true;
}

static bool read_pack_word(Parser *parser) {
  SpSide *side = parser->side;
  const char *text = parser->pattern->text;
  int at = parser->at;
  if (is_digit(text[at]) || text[at] == '.' || strncmp(text + at, "\xE2\x80\xA6", 3) == 0)
    return fail(parser, at, "expected a name or \"*\"");
  if (text[at] != '*') return read_word(parser);
  if (side->has_ellipsis) return fail(parser, at, "a pattern has only one \"*\"");
  parser->at++;
  return add_group(parser, at) && read_ellipsis(parser, at);
}

static bool read_pack_pattern(Parser *parser) {
  parser->side = &parser->pattern->left;
  while (!at_end(parser)) {
    if (parser->pattern->text[parser->at] == ' ')
      parser->at++;
    else if (!read_pack_word(parser))
      return false;
  }
  return parser->side->has_ellipsis ||
         fail(parser, -1, "expected a \"*\" for the dimensions that are packed");
}

static bool read_both_sides(Parser *parser) {
  if (!read_side(parser, &parser->pattern->left)) return false;
  if (at_end(parser)) return fail(parser, parser->at, "expected \"->\" and a right side");
  parser->at += 2;
  if (!read_side(parser, &parser->pattern->right)) return false;
  if (!at_end(parser)) return fail(parser, parser->at, "a pattern has only one \"->\"");
  return parser->pattern->kind == SP_PATTERN_REDUCE || check_nothing_dropped(parser);
}

size_t sp_pattern_size(SpString text) {
  return sizeof(SpPattern) + (text.length > SP_MAX_PATTERN_BYTES ? 0 : text.length) + 1;
}

bool sp_parse_pattern(SpRuntime *rt, SpPatternKind kind, SpString text, SpPattern *pattern) {
  if (text.length > SP_MAX_PATTERN_BYTES)
    return sp_fail(rt, "a pattern may have at most %d bytes, got %zu", SP_MAX_PATTERN_BYTES, text.length);
  memset(pattern, 0, sp_pattern_size(text));
  pattern->kind = kind;
  pattern->text_length = (int)text.length;
  memcpy(pattern->text, text.bytes, text.length);
  Parser parser = {.rt = rt, .pattern = pattern};
  if (kind == SP_PATTERN_PACK) return read_pack_pattern(&parser);
  return kind == SP_PATTERN_SHAPE ? read_shape_pattern(&parser) : read_both_sides(&parser);
}

int sp_find_axis(const SpPattern *pattern, SpString name) {
  for (int axis = 0; axis < pattern->axis_count && name.length > 0; axis++)
    if (sp_same_string(sp_axis_name(pattern, axis), name)) return axis;
  return -1;
}
