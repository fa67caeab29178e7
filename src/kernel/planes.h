/* What a convolution needs beside matrix products: copies of images into padded planes, and of sums to their
 * places, and a loop for groups too small for a tile. Strides are in elements. */
#ifndef SP_KERNEL_PLANES_H
#define SP_KERNEL_PLANES_H

#include "kernel/isa.h"

#include <stdint.h>

/* `count` planes of `rows` by `columns`, in each of some images. One side has dense rows, and the other may
 * not. */
typedef struct {
  int64_t count, images, rows, columns;
  int64_t dense_plane_stride, dense_image_stride, dense_row_stride;
  int64_t plane_stride, image_stride, row_stride, column_stride;
} SpPlaneCopy;

/* The rows from `top` to `bottom`, and the columns from `left` to `right`, of a plane. */
typedef struct {
  int64_t top, bottom, left, right;
} SpRectangle;

/* Convolutions with one filter each, of at most SP_MATMUL_DEPTH taps. They add as a matrix product does. */
typedef struct {
  int64_t count, rows, columns, taps;
  const float *planes, *filters, *bias; /* the last may be NULL */
  float *sums;
  const int64_t *plane_taps, *filter_taps; /* offsets */
  int64_t plane_stride, row_stride, filter_stride, bias_stride, sums_plane_stride, sums_row_stride;
} SpDepthwise;

/* The same with 3 by 3 taps and a stride of 1 or 2, where copying would take longer than the arithmetic. The
 * images have dense rows, and the first window starts at (top, left), which may be in the padding. */
typedef struct {
  int64_t count, rows, columns, top, left, height, width, stride;
  const float *images, *filters, *bias;
  float *sums;
  const int64_t *filter_taps;
  int64_t plane_stride, row_stride, filter_stride, bias_stride, sums_plane_stride, sums_row_stride;
} SpSliding;

typedef struct {
  /* Fills `inside` of each plane from `spread`, which points to its corner, and the rest with zeros. Rows are
   * written in order, and each may spill up to a vector past its end. */
  void (*gather)(void *dense, const void *spread, const SpPlaneCopy *copy, const SpRectangle *inside);

  void (*scatter)(void *spread, const void *dense, const SpPlaneCopy *copy);

  /* These are NULL for f64. */
  void (*depthwise)(const SpDepthwise *convolutions);
  void (*slide)(const SpSliding *convolutions);
} SpPlaneLoops;

typedef struct {
  SpPlaneLoops f32, f64;
} SpPlaneKernels;

SP_DECLARE_KERNELS(SpPlaneKernels, sp_plane_kernels);

#endif
