/* What the files of the ONNX reader share, with each other and with bind/io/onnx.c. */
#ifndef SP_FORMAT_ONNX_H
#define SP_FORMAT_ONNX_H

#include "format/format.h"
#include "format/onnx/protobuf.h"

typedef struct {
  SpRuntime *rt;
  SpSource *source;
  SpScanner scanner;
  SpCatalog *catalog;
  SpText name;        /* the prefix of the graph in hand, and then an initializer's name */
  int64_t text_bytes; /* of all names and metadata so far */

  /* The files of external data. */
  int64_t file_count;
  SpNames *locations;
  SpSource **files;
} SpOnnxReader;

/* Appends a string of the file to `text`, within the limit on all of them. */
bool sp_onnx_append(SpOnnxReader *reader, SpProtoRange string, SpText *text);

/* Each finds a message's field of this number. If there is none, `body` or `text` stays as it is. */
bool sp_onnx_find_field(SpOnnxReader *reader, SpProtoRange message, uint64_t number, SpProtoRange *body);
bool sp_onnx_append_field(SpOnnxReader *reader, SpProtoRange message, uint64_t number, SpText *text);

/* Reads a StringStringEntryProto into two empty texts, which the caller frees. */
bool sp_onnx_read_pair(SpOnnxReader *reader, SpProtoRange pair, SpText *key, SpText *value);

/* Each adds an entry, from a TensorProto or a SparseTensorProto, and appends its name to the reader's. */
bool sp_onnx_add_tensor(SpOnnxReader *reader, SpProtoRange message);
bool sp_onnx_add_sparse_tensor(SpOnnxReader *reader, SpProtoRange message);

/* The same for the attribute of a Constant node, unless it is only a setting of the graph. */
bool sp_onnx_add_constant(SpOnnxReader *reader, SpProtoRange attribute, SpProtoRange name);

/* Reads a TensorProto that is no entry. Sets `*value` to NULL if it has more values than a setting may, or is
 * of a type that cannot be read. */
bool sp_onnx_read_small_tensor(SpRuntime *rt, SpSource *source, SpProtoRange message, SpTensor **value);

/* Around any of the calls that add entries. Ending frees what the reader holds, even if beginning failed. */
bool sp_onnx_begin(SpOnnxReader *reader, SpRuntime *rt, SpSource *source, SpCatalog *catalog);
void sp_onnx_end(SpOnnxReader *reader);

#endif
