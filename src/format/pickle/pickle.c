#include "format/pickle/pickle.h"
#include "format/blob.h"
#include "format/pickle/opcodes.h"
#include "io/limits.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

/* Of values made and items stored, which bounds both time and memory. A tensor takes about 40. */
#define MAX_VALUES 16000000
#define MAX_GLOBAL 1000 /* bytes of a name, with one to end it */
#define MAX_LONG 512    /* bytes of an integer whose digits are kept */

/* A text is copied when it is read, again if it stands for bytes, and again if those are another pickle. */
#define MAX_COPIES 3

typedef struct {
  SpRuntime *rt;
  SpSource *source;
  SpScanner scanner;
  int64_t start;
  SpPickles *pickles;
  SpPyValue **stack; /* NULL is a mark */
  int64_t height;
  SpPyValue **memo;
  int64_t memo_size;
} Machine;

static bool corrupt(const Machine *m, const char *problem) {
  return sp_fail(m->rt, "corrupt: the pickle has %s at byte %" PRId64, problem,
                 m->scanner.position - m->start);
}

static bool spend(const Machine *m, int64_t count) {
  return (m->pickles->values += count) <= MAX_VALUES ||
         sp_fail(m->rt, "the pickle's values are past the limit of %d", MAX_VALUES);
}

/* Reads anything but the contents of a string, which do not count toward the limit on a pickle's size. */
static bool read_bytes(Machine *m, void *bytes, int64_t count) {
  return sp_check_max_header(m->rt, "a pickle", (uint64_t)(m->pickles->opcode_bytes += count)) &&
         sp_scan(m->rt, &m->scanner, bytes, count);
}

static bool read_number(Machine *m, int width, uint64_t *number) {
  char bytes[8];
  if (!read_bytes(m, bytes, width)) return false;
  *number = sp_little_endian(bytes, width);
  return true;
}

/* Reads a length, and checks that so many bytes follow. */
static bool read_length(Machine *m, int width, int64_t *length) {
  uint64_t number = 0;
  if (!read_number(m, width, &number)) return false;
  *length = number < INT64_MAX / 2 ? (int64_t)number : INT64_MAX / 2;
  return sp_source_reaches(m->rt, m->source, m->scanner.position + *length);
}

/* Appends a line to `text`, which holds MAX_GLOBAL bytes, with `end` in the place of its newline. */
static bool read_line(Machine *m, char *text, size_t *length, char end) {
  do {
    if (*length == MAX_GLOBAL) return corrupt(m, "an overlong name");
    if (!read_bytes(m, text + *length, 1)) return false;
  } while (text[(*length)++] != '\n');
  text[*length - 1] = end;
  return true;
}

static char *alloc_copy(const Machine *m, int64_t count) {
  bool allowed =
      (m->pickles->copied_bytes += count) <= MAX_COPIES * m->pickles->source->size + SP_MAX_HEADER ||
      corrupt(m, "the same long text again and again");
  return allowed ? sp_alloc(m->rt, count, 1) : NULL;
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
  container->count += count;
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

/* Moves the top `count` values into the one below them, which is of this kind or an object. */
static bool store(Machine *m, SpPyKind kind, int64_t count) {
  SpPyValue **values = top(m, count + 1);
  if (!values) return false;
  SpPyValue *container = values[0];
  if (container->kind == SP_PY_OBJECT) {
    SpPyValue **part = &container->items[kind == SP_PY_DICT ? SP_PY_DICT_ITEMS : SP_PY_LIST_ITEMS];
    if (!*part) *part = make(m, kind);
    if (!(container = *part)) return false;
  }
  if (container->kind != kind || (kind == SP_PY_DICT && count % 2))
    return corrupt(m, "items for what cannot hold them");
  m->height -= count;
  return extend(m, container, values + 1, count);
}

/* With `count` bytes for the caller to fill. */
static SpPyValue *push_string(Machine *m, SpPyKind kind, int64_t count) {
  SpPyValue *value = push_new(m, kind);
  if (!value || !(value->bytes = alloc_copy(m, count))) return NULL;
  value->count = count;
  return value;
}

static bool load_integer(Machine *m, int width) {
  uint64_t bits = 0;
  return read_number(m, width, &bits) &&
         push_scalar(m, sp_integer(width == 4 ? (int32_t)bits : (int64_t)bits));
}

/* The two's complement of a line of digits, which takes less than half as many bytes. */
static bool push_text_long(Machine *m, const char *text, size_t length) {
  SpPyValue *value = push_string(m, SP_PY_LONG, (int64_t)length / 2 + 1);
  if (!value) return false;
  memset(value->bytes, 0, (size_t)value->count);
  int sign = *text == '-' ? -1 : 1;
  for (const char *c = text; *c; c++) {
    if (*c < '0' || *c > '9') continue;
    int carry = sign * (*c - '0');
    for (int64_t i = 0; i < value->count; i++) {
      carry += 10 * (unsigned char)value->bytes[i];
      value->bytes[i] = (char)(carry & 0xFF);
      carry >>= 8;
    }
  }
  return true;
}

/* Protocol 1 writes booleans, and integers of more than 32 bits, as a line of digits. So does Python 2. */
static bool load_text_integer(Machine *m) {
  char text[MAX_GLOBAL], *end = NULL;
  size_t length = 0;
  if (!read_line(m, text, &length, '\0')) return false;
  if (strcmp(text, "00") == 0 || strcmp(text, "01") == 0) return push_scalar(m, sp_boolean(text[1] == '1'));
  errno = 0;
  long long integer = strtoll(text, &end, 10);
  if (end == text || end[*end == 'L']) return corrupt(m, "a bad integer");
  return errno ? push_text_long(m, text, length) : push_scalar(m, sp_integer(integer));
}

static bool load_long(Machine *m, int width) {
  int64_t length = 0;
  if (!read_length(m, width, &length)) return false;
  if (length > 8 && length <= MAX_LONG) {
    SpPyValue *value = push_string(m, SP_PY_LONG, length);
    return value && read_bytes(m, value->bytes, length);
  }
  int top_bytes = (int)sp_min(length, 8);
  uint64_t bits = 0;
  m->scanner.position += length - top_bytes;
  if (!read_number(m, top_bytes, &bits)) return false;
  bool negative = top_bytes > 0 && bits >> (8 * top_bytes - 1);
  if (length > MAX_LONG) return push_scalar(m, sp_real(negative ? -INFINITY : INFINITY));
  if (negative && top_bytes < 8) bits |= UINT64_MAX << 8 * top_bytes;
  return push_scalar(m, sp_integer((int64_t)bits));
}

static bool load_float(Machine *m) {
  uint64_t bits = 0;
  double real = 0;
  if (!read_number(m, 8, &bits)) return false;
  bits = __builtin_bswap64(bits);
  memcpy(&real, &bits, sizeof real);
  return push_scalar(m, sp_real(real));
}

static bool load_text(Machine *m, int width) {
  int64_t length = 0;
  SpPyValue *value = read_length(m, width, &length) ? push_string(m, SP_PY_TEXT, length) : NULL;
  if (!value) return false;
  value->offset = m->scanner.position;
  return sp_scan(m->rt, &m->scanner, value->bytes, length);
}

/* Takes a reference of its own to `source`. */
static bool push_bytes(Machine *m, SpSource *source, int64_t offset, int64_t count) {
  SpPyValue *value = push_new(m, SP_PY_BYTES);
  if (!value) return false;
  source->references++;
  value->source = source;
  value->offset = offset;
  value->count = count;
  return true;
}

static bool load_bytes(Machine *m, int width) {
  int64_t length = 0;
  if (!read_length(m, width, &length)) return false;
  m->scanner.position += length;
  return push_bytes(m, m->source, m->scanner.position - length, length);
}

static bool push_latin1(Machine *m, SpString text) {
  char *bytes = alloc_copy(m, (int64_t)text.length);
  int64_t count = 0;
  for (size_t i = 0; bytes && i < text.length; i++) {
    unsigned char byte = (unsigned char)text.bytes[i];
    if (byte >= 0x80 && i + 1 < text.length) byte = (unsigned char)(byte << 6 | (text.bytes[++i] & 0x3F));
    bytes[count++] = (char)byte;
  }
  SpSource *source = sp_source_adopt(m->rt, bytes, count);
  bool pushed = source && push_bytes(m, source, 0, count);
  sp_source_release(m->rt, source);
  return pushed;
}

static bool push_global(Machine *m, SpString name) {
  SpPyValue *value = push_string(m, SP_PY_GLOBAL, (int64_t)name.length);
  if (!value) return false;
  memcpy(value->bytes, name.bytes, name.length);
  value->tag = (int16_t)sp_py_tag(name);
  return true;
}

static bool load_global(Machine *m) {
  char name[MAX_GLOBAL];
  size_t length = 0;
  return read_line(m, name, &length, '.') && read_line(m, name, &length, '\0') &&
         push_global(m, (SpString){name, length - 1});
}

static bool load_stack_global(Machine *m) {
  SpPyValue **parts = top(m, 2);
  if (!parts) return false;
  char name[MAX_GLOBAL];
  if (parts[0]->kind != SP_PY_TEXT || parts[1]->kind != SP_PY_TEXT ||
      parts[0]->count + parts[1]->count + 1 >= MAX_GLOBAL)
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
  for (int64_t i = 0; from->kind == SP_PY_LIST && i < from->count; i++) {
    const SpPyValue *pair = from->items[i];
    if (pair->kind != SP_PY_LIST || pair->count != 2)
      return corrupt(m, "a dictionary made of other than pairs");
    if (!spend(m, 2) || !extend(m, container, pair->items, 2)) return false;
  }
  return true;
}

static bool push_object(Machine *m, SpPyValue *callable, SpPyValue *arguments, int tag) {
  SpPyValue *object = spend(m, SP_PY_PARTS) ? push_new(m, SP_PY_OBJECT) : NULL;
  if (!object) return false;
  object->tag = (int16_t)tag;
  return extend(m, object, (SpPyValue *[SP_PY_PARTS]){callable, arguments}, SP_PY_PARTS);
}

/* Before version 1.6, PyTorch saved a module's class as ("module", class, its file, its source). */
static SpPyValue *class_of(SpPyValue *value) {
  return sp_py_is(value, SP_PY_PERSISTENT) ? sp_py_item(value->items[0], 1) : value;
}

/* Makes the object that later protocols would: the value of its base class is its items, or its arguments. */
static bool reconstruct(Machine *m, const SpPyValue *arguments) {
  SpPyValue *class = class_of(sp_py_item(arguments, 0)), *base = sp_py_item(arguments, 1),
            *value = sp_py_item(arguments, 2);
  if (!sp_py_is(class, SP_PY_GLOBAL) || !value) return corrupt(m, "a call of what is no class");
  int part = base->tag == SP_PY_DICT_CLASS   ? SP_PY_DICT_ITEMS
             : base->tag == SP_PY_LIST_CLASS ? SP_PY_LIST_ITEMS
                                             : SP_PY_ARGUMENTS;
  bool is_tuple = part == SP_PY_ARGUMENTS && value->kind == SP_PY_LIST;
  bool is_plain = part == SP_PY_ARGUMENTS && !is_tuple && value->kind != SP_PY_NONE;
  SpPyValue *own = is_tuple ? value : make(m, SP_PY_LIST);
  if (!own || !extend(m, own, &value, is_plain) || !push_object(m, class, own, SP_PY_FOREIGN)) return false;
  if (part != SP_PY_ARGUMENTS && value->count > 0) m->stack[m->height - 1]->items[part] = value;
  return true;
}

static bool load_call(Machine *m) {
  SpPyValue **parts = top(m, 2);
  if (!parts) return false;
  SpPyValue *callable = class_of(parts[0]), *arguments = parts[1], *first = sp_py_item(arguments, 0);
  m->height -= 2;
  if (!(sp_py_is(callable, SP_PY_GLOBAL) || sp_py_is(callable, SP_PY_OBJECT)) ||
      arguments->kind != SP_PY_LIST)
    return corrupt(m, "a call of what is no class");
  int tag = callable->kind == SP_PY_GLOBAL ? callable->tag : SP_PY_FOREIGN;
  switch (tag) {
  case SP_PY_DICT_CLASS:
  case SP_PY_LIST_CLASS: {
    SpPyValue *container = push_new(m, tag == SP_PY_DICT_CLASS ? SP_PY_DICT : SP_PY_LIST);
    return container && (!first || copy_items(m, container, arguments->items[arguments->count - 1]));
  }
  case SP_PY_BYTES_CLASS:
  case SP_PY_ENCODE:
    if (sp_py_is(first, SP_PY_BYTES)) return push(m, first);
    return push_latin1(m, sp_py_is(first, SP_PY_TEXT) ? sp_py_text(first) : sp_string(""));
  case SP_PY_RECONSTRUCTOR: return reconstruct(m, arguments);
  case SP_PY_WRAPPER: return first ? push(m, first) : push_object(m, callable, arguments, SP_PY_OTHER_TENSOR);
  default: return push_object(m, callable, arguments, tag >= SP_PY_ELEMENT_TYPE ? SP_PY_FOREIGN : tag);
  }
}

/* The keywords go where the items of a dictionary would. */
static bool load_call_with_keywords(Machine *m) {
  SpPyValue **parts = top(m, 3);
  if (!parts) return false;
  SpPyValue *keywords = m->stack[--m->height];
  if (keywords->kind != SP_PY_DICT) return corrupt(m, "keywords that are no dictionary");
  if (!load_call(m)) return false;
  SpPyValue *object = m->stack[m->height - 1];
  if (object->kind == SP_PY_OBJECT) object->items[SP_PY_DICT_ITEMS] = keywords;
  return true;
}

/* Only objects keep their state. That of a dictionary, such as a state_dict's _metadata, is not its items. */
static bool load_state(Machine *m) {
  SpPyValue **parts = top(m, 2);
  if (!parts) return false;
  if (parts[0]->kind == SP_PY_OBJECT) parts[0]->items[SP_PY_STATE] = parts[1];
  m->height--;
  return true;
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
  case DUP: return top(m, 1) && push(m, m->stack[m->height - 1]);
  case POP_MARK: return unmark(m, &count) && drop(m, count);
  case NONE: return push_new(m, SP_PY_NONE);
  case NEWTRUE:
  case NEWFALSE: return push_scalar(m, sp_boolean(opcode == NEWTRUE));
  case BININT1: return load_integer(m, 1);
  case BININT2: return load_integer(m, 2);
  case BININT: return load_integer(m, 4);
  case TEXT_INT:
  case TEXT_LONG: return load_text_integer(m);
  case LONG1: return load_long(m, 1);
  case LONG4: return load_long(m, 4);
  case BINFLOAT: return load_float(m);
  case SHORT_BINSTRING:
  case SHORT_BINUNICODE: return load_text(m, 1);
  case BINSTRING:
  case BINUNICODE: return load_text(m, 4);
  case BINUNICODE8: return load_text(m, 8);
  case SHORT_BINBYTES: return load_bytes(m, 1);
  case BINBYTES: return load_bytes(m, 4);
  case BINBYTES8:
  case BYTEARRAY8: return load_bytes(m, 8);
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
  case NEWOBJ_EX: return load_call_with_keywords(m);
  case OBJ: /* a class of Python 2's old kind, and its arguments */
    return unmark(m, &count) && wrap(m, SP_PY_LIST, sp_max(count - 1, 0)) && load_call(m);
  case BUILD: return load_state(m);
  case BINPERSID: return wrap(m, SP_PY_PERSISTENT, 1);
  default:
    return opcode && strchr("dglpFPSV", opcode)
               ? sp_fail(m->rt, "this pickle has protocol 0, and statepack reads protocols 1 to 5")
               : corrupt(m, "an unsupported opcode");
  }
}

static SpPyValue *run(Machine *m) {
  for (uint64_t opcode = 0; read_number(m, 1, &opcode);) {
    if (opcode == STOP) return top(m, 1) ? m->stack[m->height - 1] : NULL;
    if (!execute(m, (int)opcode)) break;
  }
  return NULL;
}

SpPyValue *sp_unpickle(SpRuntime *rt, SpSource *source, int64_t *offset, SpPickles *pickles) {
  if (!pickles->source) {
    pickles->source = source;
    source->references++;
  }
  Machine m = {rt, source, {.source = source, .position = *offset}, .start = *offset, .pickles = pickles};
  SpPyValue *value = run(&m);
  *offset = m.scanner.position;
  sp_free(rt, m.stack);
  sp_free(rt, m.memo);
  return value;
}

SpPyValue *sp_unpickle_blob(SpRuntime *rt, const SpBlob *blob, SpPickles *pickles) {
  int64_t offset = blob->skipped;
  if (blob->deflated) {
    SpSource *source = sp_source_adopt(rt, sp_read_blob(rt, blob, blob->size), blob->size);
    SpPyValue *value = source ? sp_unpickle(rt, source, &offset, pickles) : NULL;
    sp_source_release(rt, source);
    return value;
  }
  /* Reading no bytes at the end holds all of them to the checksum. */
  if (blob->has_checksum && !sp_check_fetched(rt, sp_fetch_blob(blob, blob->size, NULL, 0))) return NULL;
  offset += blob->offset;
  SpPyValue *value = sp_unpickle(rt, blob->source, &offset, pickles);
  bool inside = offset <= blob->offset + blob->size;
  return value && (inside || sp_fail(rt, "corrupt: the pickle runs past its end")) ? value : NULL;
}

void sp_pickles_clear(SpRuntime *rt, SpPickles *pickles) {
  for (SpPyValue *value = pickles->newest, *older = NULL; value; value = older) {
    older = value->older;
    if (value->kind == SP_PY_BYTES) sp_source_release(rt, value->source);
    if (value->kind == SP_PY_GLOBAL) sp_names_release(rt, value->weights);
    if (value->kind == SP_PY_PERSISTENT) sp_storage_release(rt, value->storage);
    if (value->kind >= SP_PY_LONG)
      sp_free(rt, value->kind >= SP_PY_LIST ? (void *)value->items : value->bytes);
    sp_free(rt, value);
  }
  sp_source_release(rt, pickles->source);
  *pickles = (SpPickles){0};
}
