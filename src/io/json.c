#include "io/json.h"
#include "format/catalog.h"
#include "io/headroom.h"

#ifdef SP_HAVE_JANSSON

/* Room for a header of SP_MAX_ENTRIES entries. */
#define MAX_MEMORY ((int64_t)2 << 30)

/* jansson's buffer for a token starts with room for this many bytes, and doubles as needed. */
#define FIRST_TOKEN_ROOM 15
#define MAX_DOUBLINGS 32

/* What jansson allocates, generously, for each mark of the text's structure. */
enum { OBJECT_COST = 256, ARRAY_COST = 160, MEMBER_COST = 112, VALUE_COST = 64, BYTE_COST = 3 };

/* One pass over the text's structure, so that what is past a limit is refused before jansson builds it. */
static bool estimate_memory(SpRuntime *rt, const char *text, int64_t size, const char *what, int64_t *bytes) {
  int64_t total = BYTE_COST * size, members[SP_MAX_NESTING + 1] = {0};
  int depth = 0;
  for (int64_t i = 0; i < size; i++) {
    switch (text[i]) {
    case '"':
      /* The one member of a header that is not an entry. */
      if (depth == 1 && sp_starts_with((SpString){text + i, (size_t)(size - i)}, "\"__metadata__\""))
        members[depth]--;
      for (i++; i < size && text[i] != '"'; i++) i += text[i] == '\\';
      break;
    case '{':
    case '[':
      total += text[i] == '{' ? OBJECT_COST : ARRAY_COST;
      if (++depth > SP_MAX_NESTING)
        return sp_fail(rt, "%s nests past the limit of %d levels", what, SP_MAX_NESTING);
      members[depth] = 0;
      break;
    case '}':
    case ']': depth -= depth > 0; break;
    case ':':
      total += MEMBER_COST;
      if (++members[depth] > SP_MAX_ENTRIES)
        return sp_fail(rt, "%s has entries past the limit of %d", what, SP_MAX_ENTRIES);
      break;
    case ',': total += VALUE_COST; break;
    default: break;
    }
  }
  *bytes = total;
  return total <= MAX_MEMORY ||
         sp_fail(rt, "%s has so many values that it is past the limit of 2 GiB in memory", what);
}

typedef struct {
  const char *piece, *next, *end;
  const char *opening; /* the quote of the string that `next` is in, or NULL */
  size_t longest;      /* of the strings so far */
  bool at_longest;     /* whether the latest piece closed that string */
  bool stopped;
} Feed;

/* jansson's buffer for strings may have to double for a closing quote, which it cannot do without. */
static void meet_quote(Feed *feed) {
  if (!feed->opening) {
    feed->opening = feed->next;
    return;
  }
  const char *escapes = feed->next;
  while (escapes[-1] == '\\') escapes--;
  if ((feed->next - escapes) % 2) return;
  size_t length = (size_t)(feed->next - feed->opening);
  feed->opening = NULL;
  if (length <= feed->longest) return;
  feed->longest = length;
  feed->at_longest = true;
  sp_try_headroom(2 * length);
}

/* Whether the latest piece had a token longer than any before, for which that buffer may have grown. */
static bool may_have_grown(const Feed *feed) {
  if (feed->opening) return (size_t)(feed->next - feed->opening) > feed->longest;
  int word = 0;
  for (const char *c = feed->piece; c < feed->next && word < FIRST_TOKEN_ROOM - 1; c++)
    word = strchr("\":,[]{} \t\r\n", *c) ? 0 : word + 1;
  return feed->at_longest || word == FIRST_TOKEN_ROOM - 1;
}

/* jansson notices every failed allocation but that of this buffer: it then drops bytes, and carries on. So
 * the text goes to it in pieces that end before each quote, and stops if that may have happened. */
static size_t next_piece(void *piece, size_t room, void *context) {
  Feed *feed = context;
  feed->stopped |= errno == ENOMEM && may_have_grown(feed);
  if (feed->stopped || feed->next == feed->end) return 0;
  errno = 0;
  feed->at_longest = false;
  if (*feed->next == '"') meet_quote(feed);
  feed->stopped = errno == ENOMEM;
  if (feed->stopped) return 0;
  feed->piece = feed->next;
  size_t length = (size_t)sp_min(feed->end - feed->next, (int64_t)room);
  const char *quote = memchr(feed->next + 1, '"', length - 1);
  if (quote) length = (size_t)(quote - feed->next);
  memcpy(piece, feed->next, length);
  feed->next += length;
  return length;
}

static bool parse(SpRuntime *rt, const char *text, int64_t size, const char *what, SpJson *json) {
  int64_t bytes = 0;
  if (!estimate_memory(rt, text, size, what, &bytes) || !sp_charge(rt, bytes)) return false;
  json->charge = bytes;
  json_error_t error;
  /* malloc may leave ENOMEM when it succeeds in a second way. The heap has then grown, so another try gets
   * further. */
  for (int tries = 0; tries < MAX_DOUBLINGS; tries++) {
    Feed feed = {.piece = text, .next = text, .end = text + size};
    errno = 0;
    json->root = json_load_callback(next_piece, &feed, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
    if (!feed.stopped) break;
    json_decref(json->root);
    json->root = NULL;
    errno = ENOMEM;
  }
  if (!json->root)
    return sp_check_library_memory(rt) &&
           sp_fail(rt, "%s is not valid JSON: %s at byte %d", what, error.text, error.position);
  return json_is_object(json->root) || sp_fail(rt, "%s is not a JSON object", what);
}

bool sp_json_read(SpRuntime *rt, const SpSource *source, int64_t offset, uint64_t size, const char *what,
                  SpJson *json) {
  *json = (SpJson){0};
  char *text =
      sp_check_header_size(rt, what, size) ? sp_source_copy(rt, source, offset, (int64_t)size) : NULL;
  bool parsed = text && parse(rt, text, (int64_t)size, what, json);
  sp_free(rt, text);
  return parsed;
}

void sp_json_clear(SpRuntime *rt, SpJson *json) {
  json_decref(json->root);
  sp_refund(rt, json->charge);
  *json = (SpJson){0};
}

static int append_piece(const char *bytes, size_t length, void *text) {
  sp_append(text, (SpString){bytes, length});
  return 0;
}

bool sp_json_append(SpText *text, SpString string) {
  errno = 0;
  json_t *value = json_stringn_nocheck(string.bytes, string.length);
  bool written = value && json_dump_callback(value, append_piece, text, JSON_ENCODE_ANY) == 0;
  json_decref(value);
  if (written || text->failed) return !text->failed;
  return sp_check_library_memory(text->rt) &&
         sp_fail(text->rt, "the text is not valid UTF-8, which the format requires");
}

bool sp_json_append_key(SpText *text, SpString key) {
  if (memchr(key.bytes, 0, key.length)) return sp_fail(text->rt, "a name in a file cannot have a zero byte");
  return sp_json_append(text, key);
}

#endif
