/* The moves of one element size. Expects BITS and T. */

SP_LOOP(SP_PASTE(copy, BITS)) {
  SP_SIMD
  for (int64_t i = 0; i < n; i++) ((T *)out)[i] = ((const T *)as)[i];
}

SP_LOOP(SP_PASTE(fill, BITS)) {
  T value = *(const T *)as;
  SP_SIMD
  for (int64_t i = 0; i < n; i++) ((T *)out)[i] = value;
}

static inline void SP_PASTE(gather_rows, BITS)(T *restrict out, const T *restrict in, SpPatch patch) {
  for (int64_t row = 0; row < patch.rows; row++)
    for (int64_t i = 0; i < patch.length; i++)
      out[row * patch.length + i] = in[row * patch.row_stride + i * patch.stride];
}

/* Rows that each repeat one element. A row's last vector runs over into the next, which then overwrites it.
 */
static void SP_PASTE(repeat_rows, BITS)(T *out, const T *in, SpPatch patch) {
  typedef T Vector __attribute__((vector_size(SP_VECTOR_BYTES)));
  const int64_t lanes = SP_VECTOR_BYTES / sizeof(T), count = patch.rows * patch.length;
  for (int64_t row = 0; row < patch.rows; row++) {
    Vector repeated = (Vector){0} + in[row * patch.row_stride];
    int64_t at = row * patch.length, end = at + patch.length;
    for (; at < end && at + lanes <= count; at += lanes) memcpy(out + at, &repeated, sizeof repeated);
    if (at < end && patch.length >= lanes)
      memcpy(out + end - lanes, &repeated, sizeof repeated);
    else
      for (; at < end; at++) out[at] = repeated[0];
  }
}

/* The compiler vectorises a loop whose stride or length it knows, so the common ones are spelt out. */
static void SP_PASTE(gather, BITS)(void *dense, const void *spread, const SpPatch *patch) {
  int64_t rows = patch->rows, length = patch->length, row_stride = patch->row_stride, stride = patch->stride;
#define GATHER(length, stride)                                                                               \
  SP_PASTE(gather_rows, BITS)(dense, spread, (SpPatch){rows, length, row_stride, stride})
  if (length == 2)
    GATHER(2, stride);
  else if (length == 3)
    GATHER(3, stride);
  else if (length == 4)
    GATHER(4, stride);
  else if (stride == 0)
    SP_PASTE(repeat_rows, BITS)(dense, spread, (SpPatch){rows, length, row_stride, 0});
  else if (stride == 1)
    GATHER(length, 1);
  else if (stride == 2)
    GATHER(length, 2);
  else if (stride == 3)
    GATHER(length, 3);
  else if (stride == 4)
    GATHER(length, 4);
  else
    GATHER(length, stride);
#undef GATHER
}

static void SP_PASTE(scatter, BITS)(void *spread, const void *dense, const SpPatch *patch) {
  SpPatch p = *patch;
  for (int64_t row = 0; row < p.rows; row++)
    for (int64_t i = 0; i < p.length; i++)
      ((T *)spread)[row * p.row_stride + i * p.stride] = ((const T *)dense)[row * p.length + i];
}

#undef BITS
#undef T
