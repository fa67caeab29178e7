#include "format/pickle.h"
#include "format/catalog.h"

#include <inttypes.h>

/* Of values made and items stored, which bounds both time and memory. A tensor takes about 30. */
#define MAX_VALUES 16000000
#define LONGEST_GLOBAL 200

/* The opcodes that protocols 2 to 5 use, by Python's names for them. */
enum {
  MARK = '(',
  STOP = '.',
  POP = '0',
  POP_MARK = '1',
  NONE = 'N',
  BININT = 'J',
  BININT1 = 'K',
  BININT2 = 'M',
  BINFLOAT = 'G',
  BINSTRING = 'T',
  SHORT_BINSTRING = 'U',
  BINUNICODE = 'X',
  BINBYTES = 'B',
  SHORT_BINBYTES = 'C',
  EMPTY_TUPLE = ')',
  TUPLE = 't',
  EMPTY_LIST = ']',
  APPEND = 'a',
  APPENDS = 'e',
  EMPTY_DICT = '}',
  SETITEM = 's',
  SETITEMS = 'u',
  BINGET = 'h',
  LONG_BINGET = 'j',
  BINPUT = 'q',
  LONG_BINPUT = 'r',
  GLOBAL = 'c',
  REDUCE = 'R',
  BUILD = 'b',
  BINPERSID = 'Q',
  PROTO = 0x80,
  NEWOBJ = 0x81,
  TUPLE1 = 0x85,
  TUPLE2 = 0x86,
  TUPLE3 = 0x87,
  NEWTRUE = 0x88,
  NEWFALSE = 0x89,
  LONG1 = 0x8A,
  SHORT_BINUNICODE = 0x8C,
  BINUNICODE8 = 0x8D,
  BINBYTES8 = 0x8E,
  EMPTY_SET = 0x8F,
  ADDITEMS = 0x90,
  FROZENSET = 0x91,
  STACK_GLOBAL = 0x93,
  MEMOIZE = 0x94,
  FRAME = 0x95,
  BYTEARRAY8 = 0x96,
};

typedef struct {
  SpRuntime *rt;
  SpScanner *scanner;
  int64_t start;
  SpPyTagOf tag_of;
  SpPickles *pickles;
  SpPyValue **stack; /* NULL is a mark */
  int64_t height;
  SpPyValue **memo;
  int64_t memo_size;
} Machine;

static bool corrupt(const Machine *m, const char *problem) {
  return sp_fail(m->rt, "corrupt: the pickle has %s at byte %" PRId64, problem,
                 m->scanner->position - m->start);
}

static bool spend(const Machine *m, int64_t count) {
  return (m->pickles->spent += count) <= MAX_VALUES ||
         sp_fail(m->rt, "the pickle's values are past the limit of %d", MAX_VALUES);
}

static bool read_number(const Machine *m, int width, uint64_t *number) {
  char bytes[8];
  if (!sp_scan(m->rt, m->scanner, bytes, width)) return false;
  *number = sp_little_endian(bytes, width);
  return true;
}

static bool push(Machine *m, SpPyValue *value) {
  SpPyValue **stack = spend(m, 1) ? sp_grow(m->rt, m->stack, m->height + 1, sizeof(SpPyValue *)) : NULL;
  if (!stack) return false;
  m->stack = stack;
  stack[m->height++] = value;
  return true;
}

static SpPyValue *make(const Machine *m, SpPyKind kind) {
  SpPyValue *value = sp_alloc_zeroed(m->rt, 1, sizeof *value);
  if (!value) return NULL;
  value->kind = kind;
  value->older = m->pickles->newest;
  return m->pickles->newest = value;
}

static SpPyValue *push_new(Machine *m, SpPyKind kind) {
  SpPyValue *value = make(m, kind);
  return value && push(m, value) ? value : NULL;
}

static bool push_scalar(Machine *m, SpScalar scalar) {
  SpPyValue *value = push_new(m, SP_PY_SCALAR);
  if (value) value->scalar = scalar;
  return value;
}

/* The top `count` values, or NULL if a mark or the bottom comes first. */
static SpPyValue **top(const Machine *m, int64_t count) {
  bool present = m->stack && count <= m->height;
  for (int64_t i = 1; present && i <= count; i++) present = m->stack[m->height - i];
  return present || corrupt(m, "too few values") ? m->stack + m->height - count : NULL;
}

/* Takes the latest mark out from under the values above it, and counts them. */
static bool unmark(Machine *m, int64_t *count) {
  int64_t at = m->height - 1;
  while (at >= 0 && m->stack[at]) at--;
  if (at < 0) return corrupt(m, "no mark");
  *count = --m->height - at;
  memmove(m->stack + at, m->stack + at + 1, (size_t)*count * sizeof(SpPyValue *));
  return true;
}

static bool extend(const Machine *m, SpPyValue *container, SpPyValue *const *items, int64_t count) {
  if (count == 0) return true;
  SpPyValue **grown = sp_grow(m->rt, container->items, container->count + count, sizeof(SpPyValue *));
  if (!grown) return false;
  memcpy(grown + container->count, items, (size_t)count * sizeof(SpPyValue *));
  container->items = grown;
  container->count += (int32_t)count;
  return true;
}

/* Replaces the top `count` values by a new one that holds them. */
static bool wrap(Machine *m, SpPyKind kind, int64_t count) {
  if (count == 0) return push_new(m, kind);
  SpPyValue **items = top(m, count), *container = items ? make(m, kind) : NULL;
  if (!container || !extend(m, container, items, count)) return false;
  m->height -= count;
  return push(m, container);
}

/* Moves the top `count` values into the one below them. */
static bool store(Machine *m, SpPyKind kind, int64_t count) {
  SpPyValue **values = top(m, count + 1);
  if (!values) return false;
  if (values[0]->kind != kind || (kind == SP_PY_DICT && count % 2))
    return corrupt(m, "items for what cannot hold them");
  m->height -= count;
  return extend(m, values[0], values + 1, count);
}

static bool load_integer(Machine *m, int width) {
  uint64_t bits = 0;
  return read_number(m, width, &bits) &&
         push_scalar(m, sp_integer(width == 4 ? (int32_t)bits : (int64_t)bits));
}

/* Two's complement of any length. One too large for an integer becomes the nearest float. */
static bool load_long(Machine *m) {
  uint64_t length = 0;
  unsigned char bytes[255];
  if (!read_number(m, 1, &length) || !sp_scan(m->rt, m->scanner, bytes, (int64_t)length)) return false;
  bool negative = length > 0 && bytes[length - 1] >= 0x80;
  uint64_t bits = negative ? UINT64_MAX : 0;
  double real = negative ? -1 : 0;
  for (uint64_t i = length; i-- > 0;) {
    bits = bits << 8 | bytes[i];
    real = real * 256 + bytes[i];
  }
  return push_scalar(m, length <= 8 ? sp_integer((int64_t)bits) : sp_real(real));
}

static bool load_float(Machine *m) {
  uint64_t bits = 0;
  double real = 0;
  if (!read_number(m, 8, &bits)) return false;
  bits = __builtin_bswap64(bits);
  memcpy(&real, &bits, sizeof real);
  return push_scalar(m, sp_real(real));
}

static bool load_string(Machine *m, SpPyKind kind, int width) {
  uint64_t length = 0;
  if (!read_number(m, width, &length) || !sp_check_header_size(m->rt, "a pickled string", length))
    return false;
  if ((int64_t)length > m->scanner->source->size - m->scanner->position)
    return sp_source_reaches(m->rt, m->scanner->source, m->scanner->position + (int64_t)length);
  SpPyValue *value = push_new(m, kind);
  if (!value) return false;
  value->bytes = sp_alloc(m->rt, (int64_t)length, 1);
  value->count = (int32_t)length;
  return value->bytes && sp_scan(m->rt, m->scanner, value->bytes, (int64_t)length);
}

static bool push_global(Machine *m, SpString name) {
  int tag = m->tag_of(m->rt, name);
  SpPyValue *value = tag ? push_new(m, SP_PY_GLOBAL) : NULL;
  if (value) value->tag = tag;
  return value;
}

static bool load_global(Machine *m) {
  char name[LONGEST_GLOBAL];
  size_t length = 0;
  for (int lines = 0; lines < 2; length++) {
    if (length == sizeof name) return corrupt(m, "an overlong name");
    if (!sp_scan(m->rt, m->scanner, name + length, 1)) return false;
    if (name[length] != '\n') continue;
    name[length] = '.';
    lines++;
  }
  return push_global(m, (SpString){name, length - 1});
}

static bool load_stack_global(Machine *m) {
  SpPyValue **parts = top(m, 2);
  if (!parts) return false;
  char name[LONGEST_GLOBAL];
  if (parts[0]->kind != SP_PY_TEXT || parts[1]->kind != SP_PY_TEXT ||
      parts[0]->count + parts[1]->count >= LONGEST_GLOBAL)
    return corrupt(m, "a bad name");
  SpString module = sp_py_text(parts[0]), member = sp_py_text(parts[1]);
  memcpy(name, module.bytes, module.length);
  name[module.length] = '.';
  memcpy(name + module.length + 1, member.bytes, member.length);
  m->height -= 2;
  return push_global(m, (SpString){name, module.length + 1 + member.length});
}

/* Python 2 gives a dictionary's class a list of pairs. */
static bool copy_items(const Machine *m, SpPyValue *container, const SpPyValue *from) {
  if (from->kind == container->kind)
    return spend(m, from->count) && extend(m, container, from->items, from->count);
  for (int32_t i = 0; from->kind == SP_PY_LIST && i < from->count; i++) {
    const SpPyValue *pair = from->items[i];
    if (pair->kind != SP_PY_LIST || pair->count != 2)
      return corrupt(m, "a dictionary made of other than pairs");
    if (!spend(m, 2) || !extend(m, container, pair->items, 2)) return false;
  }
  return true;
}

static bool load_call(Machine *m) {
  SpPyValue **parts = top(m, 2);
  if (!parts) return false;
  const SpPyValue *global = parts[0], *arguments = parts[1];
  if (global->kind != SP_PY_GLOBAL || arguments->kind != SP_PY_LIST)
    return corrupt(m, "a call of what is no class");
  if (global->tag >= SP_PY_FIRST_TAG) return wrap(m, SP_PY_CALL, 2);
  m->height -= 2;
  SpPyValue *container = push_new(m, global->tag == SP_PY_DICT_CLASS ? SP_PY_DICT : SP_PY_LIST);
  return container &&
         (arguments->count == 0 || copy_items(m, container, arguments->items[arguments->count - 1]));
}

/* Python numbers the memo's places in order, from 0 or 1. */
static bool memoize(Machine *m, uint64_t place) {
  SpPyValue **value = top(m, 1);
  if (!value) return false;
  if (place > (uint64_t)m->memo_size + 1) return corrupt(m, "a gap in its memo");
  SpPyValue **memo = spend(m, 1) ? sp_grow(m->rt, m->memo, (int64_t)place + 1, sizeof(SpPyValue *)) : NULL;
  if (!memo) return false;
  m->memo = memo;
  while (m->memo_size <= (int64_t)place) memo[m->memo_size++] = NULL;
  memo[place] = *value;
  return true;
}

static bool recall(Machine *m, uint64_t place) {
  return place < (uint64_t)m->memo_size && m->memo[place] ? push(m, m->memo[place])
                                                          : corrupt(m, "a reference to nothing");
}

static bool drop(Machine *m, int64_t count) {
  if (!top(m, count)) return false;
  m->height -= count;
  return true;
}

static bool execute(Machine *m, int opcode) {
  uint64_t number = 0;
  int64_t count = 0;
  switch (opcode) {
  case PROTO: return read_number(m, 1, &number);
  case FRAME: return read_number(m, 8, &number);
  case MARK: return push(m, NULL);
  case POP: return drop(m, 1);
  case POP_MARK: return unmark(m, &count) && drop(m, count);
  case NONE: return push_new(m, SP_PY_NONE);
  case NEWTRUE:
  case NEWFALSE: return push_scalar(m, sp_boolean(opcode == NEWTRUE));
  case BININT1: return load_integer(m, 1);
  case BININT2: return load_integer(m, 2);
  case BININT: return load_integer(m, 4);
  case LONG1: return load_long(m);
  case BINFLOAT: return load_float(m);
  case SHORT_BINSTRING:
  case SHORT_BINUNICODE: return load_string(m, SP_PY_TEXT, 1);
  case BINSTRING:
  case BINUNICODE: return load_string(m, SP_PY_TEXT, 4);
  case BINUNICODE8: return load_string(m, SP_PY_TEXT, 8);
  case SHORT_BINBYTES: return load_string(m, SP_PY_BYTES, 1);
  case BINBYTES: return load_string(m, SP_PY_BYTES, 4);
  case BINBYTES8:
  case BYTEARRAY8: return load_string(m, SP_PY_BYTES, 8);
  case EMPTY_TUPLE:
  case EMPTY_LIST:
  case EMPTY_SET: return push_new(m, SP_PY_LIST);
  case EMPTY_DICT: return push_new(m, SP_PY_DICT);
  case TUPLE1:
  case TUPLE2:
  case TUPLE3: return wrap(m, SP_PY_LIST, opcode - TUPLE1 + 1);
  case TUPLE:
  case FROZENSET: return unmark(m, &count) && wrap(m, SP_PY_LIST, count);
  case APPEND: return store(m, SP_PY_LIST, 1);
  case APPENDS:
  case ADDITEMS: return unmark(m, &count) && store(m, SP_PY_LIST, count);
  case SETITEM: return store(m, SP_PY_DICT, 2);
  case SETITEMS: return unmark(m, &count) && store(m, SP_PY_DICT, count);
  case BINPUT:
  case LONG_BINPUT: return read_number(m, opcode == BINPUT ? 1 : 4, &number) && memoize(m, number);
  case MEMOIZE: return memoize(m, (uint64_t)m->memo_size);
  case BINGET:
  case LONG_BINGET: return read_number(m, opcode == BINGET ? 1 : 4, &number) && recall(m, number);
  case GLOBAL: return load_global(m);
  case STACK_GLOBAL: return load_stack_global(m);
  case REDUCE:
  case NEWOBJ: return load_call(m);
  case BUILD:
    return top(m, 2) && drop(m, 1); /* attributes, such as a state_dict's _metadata, are not items */
  case BINPERSID: return wrap(m, SP_PY_PERSISTENT, 1);
  default: return corrupt(m, "an unsupported opcode");
  }
}

static SpPyValue *run(Machine *m) {
  for (uint64_t opcode = 0; read_number(m, 1, &opcode);) {
    if (opcode == STOP) return top(m, 1) ? m->stack[m->height - 1] : NULL;
    if (!execute(m, (int)opcode) ||
        !sp_check_header_size(m->rt, "a pickle", (uint64_t)(m->scanner->position - m->start)))
      break;
  }
  return NULL;
}

SpPyValue *sp_unpickle(SpRuntime *rt, SpScanner *scanner, SpPyTagOf tag_of, SpPickles *pickles) {
  Machine m = {
      .rt = rt, .scanner = scanner, .start = scanner->position, .tag_of = tag_of, .pickles = pickles};
  SpPyValue *value = run(&m);
  sp_free(rt, m.stack);
  sp_free(rt, m.memo);
  return value;
}

void sp_pickles_clear(SpRuntime *rt, SpPickles *pickles) {
  for (SpPyValue *value = pickles->newest, *older = NULL; value; value = older) {
    older = value->older;
    if (value->kind >= SP_PY_LIST) sp_free(rt, value->items);
    if (value->kind == SP_PY_TEXT || value->kind == SP_PY_BYTES) sp_free(rt, value->bytes);
    sp_free(rt, value);
  }
  *pickles = (SpPickles){0};
}
