/* The folds of keys.h for one width: a part of keys.inc. To meet a value twice changes no extreme, so a last
 * vector may overlap the one before it. */

#define Keys TYPED(Keys)
#define Words TYPED(Words)
#define Finalists TYPED(Finalists)

typedef Key Keys __attribute__((vector_size(SP_VECTOR_BYTES), aligned(sizeof(Key))));
typedef Bits Words __attribute__((vector_size(SP_VECTOR_BYTES)));

SP_SPECIALISED Keys TYPED(select)(Keys mask, Keys yes, Keys no) { return (mask & yes) | (~mask & no); }

#if SP_VECTOR_BYTES == 64 || (SP_VECTOR_BYTES == 32 && BITS < 64)
#define INSTRUCTION(name, bits, a, b) X86_INTEGERS(name, bits, a, b)
SP_SPECIALISED Keys TYPED(max)(Keys a, Keys b) { return (Keys)INSTRUCTION(max_epi, BITS, a, b); }
SP_SPECIALISED Keys TYPED(min)(Keys a, Keys b) { return (Keys)INSTRUCTION(min_epi, BITS, a, b); }
SP_SPECIALISED Keys TYPED(unsigned_max)(Keys a, Keys b) { return (Keys)INSTRUCTION(max_epu, BITS, a, b); }
#undef INSTRUCTION
#else
SP_SPECIALISED Keys TYPED(max)(Keys a, Keys b) { return TYPED(select)((Keys)(a > b), a, b); }
SP_SPECIALISED Keys TYPED(min)(Keys a, Keys b) { return TYPED(select)((Keys)(a < b), a, b); }
SP_SPECIALISED Keys TYPED(unsigned_max)(Keys a, Keys b) {
  return TYPED(select)((Keys)((Words)a > (Words)b), a, b);
}
#endif

/* `encode`, for a minimum or a maximum. */
SP_SPECIALISED Keys TYPED(encode_all)(SpFold fold, Code c, Keys bits) {
  Words keys = (Words)(bits ^ ((bits >> (BITS - 1)) & c.magnitude));
  return (Keys)(fold == SP_FOLD_MIN ? keys + (Bits)c.bias : keys - (Bits)c.bias);
}

/* The greatest and the least value both have the greatest or the least bits as a signed integer, or the
 * greatest as an unsigned one. To keep those three is cheaper than to make every key. */
typedef struct {
  Keys max, min, unsigned_max;
} Finalists;

SP_SPECIALISED Finalists TYPED(enter)(Code c, const Key *values, int64_t count) {
  Keys x = (Keys)load_bytes(values, count * (int64_t)sizeof(Key));
  if (BITS == 8) x ^= c.bias;
  return (Finalists){x, x, x};
}

SP_SPECIALISED Finalists TYPED(compete)(Finalists a, Finalists b) {
  return (Finalists){TYPED(max)(a.max, b.max), TYPED(min)(a.min, b.min),
                     TYPED(unsigned_max)(a.unsigned_max, b.unsigned_max)};
}

SP_SPECIALISED Keys TYPED(winners)(SpFold fold, Code c, Finalists f) {
  if (BITS == 8) return (fold == SP_FOLD_MAX ? f.max : f.min) ^ c.bias;
  Keys values = fold == SP_FOLD_MAX
                    ? TYPED(select)((f.max >> (BITS - 1)) & c.is_float, f.min, f.max)
                    : TYPED(select)((f.min >> (BITS - 1)) & c.is_float, f.unsigned_max, f.min);
  Keys largest = TYPED(max)(f.max & c.magnitude, f.unsigned_max & c.magnitude);
  return TYPED(select)((Keys)(largest > c.infinity), c.nan - (Keys){0}, values);
}

/* Lines */

/* Gives each lane the best key among some of the values, of which there are at least a vector's worth. */
SP_SPECIALISED Keys TYPED(best_by_lane)(SpFold fold, Code c, const Key *x, int64_t length) {
  enum { UNROLLED = 4 };
  Keys best = *(const Keys *)(x + length - WIDTH);
  int64_t i = 0;
  if (length > 2 * (UNROLLED * WIDTH)) {
    Finalists finalists = TYPED(enter)(c, x + length - WIDTH, WIDTH);
    for (; i + UNROLLED * WIDTH <= length; i += UNROLLED * WIDTH) {
      prefetch_after(x + i, (size_t)UNROLLED * SP_VECTOR_BYTES);
#pragma GCC unroll 4
      for (int64_t v = 0; v < UNROLLED; v++)
        finalists = TYPED(compete)(finalists, TYPED(enter)(c, x + i + v * WIDTH, WIDTH));
    }
    best = TYPED(winners)(fold, c, finalists);
  }
  best = TYPED(encode_all)(fold, c, best);
#pragma GCC unroll 1
  for (; i + WIDTH < length; i += WIDTH) {
    Keys keys = TYPED(encode_all)(fold, c, *(const Keys *)(x + i));
    best = fold == SP_FOLD_MIN ? TYPED(min)(best, keys) : TYPED(max)(best, keys);
  }
  return best;
}

SP_SPECIALISED Key TYPED(best_of_line)(SpFold fold, Code c, const Key *x, int64_t length) {
  Key best = fold == SP_FOLD_MIN ? KEY_MAX : KEY_MIN, lanes[WIDTH];
  if (fold == SP_FOLD_ARGMAX || length < WIDTH) {
    for (int64_t i = 0; i < length; i++) best = TYPED(better)(fold, best, TYPED(encode)(fold, c, x[i]));
    return best;
  }
  *(Keys *)lanes = TYPED(best_by_lane)(fold, c, x, length);
#pragma GCC unroll 1
  for (int64_t l = 0; l < WIDTH; l++) best = TYPED(better)(fold, best, lanes[l]);
  return best;
}

/* The extremes of as many lines as a vector has lanes. Halving all their lanes together keeps vectors full.
 */
SP_SPECIALISED void TYPED(extremes_of_lines)(SpFold fold, Code c, const SpFoldTask *t, int64_t first) {
  _Alignas(SP_VECTOR_BYTES) Key keys[2 * WIDTH * WIDTH];
#pragma GCC unroll 1
  for (int64_t r = 0; r < WIDTH; r++)
    ((Keys *)keys)[r] =
        TYPED(best_by_lane)(fold, c, (const Key *)(t->values + (first + r) * t->pitch), t->length);
  for (int64_t v = 0; v < WIDTH - 1; v++) {
    const Key *pairs = keys + 2 * v * WIDTH;
    SP_SIMD
    for (int64_t l = 0; l < WIDTH; l++)
      keys[(WIDTH + v) * WIDTH + l] = TYPED(better)(fold, pairs[2 * l], pairs[2 * l + 1]);
  }
  SP_SIMD
  for (int64_t r = 0; r < WIDTH; r++)
    ((Key *)t->totals)[first + r] = TYPED(decode)(fold, c, keys[(2 * WIDTH - 2) * WIDTH + r]);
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
  int64_t r = 0;
  if (fold != SP_FOLD_ARGMAX && t.length >= WIDTH)
    for (; r + WIDTH <= t.rows; r += WIDTH) TYPED(extremes_of_lines)(fold, c, &t, r);
  for (; r < t.rows; r++) {
    const Key *x = (const Key *)(t.values + r * t.pitch);
    Key best = TYPED(best_of_line)(fold, c, x, t.length);
    if (fold == SP_FOLD_ARGMAX) {
      ((SpCell *)t.totals)[r].integer = best;
      t.extras[r].integer = t.first_position + TYPED(find_rank)(c, x, t.length, best);
    } else {
      ((Key *)t.totals)[r] = TYPED(decode)(fold, c, best);
    }
  }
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
  Key *totals = (Key *)t->totals + j;
  Finalists finalists = TYPED(enter)(c, t->resumes ? totals : (const Key *)t->values + j, count);
#pragma GCC unroll 1
  for (int64_t r = !t->resumes; r < t->rows; r++) {
    const Key *x = (const Key *)(t->values + r * t->pitch) + j;
    sp_prefetch_rows(x, t->pitch, ROWS_TOGETHER);
    finalists = TYPED(compete)(finalists, TYPED(enter)(c, x, count));
  }
  store_bytes(totals, (Bytes)TYPED(winners)(fold, c, finalists), count * (int64_t)sizeof(Key));
}

SP_SPECIALISED void TYPED(argmax_strip)(Code c, const SpFoldTask *t, int64_t j, int64_t count) {
  Key best[WIDTH], winner[WIDTH];
  for (int64_t l = 0; l < count; l++) best[l] = KEY_MIN, winner[l] = 0;
#pragma GCC unroll 1
  for (Key r = 0; r < (Key)t->rows; r++) {
    const Key *x = (const Key *)(t->values + r * t->pitch) + j;
    SP_SIMD
    for (int64_t l = 0; l < count; l++) {
      Key rank = TYPED(to_rank)(c, x[l]);
      winner[l] = rank > best[l] ? r : winner[l];
      best[l] = rank > best[l] ? rank : best[l];
    }
  }
  int64_t *ranks = (int64_t *)t->totals + j, *positions = (int64_t *)t->extras + j;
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

#undef Keys
#undef Words
#undef Finalists
