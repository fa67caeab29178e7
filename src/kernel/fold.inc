/* The loops of fold.h for one working type. fold.c defines TYPE_NAME, FLOATING, Value, Key and KeyBits. */

#define KEY_MAX ((Key)((KeyBits)-1 >> 1))
#define KEY_MIN ((Key)(-KEY_MAX - 1))

#if FLOATING
#define Total double
#define TOTAL real
#else
#define Total uint64_t /* so that it wraps */
#define TOTAL integer
#endif

/* Keys */

/* Turns a value's bits into its key, and back. */
SP_SPECIALISED Key TYPED(recode)(Key bits) {
  if (FLOATING) return (Key)(bits ^ (bits < 0 ? KEY_MAX : 0));
  return (Key)(sizeof(Value) == 1 ? bits ^ KEY_MIN : bits);
}

SP_SPECIALISED Key TYPED(key)(SpFold fold, Value value) {
  /* Adding zero makes a negative zero positive. */
  union {
    Value value;
    Key bits;
  } both = {sp_fold_has_position(fold) ? (Value)(value + 0) : value};
  Key key = TYPED(recode)(both.bits);
  if (fold == SP_FOLD_MIN || fold == SP_FOLD_ARGMIN) key = (Key)~key;
#if FLOATING
  Key nan = -(Key)(value != value); /* a mask, because compilers vectorise a choice here badly */
  key = (key & ~nan) | (KEY_MAX & nan);
#endif
  return key;
}

static void TYPED(to_keys)(const void *values, int64_t count, SpCell *keys) {
  const Value *x = values;
  SP_SIMD
  for (int64_t i = 0; i < count; i++) keys[i].integer = TYPED(key)(SP_FOLD_GREATEST, x[i]);
}

static void TYPED(from_keys)(SpFold fold, SpCell *cells, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    Key key = (Key)cells[i].integer;
    union {
      Key bits;
      Value value;
    } both = {TYPED(recode)(fold == SP_FOLD_MIN ? (Key)~key : key)};
#if FLOATING
    cells[i].real = key == KEY_MAX ? NAN : both.value;
#else
    cells[i].integer = both.value;
#endif
  }
}

/* The winner among floats, either way, has the greatest or the least bits as a signed integer, or the
 * greatest as an unsigned one. To find those three is cheaper than to make every key. */
SP_SPECIALISED SpCell TYPED(greatest_key)(SpFold fold, const Value *x, int64_t count) {
  enum { STRETCH = 512 / sizeof(Value) };
  Key most = KEY_MIN, least = KEY_MAX;
  KeyBits highest = 0;
  for (int64_t first = 0; first < count; first += STRETCH) {
    int64_t end = first + STRETCH < count ? first + STRETCH : count;
    fetch_ahead(x + first, STRETCH * sizeof *x);
    for (int64_t i = first; i < end; i++) {
      Key bits = FLOATING ? ((const Key *)x)[i] : TYPED(key)(fold, x[i]);
      most = bits > most ? bits : most;
      least = bits < least ? bits : least;
      highest = (KeyBits)bits > highest ? (KeyBits)bits : highest;
    }
  }
  if (!FLOATING || count == 0) return (SpCell){.integer = most};
  union {
    Key bits;
    Value value;
  } finalists[] = {{most}, {least}, {(Key)highest}};
  SpCell best = {.integer = KEY_MIN};
  for (int i = 0; i < 3; i++) best.integer = sp_max(best.integer, TYPED(key)(fold, finalists[i].value));
  return best;
}

static int64_t TYPED(find)(SpFold fold, const void *values, int64_t count, int64_t key) {
  const Value *x = values;
  Key wanted = (Key)(fold == SP_FOLD_ARGMIN && !(FLOATING && key == KEY_MAX) ? ~key : key);
  int32_t first = SP_BLOCK;
  for (int32_t i = 0; i < (int32_t)count; i++) {
    int32_t at = i | (TYPED(key)(SP_FOLD_FIRST_GREATEST, x[i]) == wanted ? 0 : SP_BLOCK);
    first = at < first ? at : first;
  }
  return first;
}

/* After the first digit few keys are in range, so whole groups are passed over at vector speed. */
static void TYPED(tally)(const void *values, int64_t count, SpDigits digits, int64_t *counts) {
  enum { GROUP = 64 };
  KeyBits least = (KeyBits)digits.least, range = (KeyBits)digits.range, offsets[GROUP];
  for (int64_t first = 0; first < count; first += GROUP) {
    const Value *x = (const Value *)values + first;
    int64_t length = count - first < GROUP ? count - first : GROUP;
    KeyBits inside = 0;
    fetch_ahead(x, GROUP * sizeof *x);
    for (int64_t i = 0; i < length; i++) {
      offsets[i] = (KeyBits)((KeyBits)TYPED(key)(SP_FOLD_GREATEST, x[i]) - least);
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

/* Arithmetic */

SP_SPECIALISED Total TYPED(add_product)(Total total, Value a, Value b) {
#if FLOATING && defined(__FP_FAST_FMA)
  /* The product of two f32 is exact in f64, so fusing changes no bit. */
  if (sizeof(Value) == 4) return __builtin_fma(a, b, total);
#endif
  return total + (Total)a * (Total)b;
}

SP_SPECIALISED Total TYPED(step)(SpFold fold, Total total, Value value, Total operand) {
  Total x = (Total)value;
  switch (fold) {
  case SP_FOLD_PRODUCT: return total * x;
  case SP_FOLD_SQUARES: return TYPED(add_product)(total, value, value);
  case SP_FOLD_SCALED_SQUARES: return total + (x * operand) * (x * operand);
  case SP_FOLD_OFFSETS: return total + (x - operand);
  case SP_FOLD_SQUARED_OFFSETS: return total + (x - operand) * (x - operand);
  default: return total + x;
  }
}

SP_SPECIALISED Total TYPED(join)(SpFold fold, Total a, Total b) {
  return fold == SP_FOLD_PRODUCT ? a * b : a + b;
}

SP_SPECIALISED Total TYPED(join_lanes)(SpFold fold, Total *lanes) {
  for (int l = 0; l < 8; l++) lanes[l] = TYPED(join)(fold, lanes[l], lanes[l + 8]);
  for (int l = 0; l < 4; l++) lanes[l] = TYPED(join)(fold, lanes[l], lanes[l + 4]);
  return TYPED(join)(fold, TYPED(join)(fold, lanes[0], lanes[2]), TYPED(join)(fold, lanes[1], lanes[3]));
}

SP_SPECIALISED SpCell TYPED(accumulate)(SpFold fold, const Value *x, int64_t count, Total operand) {
  Total total = fold == SP_FOLD_PRODUCT;
  int64_t i = 0;
  if (FLOATING && count >= SP_SHORT_LINE) {
    Total lanes[SP_LANES];
    for (int l = 0; l < SP_LANES; l++) lanes[l] = total;
    for (; i + SP_LANES <= count; i += SP_LANES) {
      fetch_ahead(x + i, SP_LANES * sizeof *x);
      SP_SIMD
      for (int l = 0; l < SP_LANES; l++) lanes[l] = TYPED(step)(fold, lanes[l], x[i + l], operand);
    }
    total = TYPED(join_lanes)(fold, lanes);
  }
  for (; i < count; i++) total = TYPED(step)(fold, total, x[i], operand);
  return (SpCell){.TOTAL = total};
}

static SpCell TYPED(line)(SpFold fold, const void *x, int64_t count, double operand) {
  (void)operand;
  switch (fold) {
#if FLOATING
  case SP_FOLD_SQUARES: return TYPED(accumulate)(SP_FOLD_SQUARES, x, count, 0);
  case SP_FOLD_SCALED_SQUARES: return TYPED(accumulate)(SP_FOLD_SCALED_SQUARES, x, count, operand);
  case SP_FOLD_OFFSETS: return TYPED(accumulate)(SP_FOLD_OFFSETS, x, count, operand);
  case SP_FOLD_SQUARED_OFFSETS: return TYPED(accumulate)(SP_FOLD_SQUARED_OFFSETS, x, count, operand);
#endif
  case SP_FOLD_GREATEST: return TYPED(greatest_key)(SP_FOLD_GREATEST, x, count);
  case SP_FOLD_MIN: return TYPED(greatest_key)(SP_FOLD_MIN, x, count);
  case SP_FOLD_FIRST_GREATEST: return TYPED(greatest_key)(SP_FOLD_FIRST_GREATEST, x, count);
  case SP_FOLD_ARGMIN: return TYPED(greatest_key)(SP_FOLD_ARGMIN, x, count);
  case SP_FOLD_PRODUCT: return TYPED(accumulate)(SP_FOLD_PRODUCT, x, count, 0);
  default: return TYPED(accumulate)(SP_FOLD_SUM, x, count, 0);
  }
}

/* Rows */

static void TYPED(start)(SpFold fold, SpCell *totals, int64_t count) {
  SpCell start = {.TOTAL = fold == SP_FOLD_PRODUCT};
  if (sp_fold_has_keys(fold)) start.integer = KEY_MIN;
  for (int64_t j = 0; j < count; j++) totals[j].integer = start.integer;
}

SP_SPECIALISED void TYPED(accumulate_rows)(SpFold fold, const SpRows *r, int first, int count) {
  const Value *rows[SP_ROWS_AT_ONCE];
  for (int i = 0; i < count; i++) rows[i] = r->rows[first + i];
  Total *totals = (Total *)r->totals;
  const Total *centres = (const Total *)r->centres;
  bool centred = fold == SP_FOLD_OFFSETS || fold == SP_FOLD_SQUARED_OFFSETS;
  int64_t width = r->width;
  SP_SIMD
  for (int64_t j = 0; j < width; j++) {
    Total total = totals[j], centre = centred ? centres[j] : 0;
    for (int i = 0; i < count; i++) total = TYPED(step)(fold, total, rows[i][j], centre);
    totals[j] = total;
  }
}

SP_SPECIALISED void TYPED(rank_rows)(SpFold fold, const SpRows *r, int first, int count) {
  const Value *rows[SP_ROWS_AT_ONCE];
  for (int i = 0; i < count; i++) rows[i] = r->rows[first + i];
  int64_t *keys = (int64_t *)r->totals, *positions = (int64_t *)r->positions;
  int64_t width = r->width, position = r->position + first;
  SP_SIMD
  for (int64_t j = 0; j < width; j++) {
    Key best = (Key)keys[j], winner = -1;
    for (int i = 0; i < count; i++) {
      Key key = TYPED(key)(fold, rows[i][j]);
      winner = key > best ? (Key)i : winner;
      best = key > best ? key : best;
    }
    keys[j] = best;
    if (!sp_fold_has_position(fold)) continue;
    int64_t unchanged = (int64_t)winner >> 63;
    positions[j] = (positions[j] & unchanged) | ((position + winner) & ~unchanged);
  }
}

SP_SPECIALISED void TYPED(fold_rows)(SpFold fold, const SpRows *r) {
  if (r->count == SP_ROWS_AT_ONCE && sp_fold_has_keys(fold))
    TYPED(rank_rows)(fold, r, 0, SP_ROWS_AT_ONCE);
  else if (r->count == SP_ROWS_AT_ONCE)
    TYPED(accumulate_rows)(fold, r, 0, SP_ROWS_AT_ONCE);
  else if (sp_fold_has_keys(fold))
    for (int i = 0; i < r->count; i++) TYPED(rank_rows)(fold, r, i, 1);
  else
    for (int i = 0; i < r->count; i++) TYPED(accumulate_rows)(fold, r, i, 1);
}

static void TYPED(rows)(SpFold fold, const SpRows *r) {
  switch (fold) {
#if FLOATING
  case SP_FOLD_SQUARES: TYPED(fold_rows)(SP_FOLD_SQUARES, r); break;
  case SP_FOLD_OFFSETS: TYPED(fold_rows)(SP_FOLD_OFFSETS, r); break;
  case SP_FOLD_SQUARED_OFFSETS: TYPED(fold_rows)(SP_FOLD_SQUARED_OFFSETS, r); break;
#endif
  case SP_FOLD_GREATEST: TYPED(fold_rows)(SP_FOLD_GREATEST, r); break;
  case SP_FOLD_MIN: TYPED(fold_rows)(SP_FOLD_MIN, r); break;
  case SP_FOLD_FIRST_GREATEST: TYPED(fold_rows)(SP_FOLD_FIRST_GREATEST, r); break;
  case SP_FOLD_ARGMIN: TYPED(fold_rows)(SP_FOLD_ARGMIN, r); break;
  case SP_FOLD_PRODUCT: TYPED(fold_rows)(SP_FOLD_PRODUCT, r); break;
  default: TYPED(fold_rows)(SP_FOLD_SUM, r); break;
  }
}

static void TYPED(combine)(SpFold fold, SpCell *totals, const SpCell *others, int64_t count) {
  if (sp_fold_has_keys(fold)) {
    int64_t *restrict a = (int64_t *)totals;
    const int64_t *b = (const int64_t *)others;
    for (int64_t j = 0; j < count; j++) a[j] = b[j] > a[j] ? b[j] : a[j];
  } else {
    Total *restrict a = (Total *)totals;
    const Total *b = (const Total *)others;
    for (int64_t j = 0; j < count; j++) a[j] = TYPED(join)(fold, a[j], b[j]);
  }
}

/* Pairs */

static SpCell TYPED(dot)(const void *a, const void *b, int64_t count) {
  const Value *x = a, *y = b;
  Total total = 0;
  int64_t i = 0;
  if (FLOATING && count >= SP_SHORT_LINE) {
    Total lanes[SP_LANES] = {0};
    for (; i + SP_LANES <= count; i += SP_LANES) {
      fetch_ahead(x + i, SP_LANES * sizeof *x);
      fetch_ahead(y + i, SP_LANES * sizeof *y);
      SP_SIMD
      for (int l = 0; l < SP_LANES; l++) lanes[l] = TYPED(add_product)(lanes[l], x[i + l], y[i + l]);
    }
    total = TYPED(join_lanes)(SP_FOLD_SUM, lanes);
  }
  for (; i < count; i++) total = TYPED(add_product)(total, x[i], y[i]);
  return (SpCell){.TOTAL = total};
}

/* Zero for equal infinities, and exact for neighbouring integers that a double cannot tell apart. */
SP_SPECIALISED double TYPED(distance)(Value a, Value b, bool nans_match) {
#if FLOATING
  double x = a, y = b;
  return (x == y) | (nans_match & (x != x) & (y != y)) ? 0 : fabs(x - y);
#else
  (void)nans_match;
  if (sizeof(Value) < 8) return fabs((double)a - (double)b);
  return (double)(a > b ? (uint64_t)a - (uint64_t)b : (uint64_t)b - (uint64_t)a);
#endif
}

static SpDifference TYPED(compare)(const void *a, const void *b, int64_t count,
                                   const SpTolerance *tolerance) {
  const Value *x = a, *y = b;
  SpTolerance t = *tolerance;
  /* Distances are not negative, so their bits sort as they do, with NaN last. */
  int64_t far = 0, largest = 0;
  for (int64_t i = 0; i < count; i++) {
    SpCell distance = {.real = TYPED(distance)(x[i], y[i], t.nans_match)};
    double allowed = t.absolute + t.relative * fabs((double)y[i]);
    far += (distance.real == 0) | ((distance.real <= allowed) & (distance.real < INFINITY)) ? 0 : 1;
    largest = distance.integer > largest ? distance.integer : largest;
  }
  return (SpDifference){far, (SpCell){.integer = largest}.real};
}

static const SpFoldLoops TYPED(loops) = {
    .line = TYPED(line),
    .find = TYPED(find),
    .start = TYPED(start),
    .rows = TYPED(rows),
    .combine = TYPED(combine),
    .to_keys = TYPED(to_keys),
    .from_keys = TYPED(from_keys),
    .tally = TYPED(tally),
    .dot = TYPED(dot),
    .compare = TYPED(compare),
};

#undef KEY_MAX
#undef KEY_MIN
#undef Total
#undef TOTAL
#undef TYPE_NAME
#undef FLOATING
#undef Value
#undef Key
#undef KeyBits
