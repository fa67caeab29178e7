#include "format/quantize.h"
#include "base/thresholds.h"
#include "kernel/convert.h"
#include "tensor/copy/copy.h"

#include <stdatomic.h>

/* Values are widened to f32 in runs that stay in the first-level cache. */
#define RUN 2048

static bool is_named(const SpBlockType *type, SpString name) {
  if (name.length != strlen(type->name)) return false;
  for (size_t i = 0; i < name.length; i++) {
    char c = name.bytes[i];
    if ((c >= 'a' && c <= 'z' ? c - 'a' + 'A' : c) != type->name[i]) return false;
  }
  return true;
}

const SpBlockType *sp_quantization_named(SpRuntime *rt, SpString name) {
  for (SpBlockId id = 0; id < SP_BLOCK_TYPE_COUNT; id++) {
    const SpBlockType *type = sp_block_type(rt->isa, id);
    if (type->quantize && is_named(type, name)) return type;
  }
  sp_fail(rt, "cannot quantize to %s (the types are q8_0, q4_0)", sp_quote(name).text);
  return NULL;
}

bool sp_check_whole_blocks(SpRuntime *rt, const SpBlockType *type, int rank, const int64_t *shape) {
  return sp_has_whole_blocks(type, rank, shape) ||
         sp_fail(rt, "%s needs rows of a multiple of %d values, got the shape %s", type->name, type->length,
                 sp_shape_text(rank, shape).text);
}

typedef struct {
  const SpBlockType *type;
  SpLoop widen;
  int element_size;
  const char *values;
  uint8_t *blocks;
  atomic_bool overflowed;
} Quantization;

static void quantize_range(void *context, int64_t first, int64_t end, void *scratch) {
  (void)scratch;
  Quantization *work = context;
  const SpBlockType *type = work->type;
  _Alignas(SP_CACHE_LINE) float run[RUN];
  for (int64_t count = 0; first < end; first += count) {
    count = sp_min(end - first, RUN / type->length);
    work->widen(run, work->values + first * type->length * work->element_size, NULL, NULL,
                count * type->length);
    if (!type->quantize(work->blocks + first * type->size, run, count)) work->overflowed = true;
  }
}

static bool write_contiguous(SpRuntime *rt, SpSink *sink, int64_t offset, const SpTensor *tensor,
                             const SpBlockType *type) {
  int64_t total = tensor->count / type->length;
  Quantization work = {.type = type,
                       .widen = sp_convert_loop(rt->isa, tensor->dtype, SP_F32),
                       .element_size = sp_dtype_size(tensor->dtype),
                       .blocks = sp_alloc(rt, sp_min(total, SP_BLOCKS_PER_WRITE), (size_t)type->size)};
  bool written = work.blocks;
  for (int64_t first = 0; written && first < total; first += SP_BLOCKS_PER_WRITE) {
    int64_t count = sp_min(total - first, SP_BLOCKS_PER_WRITE);
    work.values = sp_data(tensor) + first * type->length * work.element_size;
    SpParallelLoop loop = {.count = count, .cost = count * type->length * 8};
    written =
        sp_parallel_for(rt, &loop, NULL, quantize_range, &work) &&
        (work.overflowed
             ? sp_fail(rt, "%s cannot hold NaN, infinity, or a value too large for an f16 scale", type->name)
             : sp_sink_write(rt, sink, offset + first * type->size, work.blocks, count * type->size));
  }
  sp_free(rt, work.blocks);
  return written;
}

bool sp_write_quantized(SpRuntime *rt, SpSink *sink, int64_t offset, const SpTensor *tensor,
                        const SpBlockType *type) {
  if (!sp_is_float(tensor->dtype))
    return sp_fail(rt, "%s needs floating values, got %s", type->name, sp_dtype_name(tensor->dtype));
  if (!sp_check_whole_blocks(rt, type, tensor->rank, tensor->shape)) return false;
  if (tensor->contiguous) return write_contiguous(rt, sink, offset, tensor, type);
  SpTensor *copy = sp_clone(rt, tensor);
  bool written = copy && write_contiguous(rt, sink, offset, copy, type);
  sp_tensor_release(rt, copy);
  return written;
}
