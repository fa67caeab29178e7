/* An ONNX reader's lifetime, and its fields and strings. */
#include "format/onnx/onnx.h"
#include "io/limits.h"

enum { PAIR_KEY = 1, PAIR_VALUE = 2 };

bool sp_onnx_begin(SpOnnxReader *reader, SpRuntime *rt, SpSource *source, SpCatalog *catalog) {
  *reader = (SpOnnxReader){rt, source, {.source = source}, catalog, .name = {.rt = rt}};
  return catalog && (reader->locations = sp_names_new(rt));
}

void sp_onnx_end(SpOnnxReader *reader) {
  for (int64_t i = 0; i < reader->file_count; i++) sp_source_release(reader->rt, reader->files[i]);
  sp_free(reader->rt, reader->files);
  sp_names_release(reader->rt, reader->locations);
  sp_free(reader->rt, reader->name.bytes);
}

bool sp_onnx_append(SpOnnxReader *reader, SpProtoRange string, SpText *text) {
  reader->text_bytes += (int64_t)text->length + (string.end - string.at);
  return sp_check_max_header(reader->rt, "the text of names and metadata", (uint64_t)reader->text_bytes) &&
         sp_proto_append(&reader->scanner, string, text);
}

bool sp_onnx_find_field(SpOnnxReader *reader, SpProtoRange message, uint64_t number, SpProtoRange *body) {
  for (SpProtoField field; sp_proto_has_more(message);) {
    if (!sp_proto_field(reader->rt, &reader->scanner, &message, &field)) return false;
    if (field.number == number && sp_proto_has_more(field.body)) *body = field.body;
  }
  return true;
}

bool sp_onnx_append_field(SpOnnxReader *reader, SpProtoRange message, uint64_t number, SpText *text) {
  SpProtoRange string = {0};
  return sp_onnx_find_field(reader, message, number, &string) && sp_onnx_append(reader, string, text);
}

bool sp_onnx_read_pair(SpOnnxReader *reader, SpProtoRange pair, SpText *key, SpText *value) {
  return sp_onnx_append_field(reader, pair, PAIR_KEY, key) &&
         sp_onnx_append_field(reader, pair, PAIR_VALUE, value);
}
