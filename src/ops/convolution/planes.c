#include "ops/convolution/planes.h"

SpAxis sp_axis_of(const SpTensor *images, const SpConvolution *options, int d, int64_t windows,
                  int64_t taps) {
  return (SpAxis){.size = images->shape[images->rank - 2 + d],
                  .step = sp_step_along(images, d - 2),
                  .windows = windows,
                  .taps = taps,
                  .stride = options->stride[d],
                  .dilation = options->dilation[d],
                  .padding = options->padding[d]};
}

static int64_t halo_of(const SpPlanes *planes, const SpAxis *axes, int d) {
  return axes[d].taps > planes->period[d] ? (axes[d].taps - 1) / planes->period[d] * planes->shift[d] : 0;
}

SpPlanes sp_plan_planes(SpIsa isa, const SpTensor *images, const SpAxis *axes, SpWindowBlock block,
                        const bool *share) {
  const SpPlaneKernels *kernels = SP_KERNELS(isa, sp_plane_kernels);
  SpPlanes planes = {.block = block,
                     .image_step = sp_step_along(images, 0),
                     .channel_step = sp_step_along(images, 1),
                     .size = sp_dtype_size(images->dtype),
                     .loops = images->dtype == SP_F64 ? &kernels->f64 : &kernels->f32};
  for (int d = 0; d < 2; d++) {
    planes.shift[d] = axes[d].dilation / sp_gcd(axes[d].stride, axes[d].dilation);
    planes.period[d] =
        share[d] && planes.shift[d] < block.length[d] ? sp_shared_planes(&axes[d]) : axes[d].taps;
  }
  int64_t line = SP_CACHE_LINE / planes.size, halo = halo_of(&planes, axes, 1);
  planes.row_pitch = block.length[1] + halo;
  if (halo > 0 && block.length[1] > line) planes.row_pitch = sp_round_up(planes.row_pitch, line);
  planes.image_pitch = sp_capped_product(block.length[0] + halo_of(&planes, axes, 0), planes.row_pitch);
  /* There is room to spill, and an odd number of lines spreads the planes over all the cache's sets. */
  planes.plane_pitch =
      ((sp_ceil_div(sp_capped_product(block.images, planes.image_pitch), line) + 1) | 1) * line;
  planes.channel_pitch = sp_capped_product(planes.period[0] * planes.period[1], planes.plane_pitch);
  int64_t read =
      sp_capped_product(planes.plane_pitch, sp_shared_planes(&axes[0]) * sp_shared_planes(&axes[1]));
  planes.cached_channels = sp_max(SP_CONVOLUTION_GROUP_BYTES / 4 / planes.size / read, 1);
  return planes;
}

/* Which of `length` positions, from `start` on and a stride apart, are inside the image. */
static void clip(const SpAxis *axis, int64_t start, int64_t length, int64_t *first, int64_t *end) {
  int64_t before = sp_max(-start, 0), within = sp_max(axis->size - start, 0);
  *first = before == 0 ? 0 : sp_min(sp_ceil_div(before, axis->stride), length);
  *end = within > (length - 1) * axis->stride ? length : sp_ceil_div(within, axis->stride);
}

/* The plane of the taps that start at this position in the block's first window. */
static void fill_plane(const SpPlanes *planes, const SpAxis *axes, char *to, const char *from,
                       SpPlaneCopy copy, int64_t y, int64_t x) {
  SpRectangle inside;
  clip(&axes[0], y, copy.rows, &inside.top, &inside.bottom);
  clip(&axes[1], x, copy.columns, &inside.left, &inside.right);
  if (inside.top < inside.bottom && inside.left < inside.right) {
    y += inside.top * axes[0].stride, x += inside.left * axes[1].stride;
    from += (y * axes[0].step + x * axes[1].step) * planes->size;
    copy.row_stride = inside.bottom - inside.top > 1 ? axes[0].stride * axes[0].step : 0;
    copy.column_stride = inside.right - inside.left > 1 ? axes[1].stride * axes[1].step : 1;
  } else {
    inside = (SpRectangle){0};
  }
  planes->loops->gather(to, from, &copy, &inside);
}

void sp_fill_planes(const SpPlanes *planes, const SpAxis *axes, char *to, const SpTensor *images,
                    const SpWindowBlock *block, int64_t channel, int64_t channels) {
  const char *from =
      sp_data(images) + (block->image * planes->image_step + channel * planes->channel_step) * planes->size;
  SpPlaneCopy copy = {.images = block->images,
                      .dense_image_stride = planes->image_pitch,
                      .image_stride = planes->image_step,
                      .rows = block->length[0] + halo_of(planes, axes, 0),
                      .columns = block->length[1] + halo_of(planes, axes, 1),
                      .dense_plane_stride = planes->channel_pitch,
                      .dense_row_stride = planes->row_pitch,
                      .plane_stride = planes->channel_step};
  int64_t top = block->first[0] * axes[0].stride - axes[0].padding;
  int64_t left = block->first[1] * axes[1].stride - axes[1].padding;
  for (int64_t c = 0; c < channels; c += planes->cached_channels) {
    copy.count = sp_min(channels - c, planes->cached_channels);
    for (int64_t i = 0; i < sp_min(planes->period[0], axes[0].taps); i++) {
      for (int64_t j = 0; j < sp_min(planes->period[1], axes[1].taps); j++) {
        int64_t offset = c * planes->channel_pitch + (i * planes->period[1] + j) * planes->plane_pitch;
        fill_plane(planes, axes, to + offset * planes->size, from + c * planes->channel_step * planes->size,
                   copy, top + i * axes[0].dilation, left + j * axes[1].dilation);
      }
    }
  }
}

SpPrefetch sp_source_of_planes(const SpPlanes *planes, const SpAxis *axes, const SpTensor *images,
                               const SpWindowBlock *block, int64_t channel, int64_t channels) {
  int64_t first = block->image * planes->image_step + channel * planes->channel_step, span = 1, count = 1;
  for (int d = 0; d < 2; d++) {
    int64_t start = block->first[d] * axes[d].stride - axes[d].padding;
    int64_t reach = (block->length[d] - 1) * axes[d].stride + (axes[d].taps - 1) * axes[d].dilation + 1;
    int64_t length = sp_min(start + reach, axes[d].size) - sp_max(start, 0);
    if (length <= 0) return (SpPrefetch){0};
    first += sp_max(start, 0) * axes[d].step, span += (length - 1) * axes[d].step, count *= length;
  }
  int64_t runs = channels, stride = planes->channel_step;
  if (block->images > 1)
    span += (channels - 1) * stride, count *= channels, runs = block->images, stride = planes->image_step;
  if (span > 2 * count || runs * span * planes->size > SP_CONVOLUTION_BYTES) return (SpPrefetch){0};
  return (SpPrefetch){
      sp_data(images) + first * planes->size, runs, span * planes->size, stride * planes->size, 0, 0};
}

void sp_list_taps(int64_t *offsets, const SpPlanes *planes, const SpAxis *axes, int64_t first,
                  int64_t count) {
  const int64_t taps = axes[0].taps * axes[1].taps, *period = planes->period;
  for (int64_t p = 0; p < sp_min(count, taps); p++) {
    int64_t tap = (first + p) % taps, i = tap / axes[1].taps, j = tap % axes[1].taps;
    offsets[p] = (first + p) / taps * planes->channel_pitch +
                 (i % period[0] * period[1] + j % period[1]) * planes->plane_pitch +
                 i / period[0] * planes->shift[0] * planes->row_pitch + j / period[1] * planes->shift[1];
  }
  for (int64_t p = taps; p < count; p++) offsets[p] = offsets[p - taps] + planes->channel_pitch;
}
