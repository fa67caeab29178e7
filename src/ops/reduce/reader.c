#include "ops/reduce/reader.h"

void sp_route_start(SpRoute *route) {
  route->rank = 1;
  route->count = route->shape[0] = 1;
  route->strides[0] = 0;
}

void sp_route_add(SpRoute *route, int64_t size, int64_t stride) {
  if (size == 1 || route->count == 0) return;
  if (size == 0) sp_route_start(route);
  int last = route->rank - 1;
  if (route->count > 1 && route->strides[last] != size * stride) route->shape[last = route->rank++] = 1;
  route->shape[last] *= size;
  route->strides[last] = stride;
  route->count *= size;
}

void sp_route_tensor(SpRoute *route, const SpTensor *tensor) {
  int size = sp_dtype_size(tensor->dtype);
  sp_route_start(route);
  if (tensor->contiguous)
    sp_route_add(route, tensor->count, size);
  else
    for (int d = 0; d < tensor->rank; d++) sp_route_add(route, tensor->shape[d], tensor->strides[d] * size);
}

void sp_route_sort(SpRoute *route) {
  if (route->rank == 1) return;
  SpRoute rest = *route;
  sp_route_start(route);
  while (rest.rank > 0) {
    /* Less one and unsigned, a stride of 0 goes outermost, where it does not break up the runs. */
    int widest = 0;
    for (int d = 1; d < rest.rank; d++)
      if ((uint64_t)rest.strides[d] - 1 > (uint64_t)rest.strides[widest] - 1) widest = d;
    sp_route_add(route, rest.shape[widest], rest.strides[widest]);
    rest.rank--;
    rest.shape[widest] = rest.shape[rest.rank];
    rest.strides[widest] = rest.strides[rest.rank];
  }
}

SpDtype sp_working_type(SpDtype dtype) {
  if (sp_is_float(dtype)) return dtype == SP_F64 ? SP_F64 : SP_F32;
  if (dtype == SP_U8 || dtype == SP_BOOL) return SP_U8;
  return dtype == SP_I64 ? SP_I64 : SP_I32;
}

SpReader sp_reader(SpIsa isa, SpDtype dtype, SpDtype working) {
  return (SpReader){.loops = SP_KERNELS(isa, sp_fold_kernels)->of[working == SP_BOOL ? SP_U8 : working],
                    .gather = SP_KERNELS(isa, sp_move_kernels)->gather[sp_size_index(dtype)],
                    .convert = dtype == working ? NULL : sp_convert_loop(isa, dtype, working),
                    .size_shift = sp_size_index(dtype)};
}

static const void *widen(const SpReader *reader, const void *packed, int64_t count, SpCell *buffer) {
  if (!reader->convert) return packed;
  reader->convert(buffer + count, packed, NULL, NULL, count);
  return buffer + count;
}

const void *sp_read_run(const SpReader *reader, const char *start, int64_t stride, int64_t count,
                        SpCell *buffer) {
  if (stride >> reader->size_shift == 1 || count <= 1) return widen(reader, start, count, buffer);
  reader->gather(buffer, start,
                 &(SpPatch){.rows = 1, .length = count, .stride = stride >> reader->size_shift});
  return widen(reader, buffer, count, buffer);
}

const void *sp_read_route(const SpReader *reader, const SpRoute *route, const char *base, int64_t first,
                          int64_t count, SpCell *buffer) {
  int last = route->rank - 1, shift = reader->size_shift;
  int64_t length = route->shape[last], stride = route->strides[last];
  if (last == 0 || first % length + count <= length)
    return sp_read_run(reader, base + sp_route_offset(route, first), stride, count, buffer);

  SpPatch patch = {.row_stride = route->strides[last - 1] >> shift, .stride = stride >> shift};
  for (int64_t done = 0, rows = route->shape[last - 1]; done < count; done += patch.rows * patch.length) {
    int64_t at = first + done, left = count - done;
    patch.length = sp_min(length - at % length, left);
    patch.rows = patch.length < length ? 1 : sp_min(rows - at / length % rows, left / length);
    reader->gather((char *)buffer + (done << shift), base + sp_route_offset(route, at), &patch);
  }
  return widen(reader, buffer, count, buffer);
}
