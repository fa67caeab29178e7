/* The header is written last, since it has the entries' types and offsets. */
#include "format/gguf/gguf.h"
#include "format/gguf/llama.h"
#include "io/utf8.h"
#include "ops/elementwise/eager.h"

#define PREAMBLE_SIZE 24 /* the magic, the version and the two counts */
#define QUANTIZATION_VERSION 2

/* ggml opens no file that is past these. */
#define MAX_NAME 63
#define MAX_RANK 4

typedef struct {
  SpText metadata, descriptions;
  int64_t pair_count, alignment;
  int64_t start;  /* of the values, in the file */
  int64_t filled; /* bytes of values and their padding so far */
  bool is_model, has_blocks;
  int64_t weights[SP_GGUF_TENSOR_TYPES]; /* how many values each type holds, of entries that are not spared */
  bool copied[SP_GGUF_TENSOR_TYPES];     /* whether any of its blocks came from another file */
} Encoding;

static bool check_dtype(SpRuntime *rt, SpDtype dtype) {
  return dtype == SP_ANY_DTYPE || sp_gguf_tensor_code(rt, dtype, NULL) >= 0 ||
         sp_fail(rt, "GGUF has no type for %s; convert it first, as with to(\"%s\")", sp_dtype_name(dtype),
                 sp_is_float(dtype) ? "f16" : "i32");
}

static bool check_entry(SpRuntime *rt, SpString name, const SpTensor *entry) {
  if (name.length > MAX_NAME) return sp_fail(rt, "the name is past ggml's limit of %d bytes", MAX_NAME);
  if (entry->rank > MAX_RANK)
    return sp_fail(rt, "the rank %d is past ggml's limit of %d", entry->rank, MAX_RANK);
  /* A floating entry may yet be quantized. */
  return (!name.bytes || sp_check_stored_name(rt, name)) &&
         (sp_is_float(entry->dtype) || check_dtype(rt, entry->dtype));
}

static bool check(SpRuntime *rt, const SpState *layout, const SpMetadata *metadata) {
  (void)metadata;
  for (int64_t i = 0; i < layout->count; i++)
    if (!check_entry(rt, sp_entry_name(layout, i), layout->tensors[i]))
      return sp_entry_context(rt, layout, i);
  return true;
}

/* The keys that describe the entries */

static bool set_number(SpRuntime *rt, SpMetadata *metadata, const char *key, int number) {
  SpMetaValue *old = sp_metadata_get(metadata, sp_string(key)),
              value = {.scalar = sp_integer(number), .dtype = SP_U32};
  if (!old) return sp_metadata_add(rt, metadata, sp_string(key), value);
  sp_meta_clear(rt, old);
  *old = value;
  return true;
}

/* The general.file_type to put in the place of `stated`, or -1 if that stands. A mixture such as Q4_K_M
 * cannot be told from its blocks, so copied ones keep what was stated, unless that is a single type and none
 * has it. */
static int true_file_type(const SpRuntime *rt, const Encoding *encoding, const SpMetaValue *stated) {
  uint32_t most = 0;
  bool refuted = false;
  for (uint32_t code = 0; code < SP_GGUF_TENSOR_TYPES; code++) {
    SpGgufType type = sp_gguf_tensor_type(rt, code);
    if (encoding->weights[code] > encoding->weights[most]) most = code;
    refuted |= type.file_type == sp_as_real(stated->scalar) && (!type.blocks || type.blocks->quantize) &&
               encoding->weights[code] == 0;
  }
  if (encoding->weights[most] == 0 || (encoding->copied[most] && !refuted)) return -1;
  return sp_gguf_tensor_type(rt, most).file_type;
}

/* Brings those keys up to date with the entries so far, and encodes all the metadata. */
static bool encode_metadata(SpRuntime *rt, Encoding *encoding, SpMetadata *metadata, bool quantized) {
  const char *type_key = "general.file_type", *version_key = "general.quantization_version";
  const SpMetaValue *stated = sp_metadata_get(metadata, sp_string(type_key));
  int file_type = stated ? true_file_type(rt, encoding, stated) : -1;
  encoding->metadata.length = 0;
  encoding->pair_count = 0;
  return (file_type < 0 || set_number(rt, metadata, type_key, file_type)) &&
         (!quantized || set_number(rt, metadata, version_key, QUANTIZATION_VERSION)) &&
         sp_gguf_append_metadata(&encoding->metadata, metadata, &encoding->pair_count);
}

/* Entries */

static bool is_unnamed(const SpState *layout) { return layout->count > 0 && !layout->names; }

/* Where the values start, after the header for these entries. Their types make no difference. */
static int64_t start_of_values(const Encoding *encoding, const SpState *layout) {
  int64_t size = PREAMBLE_SIZE + (int64_t)encoding->metadata.length;
  if (is_unnamed(layout)) size += 8 + (int64_t)strlen(SP_UNNAMED) + 4 + 1;
  for (int64_t i = 0; i < layout->count; i++) {
    SpPhrase room;
    size += 8 + (int64_t)sp_stored_name(layout, i, &room).length + 4 + 8 * layout->tensors[i]->rank + 4 + 8;
  }
  return sp_gguf_align(size, encoding->alignment);
}

static bool begin(SpRuntime *rt, SpOutput *output) {
  Encoding *encoding = output->own = sp_alloc(rt, 1, sizeof *encoding);
  if (!encoding) return false;
  *encoding = (Encoding){
      .metadata.rt = rt, .descriptions.rt = rt, .is_model = sp_names_architecture(output->metadata)};
  if (!sp_gguf_alignment(rt, output->metadata, &encoding->alignment) ||
      !encode_metadata(rt, encoding, output->metadata, output->may_quantize))
    return false;
  encoding->start = start_of_values(encoding, output->forecast ? output->forecast : output->layout);
  return sp_check_max_header(rt, "a GGUF header", (uint64_t)encoding->start);
}

static bool write_zeros(SpRuntime *rt, SpSink *sink, int64_t begin, int64_t end) {
  static const char zeros[256];
  for (; begin < end; begin += sizeof zeros)
    if (!sp_sink_write(rt, sink, begin, zeros, sp_min(sizeof zeros, end - begin))) return false;
  return true;
}

/* Describes an entry whose values have been written, and pads them. */
static bool end_entry(SpRuntime *rt, SpOutput *output, int64_t index, SpDtype dtype,
                      const SpBlockType *blocks) {
  Encoding *encoding = output->own;
  const SpTensor *entry = output->layout->tensors[index];
  SpPhrase room;
  SpString name = sp_stored_name(output->layout, index, &room);
  int code = sp_gguf_tensor_code(rt, dtype, blocks);
  encoding->has_blocks |= blocks != NULL;
  if (blocks || !(encoding->is_model && sp_llama_spares(name, entry)))
    encoding->weights[code] += entry->count;

  SpText *text = &encoding->descriptions;
  sp_gguf_append_string(text, name);
  sp_gguf_append_integer(text, (uint64_t)entry->rank, 4);
  for (int d = entry->rank - 1; d >= 0; d--) sp_gguf_append_integer(text, (uint64_t)entry->shape[d], 8);
  sp_gguf_append_integer(text, (uint64_t)code, 4);
  sp_gguf_append_integer(text, (uint64_t)encoding->filled, 8);

  int64_t size = blocks ? sp_quantized_size(blocks, entry->count) : entry->count * sp_dtype_size(dtype);
  int64_t end = encoding->start + encoding->filled + size;
  encoding->filled += sp_gguf_align(size, encoding->alignment);
  return !text->failed && write_zeros(rt, output->sink, end, encoding->start + encoding->filled);
}

static bool put(SpRuntime *rt, SpOutput *output, int64_t index, const SpTensor *tensor) {
  const Encoding *encoding = output->own;
  const SpBlockType *blocks = output->blocks;
  int64_t offset = encoding->start + encoding->filled;
  SpPhrase room;
  SpString name = sp_stored_name(output->layout, index, &room);
  if (blocks && !(output->spares && encoding->is_model && sp_llama_spares(name, tensor)))
    return sp_write_quantized(rt, output->sink, offset, tensor, blocks) &&
           end_entry(rt, output, index, SP_F32, blocks);

  SpDtype dtype = tensor->dtype;
  if ((encoding->is_model && !sp_llama_dtype(rt, name, tensor, &dtype)) || !check_dtype(rt, dtype))
    return false;
  SpTensor *widened = dtype == tensor->dtype ? NULL : sp_convert(rt, (SpTensor *)tensor, dtype);
  bool written = (widened || dtype == tensor->dtype) &&
                 sp_sink_write_tensor(rt, output->sink, offset, widened ? widened : tensor);
  sp_tensor_release(rt, widened);
  return written && end_entry(rt, output, index, dtype, NULL);
}

static bool copy(SpRuntime *rt, SpOutput *output, int64_t index, const SpTensor *unloaded) {
  Encoding *encoding = output->own;
  const SpBlob *blob = sp_blob_of(unloaded->storage);
  if (!blob->source) return sp_fail(rt, "it is %s, which statepack does not know", blob->unreadable);
  if (!unloaded->contiguous || sp_byte_count(unloaded) != blob->size || blob->deflated || blob->swapped)
    return sp_fail(rt, "its values are not stored as GGUF stores them");
  if (blob->blocks) encoding->copied[sp_gguf_tensor_code(rt, SP_F32, blob->blocks)] = true;
  return check_dtype(rt, unloaded->dtype) &&
         sp_sink_copy(rt, output->sink, encoding->start + encoding->filled, blob->source, blob->offset,
                      blob->stored_size) &&
         end_entry(rt, output, index, unloaded->dtype, blob->blocks);
}

static bool finish(SpRuntime *rt, SpOutput *output) {
  Encoding *encoding = output->own;
  if (!encode_metadata(rt, encoding, output->metadata, encoding->has_blocks)) return false;
  bool unnamed = is_unnamed(output->layout);
  int64_t start = start_of_values(encoding, output->layout);
  if (!sp_check_max_header(rt, "a GGUF header", (uint64_t)start) ||
      (encoding->filled > 0 && start != encoding->start &&
       !sp_sink_move(rt, output->sink, encoding->start, start)))
    return false;

  SpText text = {.rt = rt};
  sp_append(&text, sp_string(SP_GGUF_MAGIC));
  sp_gguf_append_integer(&text, SP_GGUF_VERSION, 4);
  sp_gguf_append_integer(&text, (uint64_t)output->layout->count, 8);
  sp_gguf_append_integer(&text, (uint64_t)(encoding->pair_count + unnamed), 8);
  if (encoding->metadata.length)
    sp_append(&text, (SpString){encoding->metadata.bytes, encoding->metadata.length});
  if (unnamed) {
    sp_gguf_append_string(&text, sp_string(SP_UNNAMED));
    sp_gguf_append_integer(&text, (uint64_t)sp_gguf_scalar_code(SP_BOOL), 4);
    sp_gguf_append_integer(&text, true, 1);
  }
  if (encoding->descriptions.length)
    sp_append(&text, (SpString){encoding->descriptions.bytes, encoding->descriptions.length});
  bool written = !text.failed && sp_sink_write(rt, output->sink, 0, text.bytes, (int64_t)text.length) &&
                 write_zeros(rt, output->sink, (int64_t)text.length, start);
  sp_free(rt, text.bytes);
  return written;
}

static void release(SpRuntime *rt, SpOutput *output) {
  Encoding *encoding = output->own;
  if (!encoding) return;
  sp_free(rt, encoding->metadata.bytes);
  sp_free(rt, encoding->descriptions.bytes);
  sp_free(rt, encoding);
}

const SpEncoder sp_gguf_encoder = {
    check, begin, put, finish, release, .copy = copy, .holds_metadata = true, .quantizes = true};
