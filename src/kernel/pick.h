/* Loops that move the elements which indices or a mask choose. As in kernel/copy.h, an element is `width`
 * bytes, and steps are in bytes. Indices are i64, and count from 1 or back from -1. */
#ifndef SP_KERNEL_PICK_H
#define SP_KERNEL_PICK_H

#include "base/dtype.h"
#include "kernel/isa.h"

#include <stdbool.h>
#include <stdint.h>

/* Rows of elements, each with an index. The arrays are for the destination, the source and the indices. */
typedef struct {
  int64_t rows, length, width;
  int64_t step[3], pitch[3]; /* along a row, and from row to row */
  int64_t scale[2];          /* how far one position of an index moves either side; one of them is 0 */
  int64_t size;              /* of the dimension that is indexed */
  bool has_negatives;
} SpPickBlock;

enum { SP_INDEX_OUT_OF_RANGE = 1, SP_INDEX_NEGATIVE = 2 };

typedef struct {
  /* Which of those two flags apply to any of `count` indices. This stride is in elements. */
  int (*classify)(const int64_t *indices, int64_t stride, int64_t count, int64_t size);

  /* Gathers or scatters, in row-major order. The indices must be in range. */
  void (*pick)(const SpPickBlock *block, char *to, const char *from, const char *indices);

  /* The same, but adds each element's values, of a type that computes, to what is there. */
  void (*add)(const SpPickBlock *block, char *to, const char *from, const char *indices, SpDtype dtype);

  int64_t (*count_true)(const uint8_t *mask, int64_t count);

  /* Packs the first `wanted` elements whose byte of the mask is not 0. `width` is 1, 2, 4 or 8. */
  void (*compress)(char *to, const char *from, const uint8_t *mask, int64_t wanted, int width);
} SpPickKernels;

SP_DECLARE_KERNELS(SpPickKernels, sp_pick_kernels);

static inline bool sp_index_in_range(int64_t index, int64_t size) {
  return (index != 0) & (index <= size) & (index >= -size);
}

#endif
