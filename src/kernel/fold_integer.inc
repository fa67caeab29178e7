/* The folds of i64, i32 and u8. Totals wrap at 64 bits, so any order gives the same bits. */

SP_SPECIALISED int64_t integer_at(SpDtype type, const char *values, int64_t i) {
  if (type == SP_U8) return ((const uint8_t *)values)[i];
  return type == SP_I32 ? ((const int32_t *)values)[i] : ((const int64_t *)values)[i];
}

/* Narrow lanes hold more values at once, and a block of bytes cannot overflow them. */
static inline uint64_t sum_of_bytes(const uint8_t *values, int64_t length) {
  uint64_t total = 0;
  for (int64_t first = 0; first < length; first += SP_BLOCK) {
    uint32_t subtotal = 0;
    for (int64_t i = first; i < sp_min(first + SP_BLOCK, length); i++) subtotal += values[i];
    total += subtotal;
  }
  return total;
}

SP_SPECIALISED uint64_t integer_line(SpDtype type, SpFold fold, const char *values, const char *partner,
                                     int64_t length) {
  if (type == SP_U8 && fold == SP_FOLD_SUM) return sum_of_bytes((const uint8_t *)values, length);
  uint64_t total = fold == SP_FOLD_PRODUCT;
  for (int64_t i = 0; i < length; i++) {
    uint64_t x = (uint64_t)integer_at(type, values, i);
    if (fold == SP_FOLD_DOT) x *= (uint64_t)integer_at(type, partner, i);
    total = fold == SP_FOLD_PRODUCT ? total * x : total + x;
  }
  return total;
}

SP_SPECIALISED void integer_lines(SpDtype type, const SpFoldTask *task) {
  SpFoldTask t = *task;
  for (int64_t r = 0; r < t.rows; r++) {
    const char *values = t.values + r * t.pitch;
    uint64_t *total = (uint64_t *)t.totals + r;
    if (t.fold == SP_FOLD_SUM)
      *total = integer_line(type, SP_FOLD_SUM, values, NULL, t.length);
    else if (t.fold == SP_FOLD_PRODUCT)
      *total = integer_line(type, SP_FOLD_PRODUCT, values, NULL, t.length);
    else
      *total = integer_line(type, SP_FOLD_DOT, values, t.partner + r * t.pitch, t.length);
  }
}

SP_SPECIALISED void add_integer_rows(SpDtype type, const SpFoldTask *t, int64_t first, int rows) {
  uint64_t *totals = t->totals;
  const char *values = t->values + first * t->pitch;
  SP_SIMD
  for (int64_t j = 0; j < t->length; j++) {
    uint64_t sum = 0;
    for (int r = 0; r < rows; r++) sum += (uint64_t)integer_at(type, values + r * t->pitch, j);
    totals[j] += sum;
  }
}

SP_SPECIALISED void integer_rows(SpDtype type, const SpFoldTask *task) {
  enum { TOGETHER = 4 };
  SpFoldTask t = *task;
  uint64_t *totals = t.totals;
  if (!t.resumes)
    for (int64_t j = 0; j < t.length; j++) totals[j] = t.fold == SP_FOLD_PRODUCT;
  int64_t r = 0;
  if (t.fold == SP_FOLD_PRODUCT) {
    for (; r < t.rows; r++)
      for (int64_t j = 0; j < t.length; j++)
        totals[j] *= (uint64_t)integer_at(type, t.values + r * t.pitch, j);
  } else {
    for (; r + TOGETHER <= t.rows; r += TOGETHER) add_integer_rows(type, &t, r, TOGETHER);
    for (; r < t.rows; r++) add_integer_rows(type, &t, r, 1);
  }
}
