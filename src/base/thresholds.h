/* Every size at which the work takes another path. No result depends on any of them.
 *
 * Each has two values. The second is for builds with SP_LOWER_THRESHOLDS, in which the tests' tiny tensors
 * take the paths of large ones. */
#ifndef SP_BASE_THRESHOLDS_H
#define SP_BASE_THRESHOLDS_H

#include <stdint.h>

#ifdef SP_LOWER_THRESHOLDS
#define SP_THRESHOLD(normal, lowered) ((int64_t)(lowered))
#else
#define SP_THRESHOLD(normal, lowered) ((int64_t)(normal))
#endif

/* Threads and streaming */

/* Costs are in bytes moved. Waking the workers takes up to 35 microseconds, and sharing pays once
 * the work takes twice that. */
#define SP_MIN_PARALLEL_COST SP_THRESHOLD(2 << 20, 256)
#define SP_MIN_TASK_COST SP_THRESHOLD(128 << 10, 64)

/* Work that may have to stop is cut into ranges of about this cost, which take some tens of microseconds. */
#define SP_TIMED_RANGE_COST SP_THRESHOLD(512 << 10, 128)

/* New results of this many bytes in all cannot stay in the cache, so they are written past it. */
#define SP_STREAMING_BYTES SP_THRESHOLD(16 << 20, 128)

/* Memory */

/* Fusion may keep temporaries of this many bytes alive for longer, whatever it saves by that. */
#define SP_FUSION_SLACK_BYTES SP_THRESHOLD(64 << 10, 64)

/* Blocks of this size get a mapping of their own, and so can have huge pages. */
#define SP_MIN_MAPPED_BYTES SP_THRESHOLD(2 << 20, 256 << 10)

/* Copies */

/* Up to this many elements, planning tiles takes longer than the copy. */
#define SP_TINY_COPY_COUNT SP_THRESHOLD(512, 4)

/* A destination this large would not stay in cache, so reading its lines before writing them is a waste. */
#define SP_STREAMED_COPY_BYTES SP_THRESHOLD(8 << 20, 128)

/* An element of this many bytes is read and written well in any order. */
#define SP_WIDE_ELEMENT_BYTES SP_THRESHOLD(1024, 64)

/* Below this many elements, a search for two passes takes longer than a gather. */
#define SP_MIN_TWO_PASS_COUNT SP_THRESHOLD(4096, 16)

/* A narrower element has too few whole cache lines to be worth streaming. */
#define SP_MIN_STREAMED_WIDTH SP_THRESHOLD(128, 8)

/* So many short rows stay in the first-level cache while each of their columns is copied. */
#define SP_COPIED_COLUMN_LENGTH SP_THRESHOLD(256, 3)

/* This tile, the next one and the buffers must all fit the second level of cache. */
#define SP_COPY_TILE_BYTES SP_THRESHOLD(72 << 10, 512)

/* Elementwise work */

/* The size of a slot. Short blocks let the next block's loads overlap this one's arithmetic; long ones spare
 * calls. */
#define SP_ELEMENTWISE_BLOCK_BYTES SP_THRESHOLD(2048, 512)

/* Threads start on a multiple of this many elements, so that no two write one cache line. */
#define SP_ELEMENTWISE_GRAIN SP_THRESHOLD(64, 16)

/* A row of this many bytes is worth calls of its own. */
#define SP_LONG_ROW_BYTES SP_THRESHOLD(256, 16)

/* Below this many elements, reading a transposed input where it lies stays within the cache. */
#define SP_MIN_TRANSPOSED_INPUT SP_THRESHOLD(4096, 8)

/* Elementwise work that costs this much is unlikely to find its inputs in any cache. */
#define SP_MIN_UNCACHED_COST SP_THRESHOLD(32 << 20, 2048)

/* Callbacks */

/* When callbacks have allocated this much, the pending results that may hold it alive are computed. */
#define SP_MAX_HELD_BYTES SP_THRESHOLD(64 << 20, 64)

/* Tiny results gain nothing from threads, so a run of them is computed while its graphs are in the cache. */
#define SP_TINY_ENTRY SP_THRESHOLD(1024, 2)
#define SP_TINY_RUN SP_THRESHOLD(16, 2)

/* Reductions */

/* A line that has a tile to itself is taken in pieces of this length, which stay in the cache. */
#define SP_CUMSUM_PIECE SP_THRESHOLD(2048, 7)

/* Elements in a tile, so that it stays in the first-level cache. */
#define SP_LINE_TILE SP_THRESHOLD(2048, 12)

/* The same for lines that are transposed into the tile. */
#define SP_TRANSPOSED_TILE SP_THRESHOLD(1 << 16, 600)

/* A tile's totals stay in the first-level cache. So do rows that are gathered, which share cache lines. */
#define SP_TILE_BYTES SP_THRESHOLD(8192, 512)

/* Threads get tiles at least this wide, and a tile's width is a multiple of it. */
#define SP_TILE_STEP SP_THRESHOLD(64, 4)

/* Sorting */

/* kthValue copies a line of up to this length, and counts the digits of a longer one where it lies. */
#define SP_MAX_COPIED_KEYS SP_THRESHOLD(1 << 17, 600)

/* Up to this length, comparing every pair is quicker than a radix sort's tables. */
#define SP_MAX_PAIRWISE_SORT SP_THRESHOLD(48, 4)

/* topk looks at up to this many values between chances to shorten its list. Steps start short, and double. */
#define SP_MAX_RANKING_STEP SP_THRESHOLD(256, 4)

/* The shortest part of a line that gets a thread. */
#define SP_MIN_SORT_PART SP_THRESHOLD(1 << 13, 4)

/* Matrix products */

/* Packed panels of b: for many rows of a, and for so few that the second-level cache would slow them. */
#define SP_GEMM_PACKED_BYTES SP_THRESHOLD(256 << 10, 1024)
#define SP_GEMM_SMALL_PACKED_BYTES SP_THRESHOLD(16 << 10, 256)
#define SP_GEMM_FEW_ROWS SP_THRESHOLD(12, 3)

/* So few rows cannot repay the packing of a dense b of up to this size, which may well be in the cache. */
#define SP_GEMM_CACHED_BYTES SP_THRESHOLD(1 << 20, 1024)

/* A block has up to this many rows, to repay packing. If b is packed only once, it has about this many bytes
 * instead, so that the epilogue finds it in the cache. */
#define SP_GEMM_BLOCK_ROWS SP_THRESHOLD(576, 12)
#define SP_GEMM_BLOCK_BYTES SP_THRESHOLD(16 << 10, 256)

/* Rows of a that go to the kernel in one call, and are packed together if they are packed. */
#define SP_GEMM_STEP_ROWS SP_THRESHOLD(48, 6)

/* The epilogue gets at least this many finished elements at once, where they are neighbours. */
#define SP_EPILOGUE_RUN SP_THRESHOLD(2048, 32)

/* A product that may have to pause adds up at most this much of k in one pass over its result. */
#define SP_GEMM_PASS_DEPTH SP_THRESHOLD(4096, 256)

/* A task does about this many, which take a quarter of a millisecond. */
#define SP_TASK_MULTIPLICATIONS SP_THRESHOLD(16 << 20, 2048)

/* Convolution and attention */

/* A block has up to this many windows, while its planes and sums fit this many bytes of the second-level
 * cache. Its rows are no longer than this, so that it has several to share a halo. */
#define SP_CONVOLUTION_WINDOWS SP_THRESHOLD(2048, 128)
#define SP_CONVOLUTION_BYTES SP_THRESHOLD(384 << 10, 8192)
#define SP_CONVOLUTION_ROW SP_THRESHOLD(256, 16)

/* So many filters repay the copying of planes. */
#define SP_CONVOLUTION_FILTERS SP_THRESHOLD(48, 6)

/* Small groups share a block while it fits the first-level cache. */
#define SP_CONVOLUTION_GROUP_BYTES SP_THRESHOLD(24 << 10, 4096)

/* Images that fill fewer vectors than this share a block. */
#define SP_CONVOLUTION_FEW_VECTORS SP_THRESHOLD(4, 2)

/* An image with up to this many windows may be better taken with filters in the lanes. */
#define SP_SMALL_IMAGE SP_THRESHOLD(576, 24)

/* A tile of pooled rows stays in the first-level cache, with a copy and the rows that it is made from. */
#define SP_POOLING_BYTES SP_THRESHOLD(8 << 10, 96)

/* So many taps repay the packing of the outputs' gradient. */
#define SP_GRADIENT_TAPS SP_THRESHOLD(288, 12)

/* The blocks of keys in one of attention's tasks. */
#define SP_ATTENTION_SPAN SP_THRESHOLD(4, 1)

/* Joining and picking */

/* Elements of a larger vector are prefetched. */
#define SP_MAX_CACHED_VECTOR_BYTES SP_THRESHOLD(1 << 20, 16)

/* A tile stays in the first-level cache, but if bands are narrow, has enough rows to repay a call for each.
 */
#define SP_BAND_TILE_BYTES SP_THRESHOLD(16 << 10, 160)
#define SP_BAND_TILE_ROWS SP_THRESHOLD(16, 2)

/* Rows with fewer elements than this are converted many at a time, through a buffer. */
#define SP_NARROW_BAND SP_THRESHOLD(64, 4)
#define SP_BAND_BUFFER_COUNT SP_THRESHOLD(1024, 8)

/* From this many elements, reading a transposed source misses the cache. */
#define SP_MIN_STAGED_GATHER_COUNT SP_THRESHOLD(4096, 4)

/* maskedSelect counts and copies this many elements at a time. */
#define SP_MASK_CHUNK SP_THRESHOLD(16384, 5)

/* So many neighbouring lines are written together. */
#define SP_SCATTERED_LINES SP_THRESHOLD(256, 2)

/* Files */

/* This many blocks are quantized between writes: enough to share out, yet still in the cache when written. */
#define SP_BLOCKS_PER_WRITE SP_THRESHOLD(1 << 16, 5)

/* Both are in bytes of unconverted values, and are whole blocks of any quantized type. A piece is one
 * worker's share of a storage, and a slice is what it reads at once when it has to convert. */
#define SP_READ_PIECE SP_THRESHOLD(4 << 20, 2048)
#define SP_READ_SLICE SP_THRESHOLD(256 << 10, 1024)

/* Views are gathered, and files are copied, this many bytes at a time. */
#define SP_WRITE_PIECE SP_THRESHOLD(16 << 20, 64)

#endif
