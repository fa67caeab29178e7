/* The loops of keys.h for one width. Expects BITS, and the signed and unsigned types Key and Bits. */

#define KEY_MAX ((Key)((Bits)-1 >> 1))
#define KEY_MIN ((Key)(-KEY_MAX - 1))
#define WIDTH (SP_VECTOR_BYTES / (int64_t)sizeof(Key))
#define Code TYPED(Code)

/* An SpKeyCode at this width. No float that computes is a single byte, so bytes skip some steps. */
typedef struct {
  Key magnitude, infinity, nan, bias, is_float, reversal, nan_rank;
} Code;

SP_SPECIALISED Code TYPED(narrow_code)(const SpKeyCode *code) {
  Key magnitude = BITS == 8 ? 0 : (Key)code->magnitude;
  return (Code){.magnitude = magnitude,
                .infinity = BITS == 8 ? 0 : (Key)code->infinity,
                .nan = (Key)code->nan,
                .bias = (Key)code->bias,
                .is_float = magnitude ? -1 : 0,
                .reversal = code->reversed ? -1 : 0,
                .nan_rank = code->nan_lowest ? KEY_MIN : KEY_MAX};
}

/* Reverses the order of negative floats, whose bits rise as they fall. It is its own inverse. */
SP_SPECIALISED Key TYPED(reflect)(Code c, Key bits) {
  return (Key)(bits ^ ((bits >> (BITS - 1)) & c.magnitude));
}

SP_SPECIALISED Key TYPED(to_rank)(Code c, Key bits) {
  Key nudge = BITS == 8 ? c.bias : (Key)((bits >> (BITS - 1)) & c.is_float);
  Key rank = (Key)((Key)((Bits)TYPED(reflect)(c, bits) - (Bits)nudge) ^ c.reversal);
  return (Key)(bits & c.magnitude) > c.infinity ? c.nan_rank : rank;
}

/* What a fold compares: a key, or for argmax a rank. */
SP_SPECIALISED Key TYPED(encode)(SpFold fold, Code c, Key bits) {
  if (fold == SP_FOLD_ARGMAX) return TYPED(to_rank)(c, bits);
  Bits key = (Bits)TYPED(reflect)(c, bits);
  return (Key)(fold == SP_FOLD_MIN ? key + (Bits)c.bias : key - (Bits)c.bias);
}

SP_SPECIALISED Key TYPED(decode)(SpFold fold, Code c, Key key) {
  Key bits =
      TYPED(reflect)(c, (Key)(fold == SP_FOLD_MIN ? (Bits)key - (Bits)c.bias : (Bits)key + (Bits)c.bias));
  return (Key)(bits & c.magnitude) > c.infinity ? c.nan : bits;
}

SP_SPECIALISED Key TYPED(worst)(SpFold fold) { return fold == SP_FOLD_MIN ? KEY_MAX : KEY_MIN; }

SP_SPECIALISED Key TYPED(better)(SpFold fold, Key a, Key b) {
  if (fold == SP_FOLD_MIN) return a < b ? a : b;
  return a > b ? a : b;
}

/* Lines. To meet a value twice changes no extreme, so a last vector may overlap the one before it. */

SP_SPECIALISED void TYPED(take_vector)(SpFold fold, Code c, Key *best, const Key *x) {
  SP_SIMD
  for (int64_t l = 0; l < WIDTH; l++) best[l] = TYPED(better)(fold, best[l], TYPED(encode)(fold, c, x[l]));
}

SP_SPECIALISED Key TYPED(best_of_line)(SpFold fold, Code c, const Key *x, int64_t length) {
  enum { UNROLLED = 4 };
  Key best = TYPED(worst)(fold), lanes[WIDTH];
  if (length < WIDTH) {
    for (int64_t i = 0; i < length; i++) best = TYPED(better)(fold, best, TYPED(encode)(fold, c, x[i]));
    return best;
  }
  SP_SIMD
  for (int64_t l = 0; l < WIDTH; l++) lanes[l] = TYPED(encode)(fold, c, x[length - WIDTH + l]);
  int64_t i = 0;
  for (; i + UNROLLED * WIDTH < length; i += UNROLLED * WIDTH) {
    prefetch_after(x + i, (size_t)UNROLLED * SP_VECTOR_BYTES);
#pragma GCC unroll 4
    for (int64_t v = 0; v < UNROLLED; v++) TYPED(take_vector)(fold, c, lanes, x + i + v * WIDTH);
  }
  for (; i + WIDTH < length; i += WIDTH) TYPED(take_vector)(fold, c, lanes, x + i);
#pragma GCC unroll 1
  for (int64_t l = 0; l < WIDTH; l++) best = TYPED(better)(fold, best, lanes[l]);
  return best;
}

/* The rank must be there. Whole groups without it are passed over at vector speed. */
SP_SPECIALISED int64_t TYPED(find_rank)(Code c, const Key *x, int64_t length, Key rank) {
  enum { GROUP = 64 };
  for (int64_t first = 0;; first += GROUP) {
    Key found = GROUP, count = (Key)sp_min(length - first, GROUP);
    for (Key i = 0; i < count; i++) {
      Key at = (Key)(i | (TYPED(to_rank)(c, x[first + i]) == rank ? 0 : GROUP));
      found = at < found ? at : found;
    }
    if (found < GROUP || first + GROUP >= length) return first + found % GROUP;
  }
}

SP_SPECIALISED void TYPED(fold_lines)(SpFold fold, const SpFoldTask *task) {
  SpFoldTask t = *task;
  Code c = TYPED(narrow_code)(t.code);
  Key *extremes = t.totals;
  for (int64_t r = 0; r < t.rows; r++) {
    const Key *x = (const Key *)(t.values + r * t.pitch);
    Key best = TYPED(best_of_line)(fold, c, x, t.length);
    if (fold == SP_FOLD_ARGMAX) {
      ((SpCell *)t.totals)[r].integer = best;
      t.positions[r].integer = t.first_position + TYPED(find_rank)(c, x, t.length, best);
    } else {
      extremes[r] = best;
    }
  }
  if (fold != SP_FOLD_ARGMAX)
    for (int64_t r = 0; r < t.rows; r++) extremes[r] = TYPED(decode)(fold, c, extremes[r]);
}

static void TYPED(lines)(const SpFoldTask *task) {
  switch (task->fold) {
  case SP_FOLD_MAX: TYPED(fold_lines)(SP_FOLD_MAX, task); break;
  case SP_FOLD_MIN: TYPED(fold_lines)(SP_FOLD_MIN, task); break;
  default: TYPED(fold_lines)(SP_FOLD_ARGMAX, task);
  }
}

/* Rows. A strip is `count` columns from `j` on: a vector's worth, unless the rows are narrower than that. */

SP_SPECIALISED void TYPED(extreme_strip)(SpFold fold, Code c, const SpFoldTask *t, int64_t j, int64_t count) {
  Key best[WIDTH], *totals = (Key *)t->totals + j;
  const Key *first = t->resumes ? totals : (const Key *)t->values + j;
  SP_SIMD
  for (int64_t l = 0; l < count; l++) best[l] = TYPED(encode)(fold, c, first[l]);
  for (int64_t r = !t->resumes; r < t->rows; r++) {
    const Key *x = (const Key *)(t->values + r * t->pitch) + j;
    SP_SIMD
    for (int64_t l = 0; l < count; l++) best[l] = TYPED(better)(fold, best[l], TYPED(encode)(fold, c, x[l]));
  }
  SP_SIMD
  for (int64_t l = 0; l < count; l++) totals[l] = TYPED(decode)(fold, c, best[l]);
}

SP_SPECIALISED void TYPED(argmax_strip)(Code c, const SpFoldTask *t, int64_t j, int64_t count) {
  Key best[WIDTH], winner[WIDTH];
  for (int64_t l = 0; l < count; l++) best[l] = KEY_MIN, winner[l] = 0;
  for (Key r = 0; r < (Key)t->rows; r++) {
    const Key *x = (const Key *)(t->values + r * t->pitch) + j;
    SP_SIMD
    for (int64_t l = 0; l < count; l++) {
      Key rank = TYPED(to_rank)(c, x[l]);
      winner[l] = rank > best[l] ? r : winner[l];
      best[l] = rank > best[l] ? rank : best[l];
    }
  }
  int64_t *ranks = (int64_t *)t->totals + j, *positions = (int64_t *)t->positions + j;
  if (!t->resumes) {
    SP_SIMD
    for (int64_t l = 0; l < count; l++) ranks[l] = best[l], positions[l] = t->first_position + winner[l];
    return;
  }
  SP_SIMD
  for (int64_t l = 0; l < count; l++) {
    int64_t wins = -(int64_t)(best[l] > ranks[l]); /* a mask, since compilers vectorise a choice here badly */
    positions[l] = (positions[l] & ~wins) | ((t->first_position + winner[l]) & wins);
    ranks[l] = sp_max(ranks[l], best[l]);
  }
}

SP_SPECIALISED void TYPED(fold_strip)(SpFold fold, Code c, const SpFoldTask *t, int64_t j, int64_t count) {
  if (fold == SP_FOLD_ARGMAX)
    TYPED(argmax_strip)(c, t, j, count);
  else
    TYPED(extreme_strip)(fold, c, t, j, count);
}

SP_SPECIALISED void TYPED(fold_rows)(SpFold fold, const SpFoldTask *task) {
  SpFoldTask t = *task;
  Code c = TYPED(narrow_code)(t.code);
  for (int64_t done = 0; done < task->rows; done += t.rows, t.resumes = true) {
    t.values = task->values + done * t.pitch;
    t.rows = sp_min(task->rows - done, ROWS_TOGETHER);
    t.first_position = task->first_position + done;
    if (t.length < WIDTH)
      TYPED(fold_strip)(fold, c, &t, 0, t.length);
    else
      for (int64_t j = 0; j < t.length; j += WIDTH)
        TYPED(fold_strip)(fold, c, &t, sp_min(j, t.length - WIDTH), WIDTH);
  }
}

static void TYPED(rows)(const SpFoldTask *task) {
  switch (task->fold) {
  case SP_FOLD_MAX: TYPED(fold_rows)(SP_FOLD_MAX, task); break;
  case SP_FOLD_MIN: TYPED(fold_rows)(SP_FOLD_MIN, task); break;
  default: TYPED(fold_rows)(SP_FOLD_ARGMAX, task);
  }
}

/* Selecting and sorting */

static void TYPED(to_keys)(const SpKeyCode *code, const void *values, int64_t count, int64_t *keys) {
  Code c = TYPED(narrow_code)(code);
  SP_SIMD
  for (int64_t i = 0; i < count; i++) keys[i] = TYPED(encode)(SP_FOLD_MAX, c, ((const Key *)values)[i]);
}

static void TYPED(from_key)(const SpKeyCode *code, int64_t key, void *value) {
  *(Key *)value = TYPED(decode)(SP_FOLD_MAX, TYPED(narrow_code)(code), (Key)key);
}

/* After the first digit few keys are in range, so whole groups are passed over at vector speed. */
static void TYPED(count_digits)(const SpKeyCode *code, const void *values, int64_t count, SpDigits digits,
                                int64_t *counts) {
  enum { GROUP = 64 };
  Code c = TYPED(narrow_code)(code);
  Bits min = (Bits)digits.min, range = (Bits)digits.range, offsets[GROUP];
  for (int64_t first = 0; first < count; first += GROUP) {
    const Key *x = (const Key *)values + first;
    int64_t length = sp_min(count - first, GROUP);
    Bits inside = 0;
    prefetch_after(x, GROUP * sizeof *x);
    for (int64_t i = 0; i < length; i++) {
      offsets[i] = (Bits)((Bits)TYPED(encode)(SP_FOLD_MAX, c, x[i]) - min);
      inside += offsets[i] <= range;
    }
    if (inside == GROUP) {
      for (int i = 0; i < GROUP; i++) offsets[i] >>= digits.shift;
#pragma GCC unroll 8
      for (int i = 0; i < GROUP; i++) counts[offsets[i]]++;
    } else if (inside > 0) {
      for (int64_t i = 0; i < length; i++)
        if (offsets[i] <= range) counts[offsets[i] >> digits.shift]++;
    }
  }
}

static int64_t TYPED(collect)(const SpKeyCode *code, const void *values, int64_t count, int64_t first,
                              int64_t max_rank, SpRanked *list) {
  enum { GROUP = 64 };
  Code c = TYPED(narrow_code)(code);
  int64_t listed = 0;
  for (int64_t done = 0; done < count; done += GROUP) {
    Key ranks[GROUP], lowest = KEY_MAX;
    int64_t length = sp_min(count - done, GROUP);
    for (int64_t i = 0; i < length; i++) {
      ranks[i] = TYPED(to_rank)(c, ((const Key *)values)[done + i]);
      lowest = ranks[i] < lowest ? ranks[i] : lowest;
    }
    if (lowest > max_rank) continue;
    for (int64_t i = 0; i < length; i++) {
      list[listed] = (SpRanked){ranks[i], first + done + i};
      listed += ranks[i] <= max_rank;
    }
  }
  return listed;
}

static const SpKeyLoops TYPED(loops) = {
    .extremes = {TYPED(lines), TYPED(rows)},
    .to_keys = TYPED(to_keys),
    .from_key = TYPED(from_key),
    .count_digits = TYPED(count_digits),
    .collect = TYPED(collect),
};

#undef KEY_MAX
#undef KEY_MIN
#undef WIDTH
#undef Code
#undef BITS
#undef Key
#undef Bits
