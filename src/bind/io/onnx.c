/* What lua/statepack/onnx/ needs of C: the graph of an ONNX file as plain tables, and two questions about
 * tensors. The weights are not in the tables; sp.load gives those. */
#include "format/onnx/onnx.h"
#include "bind/core/handle.h"
#include "bind/core/submodules.h"
#include "format/find.h"

/* The tables take Lua's memory, which our own limit does not count. */
#define MAX_FIELDS 1000000

/* A graph inside a graph lies three messages deeper, and an input's size five below its graph. */
#define MAX_DEPTH (3 * SP_MAX_NESTING + 4)

/* Exporters write the greatest i64 for "to the end". This stands in for it where Lua cannot hold that. */
#define MAX_INTEGER (INT64_C(1) << 53)

typedef enum {
  INTEGER,
  FLOAT,
  TEXT,
  LITERAL, /* a TENSOR, with its `value` too if that is small */
  MODEL,
  OPSET,
  GRAPH,
  NODE,
  ATTRIBUTE,
  TENSOR,
  SPARSE_TENSOR,
  VALUE_INFO,
  ANNOTATION, /* a VALUE_INFO of which only the notes are read */
  PAIR,
  TYPE,
  TENSOR_TYPE,
  SHAPE,
  SIZE,
} Type;

/* The part of onnx.proto that a graph needs to run. Other fields are passed over. */
typedef struct {
  Type message;
  unsigned number;
  const char *key;
  Type type;
  bool repeated;
} Field;

/* clang-format off */
static const Field schema[] = {
  {MODEL,         7,  "graph",        GRAPH,         false},
  {MODEL,         8,  "opsets",       OPSET,         true},
  {OPSET,         1,  "domain",       TEXT,          false},
  {OPSET,         2,  "version",      INTEGER,       false},
  {GRAPH,         1,  "nodes",        NODE,          true},
  {GRAPH,         5,  "initializers", TENSOR,        true},
  {GRAPH,         11, "inputs",       VALUE_INFO,    true},
  {GRAPH,         12, "outputs",      VALUE_INFO,    true},
  {GRAPH,         13, "annotations",  ANNOTATION,    true},
  {GRAPH,         15, "sparse",       SPARSE_TENSOR, true},
  {NODE,          1,  "inputs",       TEXT,          true},
  {NODE,          2,  "outputs",      TEXT,          true},
  {NODE,          3,  "name",         TEXT,          false},
  {NODE,          4,  "operator",     TEXT,          false},
  {NODE,          5,  "attributes",   ATTRIBUTE,     true},
  {NODE,          7,  "domain",       TEXT,          false},
  {ATTRIBUTE,     1,  "name",         TEXT,          false},
  {ATTRIBUTE,     2,  "float",        FLOAT,         false},
  {ATTRIBUTE,     3,  "int",          INTEGER,       false},
  {ATTRIBUTE,     4,  "string",       TEXT,          false},
  {ATTRIBUTE,     5,  "tensor",       LITERAL,       false},
  {ATTRIBUTE,     6,  "graph",        GRAPH,         false},
  {ATTRIBUTE,     7,  "floats",       FLOAT,         true},
  {ATTRIBUTE,     8,  "ints",         INTEGER,       true},
  {ATTRIBUTE,     9,  "strings",      TEXT,          true},
  {ATTRIBUTE,     20, "kind",         INTEGER,       false},
  {TENSOR,        1,  "shape",        INTEGER,       true},
  {TENSOR,        2,  "type",         INTEGER,       false},
  {TENSOR,        8,  "name",         TEXT,          false},
  {SPARSE_TENSOR, 1,  "values",       TENSOR,        false},
  {VALUE_INFO,    1,  "name",         TEXT,          false},
  {VALUE_INFO,    2,  "type",         TYPE,          false},
  {ANNOTATION,    1,  "name",         TEXT,          false},
  {ANNOTATION,    4,  "notes",        PAIR,          true},
  {PAIR,          1,  "key",          TEXT,          false},
  {PAIR,          2,  "value",        TEXT,          false},
  {TYPE,          1,  "tensor",       TENSOR_TYPE,   false},
  {TENSOR_TYPE,   1,  "type",         INTEGER,       false},
  {TENSOR_TYPE,   2,  "shape",        SHAPE,         false},
  {SHAPE,         1,  "sizes",        SIZE,          true},
  {SIZE,          1,  "value",        INTEGER,       false},
  {SIZE,          2,  "name",         TEXT,          false},
};
/* clang-format on */

typedef struct {
  SpOnnxReader reader;
  SpText *text;
  int64_t fields;
} Decoder;

static const Field *find_field(Type message, uint64_t number) {
  for (size_t i = 0; i < SP_COUNT_OF(schema); i++)
    if (schema[i].message == message && schema[i].number == number) return &schema[i];
  return NULL;
}

static void push_number(lua_State *L, SpOnnxReader *reader, Type type, SpProtoRange *list) {
  uint64_t bits = 0;
  SpProtoType encoding = type == FLOAT ? SP_PROTO_FIXED32 : SP_PROTO_VARINT;
  spb_check_ok(L, sp_proto_number(reader->rt, &reader->scanner, list, encoding, &bits));
  float real = 0;
  memcpy(&real, &(uint32_t){(uint32_t)bits}, sizeof real);
  int64_t integer = (int64_t)bits;
  if (!spb_holds_integer(integer)) integer = integer < 0 ? -MAX_INTEGER : MAX_INTEGER;
  spb_push_scalar(L, type == FLOAT ? sp_real(real) : sp_integer(integer));
}

static void add_literal_value(lua_State *L, SpOnnxReader *reader, SpProtoRange tensor) {
  int64_t mark = spb_module(L)->pin_count;
  SpTensor *value = NULL;
  spb_check_ok(L, sp_onnx_read_small_tensor(reader->rt, reader->source, tensor, &value));
  if (!value) return;
  spb_return_tensor(L, value);
  lua_setfield(L, -2, "value");
  spb_unpin(spb_module(L), mark);
}

/* Pops a value into the table below it. */
static void store(lua_State *L, Decoder *decoder, const Field *field) {
  if (++decoder->fields > MAX_FIELDS) spb_fail(L, "the graph is past the limit of %d fields", MAX_FIELDS);
  if (!field->repeated) {
    lua_setfield(L, -2, field->key);
    return;
  }
  luaL_getsubtable(L, -2, field->key);
  lua_insert(L, -2);
  lua_rawseti(L, -2, (int)lua_rawlen(L, -2) + 1);
  lua_pop(L, 1);
}

static void push_message(lua_State *L, Decoder *decoder, Type message, SpProtoRange rest, int depth);

static void add_field(lua_State *L, Decoder *decoder, const Field *field, SpProtoField found, int depth) {
  if (field->type == INTEGER || field->type == FLOAT) {
    while (sp_proto_has_more(found.body)) {
      push_number(L, &decoder->reader, field->type, &found.body);
      store(L, decoder, field);
    }
    return;
  }
  if (found.type != SP_PROTO_BYTES)
    spb_fail(L, "corrupt: the file has a number for %s at byte %" PRId64, field->key, found.body.at);
  if (field->type == TEXT) {
    decoder->text->length = 0;
    spb_check_ok(L, sp_onnx_append(&decoder->reader, found.body, decoder->text));
    spb_push_text(L, decoder->text);
  } else {
    push_message(L, decoder, field->type == LITERAL ? TENSOR : field->type, found.body, depth + 1);
    if (field->type == LITERAL) add_literal_value(L, &decoder->reader, found.body);
  }
  store(L, decoder, field);
}

static void push_message(lua_State *L, Decoder *decoder, Type message, SpProtoRange rest, int depth) {
  if (depth > MAX_DEPTH) spb_fail(L, "graphs nest past the limit of %d levels", SP_MAX_NESTING);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  lua_newtable(L);
  for (SpProtoField found; sp_proto_has_more(rest);) {
    spb_check_ok(L, sp_proto_field(decoder->reader.rt, &decoder->reader.scanner, &rest, &found));
    const Field *field = find_field(message, found.number);
    if (field) add_field(L, decoder, field, found, depth);
  }
}

static void release_source(SpRuntime *rt, void *source) { sp_source_release(rt, source); }

/* Pushes the model, or nil and the name of the source's format if that is another. */
static int push_model(lua_State *L, SpSource *source) {
  SpRuntime *rt = spb_runtime(L);
  const SpFormat *format = sp_recognise(rt, spb_pin(L, source, release_source));
  spb_check_ok(L, format);
  if (format != &sp_onnx) {
    lua_pushnil(L);
    lua_pushstring(L, format->name);
    return 2;
  }
  Decoder decoder = {.reader = {.rt = rt, .source = source, .scanner.source = source},
                     .text = spb_new_text(L)};
  push_message(L, &decoder, MODEL, (SpProtoRange){0, source->size}, 0);
  return 1;
}

/* (path) */
static int read_model(lua_State *L) {
  SpRuntime *rt = spb_runtime(L);
  const char *file = spb_pin(L, sp_find_checkpoint(rt, spb_check_string(L, 1, "a path")), sp_free);
  return push_model(L, sp_source_open(rt, file));
}

/* (string) */
static int decode_model(lua_State *L) {
  return push_model(L, sp_source_over(spb_runtime(L), spb_check_string(L, 1, "a string of bytes")));
}

/* (tensor) -> a value that is equal for the views of one storage, also in a compiled function. */
static int storage_id(lua_State *L) {
  lua_pushlightuserdata(L, spb_check_tensor(L, 1)->storage);
  return 1;
}

/* (value) -> whether it is a number, or the stand-in for one in a compiled function. */
static int is_number(lua_State *L) {
  lua_pushboolean(L, spb_is_operand_number(L, 1));
  return 1;
}

void spb_open_onnx(lua_State *L) {
  static const SpbFunction functions[] = {
      {"readOnnx", read_model},
      {"decodeOnnx", decode_model},
      {"storageId", storage_id},
      {"isNumber", is_number},
      {NULL, NULL},
  };
  spb_add_functions(L, SPB_PRIVATE, functions);
}
