/* The loops of a matrix product c = a b, where a is m by k and b is k by n. Strides are in elements.
 *
 * Every loop adds an element's k products in the same order, so that its bits depend only on its row of a
 * and its column of b: k is cut into blocks of SP_MATMUL_DEPTH; a block's sum starts at zero and takes its
 * products one by one; and the blocks' sums are added from first to last. So a vector's lanes always hold
 * different elements of c, never parts of one sum. In f32, each step is a fused multiply-add. In f64 it is
 * not, since a processor without the instruction could not imitate it at a usable speed. */
#ifndef SP_KERNEL_MATMUL_H
#define SP_KERNEL_MATMUL_H

#include "base/checked.h"
#include "base/dtype.h"
#include "kernel/isa.h"

/* Results depend on this. */
#define SP_MATMUL_DEPTH 256

/* The type of a matrix that a loop reads is that of the sums, or a half if they are f32. */
typedef struct {
  const char *data;
  SpDtype dtype;
  int64_t row_stride, column_stride;
} SpMatrix;

static inline SpMatrix sp_transposed(SpMatrix x) {
  return (SpMatrix){x.data, x.dtype, x.column_stride, x.row_stride};
}

/* The part of a matrix that starts at this element. */
static inline SpMatrix sp_submatrix(SpMatrix x, int64_t row, int64_t column) {
  x.data += (row * x.row_stride + column * x.column_stride) * sp_dtype_size(x.dtype);
  return x;
}

/* Memory that will be copied for the next product, and is fetched bit by bit while this one computes. It is
 * `runs` runs of `length` bytes, `stride` bytes apart. */
typedef struct {
  const char *run;
  int64_t runs, length, stride;
  int64_t done; /* of the first run */
  int64_t pace; /* bytes for each tile */
} SpPrefetch;

/* A product with k of at most SP_MATMUL_DEPTH, in the type of the sums. b is in panels of `panel_width`
 * columns, whose rows are dense and can be read to the end of a vector. */
typedef struct {
  int64_t m, n, k;
  const char *a, *b;
  char *c;
  int64_t a_row_stride, a_column_stride, b_row_stride, b_panel_stride, c_row_stride;
  bool accumulate;  /* adds to c, as every block but the first must */
  const char *bias; /* a dense row to add to each row of c after that, or NULL */
  SpPrefetch *next; /* may be NULL */

  /* For multiply_windows. */
  const int64_t *b_rows;
  const int64_t *a_rows;    /* NULL where the stride will do */
  const int64_t *a_columns; /* NULL where the rows are dense, which spares a load in each step */
  int64_t bias_stride;
} SpPanelProduct;

/* A product with so few rows that b is not worth packing. Its rows or its columns must be dense, and so must
 * the rows of a. */
#define SP_FEW_ROWS 4
typedef struct {
  int64_t m, n, k; /* m is at most SP_FEW_ROWS, and k is not 0 */
  const char *a;
  SpMatrix b;
  char *c;
  int64_t a_row_stride, c_row_stride;
  const char *bias; /* may be NULL */
} SpRowProduct;

/* In f32, with at least this many dense columns, the rows share one pass over b. Otherwise each has its own.
 */
#define SP_DOT_COLUMNS 16

typedef struct {
  int lanes, panel_width;

  void (*multiply_panels)(const SpPanelProduct *product);

  /* The same for a convolution, whose operands' rows overlap. Tables of offsets take the place of their
   * strides. The bias goes with the filters: it is a column, unless `a_rows` lists windows. Only floats have
   * it. */
  void (*multiply_windows)(const SpPanelProduct *product);

  /* Copies a matrix into panels of `width` columns, one after another, widening halves. `width` is a
   * multiple of `lanes`, and a row is written to the end of its last vector. */
  void (*pack)(void *to, int64_t width, const SpMatrix *from, int64_t rows, int64_t columns);

  /* Writes the columns of a matrix as rows. Its own rows are dense. */
  void (*transpose)(void *to, int64_t to_stride, const void *from, int64_t from_stride, int64_t rows,
                    int64_t columns);

  void (*multiply_rows)(const SpRowProduct *product);
} SpMatmulLoops;

/* By the type of the sums. Integers wrap. */
typedef struct {
  const SpMatmulLoops *f64, *f32, *i64, *i32;
} SpMatmulKernels;

SP_DECLARE_KERNELS(SpMatmulKernels, sp_matmul_kernels);

static inline const SpMatmulLoops *sp_matmul_loops(SpIsa isa, SpDtype sums) {
  const SpMatmulKernels *kernels = SP_KERNELS(isa, sp_matmul_kernels);
  switch (sums) {
  case SP_F64: return kernels->f64;
  case SP_F32: return kernels->f32;
  case SP_I64: return kernels->i64;
  default: return kernels->i32;
  }
}

#endif
