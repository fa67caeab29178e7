/* How a convolution reads its windows. A block of neighbouring windows is small enough for the cache, and the
 * part of the images that it covers is copied there, padding included, as *planes*. In a plane, what a tap
 * reads in one window lies right after what it reads in the one before, whatever the strides are. So the
 * windows are a matrix with a dense row for each tap, found through a table of offsets.
 *
 * Taps may share a plane, which is then longer by a halo. With a stride of 1, one plane can serve all the
 * taps of a channel. With a stride of 2, the even taps share one and the odd taps another. */
#ifndef SP_OPS_CONVOLUTION_PLANES_H
#define SP_OPS_CONVOLUTION_PLANES_H

#include "kernel/planes.h"
#include "ops/convolution/convolution.h"
#include "ops/matmul/blocking.h"

/* Along the height or the width, tap t of window w reads position w * stride + t * dilation - padding. */
typedef struct {
  int64_t size, step; /* the images' size and stride */
  int64_t windows, taps, stride, dilation, padding;
} SpAxis;

/* Some windows of some images. */
typedef struct {
  int64_t image, images;
  int64_t first[2], length[2];
} SpWindowBlock;

typedef struct {
  SpWindowBlock block;                         /* the largest */
  int64_t period[2];                           /* taps this far apart share a plane, */
  int64_t shift[2];                            /* and are this far apart in it */
  int64_t row_pitch, image_pitch, plane_pitch; /* a plane has a part for each image */
  int64_t channel_pitch, channel_step, image_step;
  int64_t cached_channels; /* so many stay in the first-level cache while their planes are filled */
  int64_t size;            /* of an element */
  const SpPlaneLoops *loops;
} SpPlanes;

static inline int64_t sp_gcd(int64_t a, int64_t b) {
  while (b != 0) {
    int64_t rest = a % b;
    a = b, b = rest;
  }
  return a;
}

/* `windows` and `taps` are a height and a width. No position in a padded image may overflow. */
bool sp_check_windows(SpRuntime *rt, const SpConvolution *options, const int64_t *windows,
                      const int64_t *taps);

/* The axis along one of the last two dimensions of these images. */
SpAxis sp_axis_of(const SpTensor *images, const SpConvolution *options, int d, int64_t windows, int64_t taps);

/* How many planes the taps along an axis need if they share them. */
static inline int64_t sp_shared_planes(const SpAxis *axis) {
  return sp_min(axis->stride / sp_gcd(axis->stride, axis->dilation), axis->taps);
}

/* Lays out the planes of blocks up to the size of `block`. Taps share along an axis if `share` allows it and
 * it saves copying. */
SpPlanes sp_plan_planes(SpIsa isa, const SpTensor *images, const SpAxis *axes, SpWindowBlock block,
                        const bool *share);

/* The axes may differ from the planned ones in their padding, and by having fewer taps. */
void sp_fill_planes(const SpPlanes *planes, const SpAxis *axes, char *to, const SpTensor *images,
                    const SpWindowBlock *block, int64_t channel, int64_t channels);

/* What sp_fill_planes would read, if that is in long runs. */
SpPrefetch sp_source_of_planes(const SpPlanes *planes, const SpAxis *axes, const SpTensor *images,
                               const SpWindowBlock *block, int64_t channel, int64_t channels);

/* Lists the offsets in the planes of `count` taps, from number `first` of the first channel on. */
void sp_list_taps(int64_t *offsets, const SpPlanes *planes, const SpAxis *axes, int64_t first, int64_t count);

/* The operators' steps. */
bool sp_plan_convolution(SpRuntime *rt, SpCall *call);
bool sp_plan_transposed(SpRuntime *rt, SpCall *call);
bool sp_run_convolution(SpRuntime *rt, const SpCall *call);
bool sp_plan_filter_gradient(SpRuntime *rt, SpCall *call);
bool sp_run_filter_gradient(SpRuntime *rt, const SpCall *call);

#endif
