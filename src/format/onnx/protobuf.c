#include "format/onnx/protobuf.h"
#include "base/checked.h"

#include <inttypes.h>

static bool corrupt(SpRuntime *rt, const SpProtoRange *range, const char *problem) {
  return sp_fail(rt, "corrupt: the file has %s at byte %" PRId64, problem, range->at);
}

/* Moves past `count` bytes. */
static bool skip(SpRuntime *rt, const SpSource *source, SpProtoRange *range, uint64_t count) {
  if (count > (uint64_t)(range->end - range->at))
    return (range->end < source->size || count > (uint64_t)(INT64_MAX - range->at) ||
            sp_source_reaches(rt, source, range->at + (int64_t)count)) &&
           corrupt(rt, range, "a field that runs past its message");
  range->at += (int64_t)count;
  return true;
}

static bool read_bytes(SpRuntime *rt, SpScanner *scanner, SpProtoRange *range, void *bytes, int count) {
  scanner->position = range->at;
  return skip(rt, scanner->source, range, (uint64_t)count) && sp_scan(rt, scanner, bytes, count);
}

bool sp_proto_number(SpRuntime *rt, SpScanner *scanner, SpProtoRange *range, SpProtoType type,
                     uint64_t *value) {
  unsigned char bytes[8];
  if (type != SP_PROTO_VARINT) {
    int width = type == SP_PROTO_FIXED32 ? 4 : 8;
    if (!read_bytes(rt, scanner, range, bytes, width)) return false;
    *value = sp_little_endian(bytes, width);
    return true;
  }
  *value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    if (!read_bytes(rt, scanner, range, bytes, 1)) return false;
    *value |= (uint64_t)(bytes[0] & 0x7F) << shift;
    if (bytes[0] < 0x80) return true;
  }
  return corrupt(rt, range, "an overlong number");
}

bool sp_proto_field(SpRuntime *rt, SpScanner *scanner, SpProtoRange *range, SpProtoField *field) {
  uint64_t key = 0, length = 0;
  if (!sp_proto_number(rt, scanner, range, SP_PROTO_VARINT, &key)) return false;
  uint64_t type = key & 7;
  if (key >> 3 == 0 || (type > SP_PROTO_BYTES && type != SP_PROTO_FIXED32))
    return corrupt(rt, range, "a field of no known kind");
  *field = (SpProtoField){.number = key >> 3, .type = (SpProtoType)type};
  if (type == SP_PROTO_BYTES && !sp_proto_number(rt, scanner, range, SP_PROTO_VARINT, &length)) return false;
  field->body.at = range->at;
  bool read = type == SP_PROTO_BYTES ? skip(rt, scanner->source, range, length)
                                     : sp_proto_number(rt, scanner, range, field->type, &field->value);
  field->body.end = range->at;
  return read;
}

bool sp_proto_append(SpScanner *scanner, SpProtoRange range, SpText *text) {
  char piece[256];
  sp_append(text, sp_string(""));
  while (sp_proto_has_more(range) && !text->failed) {
    int count = (int)sp_min(range.end - range.at, sizeof piece);
    if (!read_bytes(text->rt, scanner, &range, piece, count)) return false;
    sp_append(text, (SpString){piece, (size_t)count});
  }
  return !text->failed;
}
