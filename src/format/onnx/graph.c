/* ONNX: a protocol buffer that holds a graph, whose weights are its initializers and the values of its
 * Constant nodes. Nodes of control flow hold graphs of their own. The numbers of fields are onnx.proto's. */
#include "format/onnx/onnx.h"
#include "io/limits.h"

enum { MODEL_PRODUCER_NAME = 2, MODEL_PRODUCER_VERSION = 3, MODEL_GRAPH = 7, MODEL_METADATA = 14 };
enum { GRAPH_NODE = 1, GRAPH_INITIALIZER = 5, GRAPH_SPARSE_INITIALIZER = 15 };
enum { NODE_OUTPUT = 2, NODE_NAME = 3, NODE_OPERATOR = 4, NODE_ATTRIBUTE = 5 };
enum { ATTRIBUTE_NAME = 1, ATTRIBUTE_GRAPH = 6 };

static bool add_graph(SpOnnxReader *reader, SpProtoRange graph, int depth);

/* The two branches of an If may use the same names, so each gets the prefix NODE.ATTRIBUTE. A node need not
 * have a name, and then goes by an output's. */
static bool add_subgraphs(SpOnnxReader *reader, SpProtoRange node, int depth) {
  size_t length = reader->name.length;
  SpProtoRange label = {0};
  for (SpProtoRange rest = node; sp_proto_has_more(rest); reader->name.length = length) {
    SpProtoField field;
    SpProtoRange graph = {0};
    if (!sp_proto_field(reader->rt, &reader->scanner, &rest, &field) ||
        (field.number == NODE_ATTRIBUTE && !sp_onnx_find_field(reader, field.body, ATTRIBUTE_GRAPH, &graph)))
      return false;
    if (!sp_proto_has_more(graph)) continue;
    if (label.end == 0) {
      label = (SpProtoRange){node.end, node.end};
      if (!sp_onnx_find_field(reader, node, NODE_OUTPUT, &label) ||
          !sp_onnx_find_field(reader, node, NODE_NAME, &label))
        return false;
    }
    if (!sp_onnx_append(reader, label, &reader->name)) return false;
    sp_append(&reader->name, sp_string("."));
    if (!sp_onnx_append_field(reader, field.body, ATTRIBUTE_NAME, &reader->name)) return false;
    sp_append(&reader->name, sp_string("."));
    if (!add_graph(reader, graph, depth + 1)) return false;
  }
  return true;
}

/* A Constant has one attribute, and its value goes by the name of its one output. */
static bool add_if_constant(SpOnnxReader *reader, SpProtoRange node) {
  char op[sizeof "Constant" - 1];
  SpProtoRange text = {0}, name = {0}, attribute = {0};
  if (!sp_onnx_find_field(reader, node, NODE_OPERATOR, &text)) return false;
  if (text.end - text.at != sizeof op) return true;
  reader->scanner.position = text.at;
  if (!sp_scan(reader->rt, &reader->scanner, op, sizeof op)) return false;
  return memcmp(op, "Constant", sizeof op) != 0 ||
         (sp_onnx_find_field(reader, node, NODE_OUTPUT, &name) &&
          sp_onnx_find_field(reader, node, NODE_ATTRIBUTE, &attribute) &&
          sp_onnx_add_constant(reader, attribute, name));
}

/* A graph's initializers come before what its nodes hold. */
static bool add_graph(SpOnnxReader *reader, SpProtoRange graph, int depth) {
  if (depth > SP_MAX_NESTING)
    return sp_fail(reader->rt, "graphs nest past the limit of %d levels", SP_MAX_NESTING);
  size_t length = reader->name.length;
  SpProtoField field;
  for (SpProtoRange rest = graph; sp_proto_has_more(rest); reader->name.length = length)
    if (!sp_proto_field(reader->rt, &reader->scanner, &rest, &field) ||
        (field.number == GRAPH_INITIALIZER && !sp_onnx_add_tensor(reader, field.body)) ||
        (field.number == GRAPH_SPARSE_INITIALIZER && !sp_onnx_add_sparse_tensor(reader, field.body)))
      return false;
  for (SpProtoRange rest = graph; sp_proto_has_more(rest); reader->name.length = length)
    if (!sp_proto_field(reader->rt, &reader->scanner, &rest, &field) ||
        (field.number == GRAPH_NODE &&
         !(add_subgraphs(reader, field.body, depth) && add_if_constant(reader, field.body))))
      return false;
  return true;
}

static bool add_metadata(SpOnnxReader *reader, const SpProtoField *field) {
  SpMetadata *metadata = &reader->catalog->metadata;
  SpText key = {.rt = reader->rt}, value = {.rt = reader->rt};
  bool pair = field->number == MODEL_METADATA;
  if (!pair) sp_appendf(&key, field->number == MODEL_PRODUCER_NAME ? "producer_name" : "producer_version");
  bool added = !key.failed && sp_check_max_entries(reader->rt, metadata->count + 1) &&
               (pair ? sp_onnx_read_pair(reader, field->body, &key, &value)
                     : sp_onnx_append(reader, field->body, &value));
  SpString name = {key.bytes, key.length};
  added = added && (sp_metadata_has(metadata, name) ||
                    sp_metadata_add_text(reader->rt, metadata, name, (SpString){value.bytes, value.length}));
  sp_free(reader->rt, key.bytes);
  sp_free(reader->rt, value.bytes);
  return added;
}

static bool add_model(SpOnnxReader *reader) {
  bool has_graph = false;
  for (SpProtoRange rest = {0, reader->source->size}; sp_proto_has_more(rest);) {
    SpProtoField field;
    if (!sp_proto_field(reader->rt, &reader->scanner, &rest, &field)) return false;
    bool is_metadata = field.number == MODEL_PRODUCER_NAME || field.number == MODEL_PRODUCER_VERSION ||
                       field.number == MODEL_METADATA;
    has_graph |= field.number == MODEL_GRAPH;
    if (is_metadata && !add_metadata(reader, &field)) return false;
    if (field.number == MODEL_GRAPH && !add_graph(reader, field.body, 1)) return false;
  }
  return has_graph ||
         sp_fail(reader->rt, "cut short or corrupt: this starts as an ONNX model, but has no graph");
}

static bool parse(SpRuntime *rt, SpSource *source, SpCatalog *catalog) {
  SpOnnxReader reader;
  bool parsed = sp_onnx_begin(&reader, rt, source, catalog) && add_model(&reader);
  sp_onnx_end(&reader);
  return parsed;
}

/* There is no magic number. The first field is a small version number, and the next is one of a model's. */
static bool recognise(SpString head) {
  return head.length > 3 && head.bytes[0] == 0x08 && head.bytes[1] > 0 && head.bytes[1] < 32 &&
         head.bytes[2] && strchr("\x12\x1A\x22\x28\x32\x3A\x42", head.bytes[2]);
}

const SpFormat sp_onnx = {"onnx", ".onnx ", NULL, recognise, parse, NULL};
