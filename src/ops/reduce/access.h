/* Reading and writing a tensor of any type and strides as packed values of a working type, which is one
 * that the inner loops take. Nothing here allocates or fails. */
#ifndef SP_OPS_REDUCE_ACCESS_H
#define SP_OPS_REDUCE_ACCESS_H

#include "kernel/loop.h"
#include "kernel/move.h"
#include "tensor/iterator.h"

typedef struct {
  SpIsa isa;
  SpLoop convert;                /* NULL if the two types are the same */
  int stored_size, working_size; /* of an element, in bytes */
} SpAccess;

SpAccess sp_reading(SpIsa isa, SpDtype stored, SpDtype working);
SpAccess sp_writing(SpIsa isa, SpDtype working, SpDtype stored);

/* The type in which kernel/keys.h compares values. Any byte but 0 is a true bool, so those are converted. */
static inline SpDtype sp_comparing_type(SpDtype dtype) { return dtype == SP_BOOL ? SP_U8 : dtype; }

/* Rounds up to whole cache lines, so that a buffer of this size leaves the next one aligned. */
static inline int64_t sp_padded(int64_t bytes) {
  return (bytes + SP_CACHE_LINE - 1) & -(int64_t)SP_CACHE_LINE;
}

/* The size of the `buffer` that the calls below need for this many elements. */
static inline int64_t sp_buffer_bytes(const SpAccess *access, int64_t count) {
  return sp_padded(count * access->stored_size) +
         (access->convert ? sp_padded(count * access->working_size) : 0);
}

/* Whether any range of an iterator's elements is packed values already, and so needs no buffer. */
static inline bool sp_is_direct(const SpAccess *access, const SpIterator *it) {
  return !access->convert && it->rank == 1 && (sp_iterator_stride(it, 0, 0) == 1 || it->count <= 1);
}

/* Starts an iterator over a tensor's lines along dimension d, one whole line after another. */
void sp_iterate_lines(SpIterator *it, const SpTensor *tensor, int d);

/* Returns `count` elements of an iterator's first operand, which starts at `data`: where they lie if they
 * are packed values already, and otherwise in `buffer`. */
const void *sp_read(const SpAccess *access, const SpIterator *it, const char *data, int64_t first,
                    int64_t count, char *buffer);

/* The same for the elements of a patch, row by row. */
const void *sp_read_patch(const SpAccess *access, const char *start, SpPatch patch, char *buffer);

/* Writing takes two calls. sp_begin_write says where to put the values, and sp_end_write moves them to the
 * tensor if they are not there yet. */
void *sp_begin_write(const SpAccess *access, const SpIterator *it, char *data, int64_t first, char *buffer);
void sp_end_write(const SpAccess *access, const SpIterator *it, char *data, int64_t first, int64_t count,
                  char *buffer);

/* Moves the values at the start of `buffer` to the elements of a patch. */
void sp_write_patch(const SpAccess *access, char *start, SpPatch patch, char *buffer);

#endif
