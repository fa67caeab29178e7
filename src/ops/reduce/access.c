#include "ops/reduce/access.h"

#include "kernel/convert.h"
#include "kernel/copy.h"

/* A matrix in memory whose rows are packed, and `pitch` elements apart. */
typedef struct {
  char *data;
  int64_t pitch;
} SpPitched;

static SpAccess access_with(SpIsa isa, SpDtype stored, SpDtype working, SpLoop convert) {
  return (SpAccess){isa, stored == working ? NULL : convert, sp_dtype_size(stored), sp_dtype_size(working)};
}

SpAccess sp_reading(SpIsa isa, SpDtype stored, SpDtype working) {
  return access_with(isa, stored, working, sp_convert_loop(isa, stored, working));
}

SpAccess sp_writing(SpIsa isa, SpDtype working, SpDtype stored) {
  return access_with(isa, stored, working, sp_convert_loop(isa, working, stored));
}

void sp_iterate_lines(SpIterator *it, const SpTensor *tensor, int d) {
  sp_iterate_tensor(it, tensor, (uint64_t)1 << d);
  for (int e = tensor->rank - 1; e >= 0; e--)
    if (e != d) sp_iterator_add_axis(it, tensor->shape[e], &tensor->strides[e]);
}

static int size_index(const SpAccess *access) { return __builtin_ctz((unsigned)access->stored_size); }

static bool fills_vectors(const SpAccess *access, int64_t rows, int64_t columns) {
  return columns * access->stored_size >= SP_PIECE_BYTES &&
         rows * access->stored_size >= SP_KERNELS(access->isa, sp_transpose_kernels)->vector_bytes;
}

static void transpose_in_vectors(const SpAccess *access, SpPitched to, SpPitched from, int64_t rows,
                                 int64_t columns) {
  int size = access->stored_size;
  SP_KERNELS(access->isa, sp_transpose_kernels)
      ->transpose_matrix(to.data, to.pitch * size, from.data, from.pitch * size, rows, columns, size);
}

static void gather(const SpAccess *access, char *packed, const char *start, SpPatch patch) {
  if (patch.row_stride == 1 && patch.stride > 1 && fills_vectors(access, patch.length, patch.rows))
    transpose_in_vectors(access, (SpPitched){packed, patch.length}, (SpPitched){(char *)start, patch.stride},
                         patch.length, patch.rows);
  else
    SP_KERNELS(access->isa, sp_move_kernels)->gather[size_index(access)](packed, start, &patch);
}

static void scatter(const SpAccess *access, char *start, char *packed, SpPatch patch) {
  if (patch.row_stride == 1 && patch.stride > 1 && fills_vectors(access, patch.rows, patch.length))
    transpose_in_vectors(access, (SpPitched){start, patch.stride}, (SpPitched){packed, patch.length},
                         patch.rows, patch.length);
  else
    SP_KERNELS(access->isa, sp_move_kernels)->scatter[size_index(access)](start, packed, &patch);
}

static SpPatch patch_of(const SpIterator *it, SpRuns runs) {
  return (SpPatch){runs.rows, runs.length, sp_iterator_stride(it, 1, 0), sp_iterator_stride(it, 0, 0)};
}

static bool is_packed(SpPatch patch) {
  return (patch.stride == 1 || patch.length <= 1) && (patch.rows == 1 || patch.row_stride == patch.length);
}

static const void *to_working(const SpAccess *access, const char *packed, int64_t count, char *buffer) {
  if (!access->convert) return packed;
  char *values = buffer + sp_padded(count * access->stored_size);
  access->convert(values, packed, NULL, NULL, count);
  return values;
}

const void *sp_read_patch(const SpAccess *access, const char *start, SpPatch patch, char *buffer) {
  if (!is_packed(patch)) gather(access, buffer, start, patch);
  return to_working(access, is_packed(patch) ? start : buffer, patch.rows * patch.length, buffer);
}

const void *sp_read(const SpAccess *access, const SpIterator *it, const char *data, int64_t first,
                    int64_t count, char *buffer) {
  int64_t size = access->stored_size;
  if (sp_is_direct(access, it)) return data + first * size;
  SpPosition at;
  sp_iterator_seek(it, &at, first);
  for (int64_t done = 0; done < count; done = at.element - first) {
    SpRuns runs = sp_iterator_runs(it, &at, count - done);
    const char *start = data + sp_iterator_offset(it, &at, 0) * size;
    if (runs.rows * runs.length == count) return sp_read_patch(access, start, patch_of(it, runs), buffer);
    gather(access, buffer + done * size, start, patch_of(it, runs));
    sp_iterator_advance(it, &at, runs);
  }
  return to_working(access, buffer, count, buffer);
}

void *sp_begin_write(const SpAccess *access, const SpIterator *it, char *data, int64_t first, char *buffer) {
  return sp_is_direct(access, it) ? data + first * access->stored_size : buffer;
}

static char *to_stored(const SpAccess *access, char *buffer, int64_t count) {
  if (!access->convert) return buffer;
  char *packed = buffer + sp_padded(count * access->working_size);
  access->convert(packed, buffer, NULL, NULL, count);
  return packed;
}

void sp_write_patch(const SpAccess *access, char *start, SpPatch patch, char *buffer) {
  int64_t count = patch.rows * patch.length;
  if (!is_packed(patch))
    scatter(access, start, to_stored(access, buffer, count), patch);
  else if (access->convert)
    access->convert(start, buffer, NULL, NULL, count);
  else
    memcpy(start, buffer, (size_t)(count * access->stored_size));
}

void sp_end_write(const SpAccess *access, const SpIterator *it, char *data, int64_t first, int64_t count,
                  char *buffer) {
  if (sp_is_direct(access, it)) return;
  int64_t size = access->stored_size;
  if (it->rank == 1) {
    SpPatch run = patch_of(it, (SpRuns){1, count});
    sp_write_patch(access, data + first * run.stride * size, run, buffer);
    return;
  }
  char *packed = to_stored(access, buffer, count);
  SpPosition at;
  sp_iterator_seek(it, &at, first);
  for (int64_t done = 0; done < count; done = at.element - first) {
    SpRuns runs = sp_iterator_runs(it, &at, count - done);
    scatter(access, data + sp_iterator_offset(it, &at, 0) * size, packed + done * size, patch_of(it, runs));
    sp_iterator_advance(it, &at, runs);
  }
}
