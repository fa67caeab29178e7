#include "state/names.h"
#include "base/memory.h"

#define USUAL_NAME_BYTES 128

struct SpNames {
  int64_t references;
  int64_t count;
  SpText text;    /* every name, each followed by a zero */
  size_t *ends;   /* where each name's successor starts */
  int64_t *table; /* open addressing: index + 1, or 0 */
  size_t table_size;
  uint64_t seed; /* an address, so that a file cannot be prepared to make all its names collide */
};

SpNames *sp_names_new(SpRuntime *rt) {
  SpNames *names = sp_alloc(rt, 1, sizeof *names);
  if (names) *names = (SpNames){.references = 1, .text = {.rt = rt}, .seed = (uintptr_t)names};
  return names;
}

/* With `room` for more, so that the first addition does not move it all again. */
static void *duplicate(SpRuntime *rt, const void *items, size_t count, size_t room, size_t size) {
  void *copy = sp_alloc(rt, (int64_t)(count + room), size);
  return copy && count ? memcpy(copy, items, count * size) : copy;
}

SpNames *sp_names_copy(SpRuntime *rt, const SpNames *names) {
  SpNames *copy = sp_alloc(rt, 1, sizeof *copy);
  if (!copy) return NULL;
  *copy = *names;
  copy->references = 1;
  copy->text.bytes = duplicate(rt, names->text.bytes, names->text.length, USUAL_NAME_BYTES, 1);
  copy->ends = duplicate(rt, names->ends, (size_t)names->count, 1, sizeof *names->ends);
  copy->table = duplicate(rt, names->table, names->table_size, 0, sizeof *names->table);
  if (copy->text.bytes && copy->ends && copy->table) return copy;
  sp_names_release(rt, copy);
  return NULL;
}

SpNames *sp_names_retain(SpNames *names) {
  if (names) names->references++;
  return names;
}

void sp_names_release(SpRuntime *rt, SpNames *names) {
  if (!names || --names->references > 0) return;
  sp_free(rt, names->text.bytes);
  sp_free(rt, names->ends);
  sp_free(rt, names->table);
  sp_free(rt, names);
}

SpString sp_name_at(const SpNames *names, int64_t index) {
  size_t start = index ? names->ends[index - 1] : 0;
  return (SpString){names->text.bytes + start, names->ends[index] - start - 1};
}

/* Where the name is in the table, or where it would go. */
static int64_t *slot_of(const SpNames *names, SpString name) {
  uint64_t hash = names->seed;
  for (size_t i = 0; i < name.length; i++) {
    hash = (hash ^ (unsigned char)name.bytes[i]) * 0x9E3779B97F4A7C15;
    hash ^= hash >> 32;
  }
  for (;; hash++) {
    int64_t *slot = &names->table[hash & (names->table_size - 1)];
    if (!*slot || sp_same_string(sp_name_at(names, *slot - 1), name)) return slot;
  }
}

int64_t sp_names_find(const SpNames *names, SpString name) {
  return names->table_size ? *slot_of(names, name) - 1 : -1;
}

static bool make_room(SpRuntime *rt, SpNames *names) {
  size_t *ends = sp_grow(rt, names->ends, names->count + 1, sizeof *ends);
  if (!ends) return false;
  names->ends = ends;
  if (2 * (size_t)names->count < names->table_size) return true;
  size_t size = names->table_size ? 2 * names->table_size : 16;
  int64_t *table = sp_alloc_zeroed(rt, (int64_t)size, sizeof *table);
  if (!table) return false;
  sp_free(rt, names->table);
  names->table = table;
  names->table_size = size;
  for (int64_t i = 0; i < names->count; i++) *slot_of(names, sp_name_at(names, i)) = i + 1;
  return true;
}

bool sp_names_add(SpRuntime *rt, SpNames *names, SpString name) {
  if (!make_room(rt, names)) return false;
  int64_t *slot = slot_of(names, name);
  if (*slot) return sp_fail(rt, "duplicate name %s", sp_quote(name).text);
  sp_append(&names->text, name);
  sp_append(&names->text, (SpString){"", 1});
  if (names->text.failed) return false;
  names->ends[names->count++] = names->text.length;
  *slot = names->count;
  return true;
}

bool sp_names_equal(const SpNames *a, const SpNames *b) {
  if (a == b) return true;
  if (!a || !b || a->count != b->count || a->text.length != b->text.length) return false;
  return a->count == 0 || (memcmp(a->ends, b->ends, (size_t)a->count * sizeof *a->ends) == 0 &&
                           memcmp(a->text.bytes, b->text.bytes, a->text.length) == 0);
}

static bool is_digit(SpString s, size_t i) { return i < s.length && s.bytes[i] >= '0' && s.bytes[i] <= '9'; }

/* The run of digits at `*i`, without its leading zeros. Moves past it. */
static SpString take_number(SpString s, size_t *i) {
  while (s.bytes[*i] == '0' && is_digit(s, *i + 1)) ++*i;
  size_t start = *i;
  while (is_digit(s, *i)) ++*i;
  return (SpString){s.bytes + start, *i - start};
}

int sp_natural_order(SpString a, SpString b) {
  size_t i = 0, j = 0;
  while (i < a.length && j < b.length) {
    int order = 0;
    if (is_digit(a, i) && is_digit(b, j)) {
      SpString x = take_number(a, &i), y = take_number(b, &j);
      order = x.length == y.length ? memcmp(x.bytes, y.bytes, x.length) : x.length < y.length ? -1 : 1;
    } else {
      order = (unsigned char)a.bytes[i++] - (unsigned char)b.bytes[j++];
    }
    if (order) return order;
  }
  if (i < a.length || j < b.length) return i < a.length ? 1 : -1;
  /* They differ in leading zeros at most. */
  return a.length == b.length ? memcmp(a.bytes, b.bytes, a.length) : a.length < b.length ? -1 : 1;
}
