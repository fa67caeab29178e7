/* Reading the wire format of protocol buffers, a field at a time. A message stays in its source, so one of
 * any size can be passed over or located without reading it. */
#ifndef SP_FORMAT_ONNX_PROTOBUF_H
#define SP_FORMAT_ONNX_PROTOBUF_H

#include "io/source.h"

/* The bytes of a message, or of a string or packed list, that are still to be read. */
typedef struct {
  int64_t at, end;
} SpProtoRange;

typedef enum {
  SP_PROTO_VARINT = 0,
  SP_PROTO_FIXED64 = 1,
  SP_PROTO_BYTES = 2,
  SP_PROTO_FIXED32 = 5
} SpProtoType;

typedef struct {
  uint64_t number;
  SpProtoType type;
  uint64_t value;    /* 0 for bytes */
  SpProtoRange body; /* the bytes, or the encoding of the value: either way a packed list of numbers */
} SpProtoField;

static inline bool sp_proto_has_more(SpProtoRange range) { return range.at < range.end; }

/* Each reads from the start of `range`, and moves that on. */
bool sp_proto_field(SpRuntime *rt, SpScanner *scanner, SpProtoRange *range, SpProtoField *field);
bool sp_proto_number(SpRuntime *rt, SpScanner *scanner, SpProtoRange *range, SpProtoType type,
                     uint64_t *value);

/* Appends the bytes of a range. */
bool sp_proto_append(SpScanner *scanner, SpProtoRange range, SpText *text);

#endif
