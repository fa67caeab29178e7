/* An entry's hash is a chain of XXH64s, each the seed of the next: of its name or else its index, its type's
 * name, its shape, and each block of its values. The digest is the sum of these. XXH64 is written out here so
 * that builds with no library at all agree with the others. */
#include "state/digest.h"
#include "ops/reduce/access.h"

#define BLOCK_LENGTH 1024 /* in elements */
#define BLOCKS_BETWEEN_CHECKS 64

static const uint64_t primes[] = {0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9,
                                  0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5};

static uint64_t rotate(uint64_t x, int bits) { return x << bits | x >> (64 - bits); }
static uint64_t mix(uint64_t lane, uint64_t word) { return rotate(lane + word * primes[1], 31) * primes[0]; }

static uint64_t word_at(const uint8_t *bytes, size_t size) {
  uint64_t word = 0;
  memcpy(&word, bytes, size);
  return word;
}

static uint64_t xxh64(const void *data, size_t length, uint64_t seed) {
  const uint8_t *bytes = data;
  size_t at = 0;
  uint64_t hash = seed + primes[4];
  if (length >= 32) {
    uint64_t lanes[] = {seed + primes[0] + primes[1], seed + primes[1], seed, seed - primes[0]};
    for (; at + 32 <= length; at += 32) {
#pragma GCC unroll 4
      for (size_t i = 0; i < 4; i++) lanes[i] = mix(lanes[i], word_at(bytes + at + 8 * i, 8));
    }
    hash = rotate(lanes[0], 1) + rotate(lanes[1], 7) + rotate(lanes[2], 12) + rotate(lanes[3], 18);
    for (int i = 0; i < 4; i++) hash = (hash ^ mix(0, lanes[i])) * primes[0] + primes[3];
  }
  hash += length;
  for (; at + 8 <= length; at += 8)
    hash = rotate(hash ^ mix(0, word_at(bytes + at, 8)), 27) * primes[0] + primes[3];
  for (; at + 4 <= length; at += 4)
    hash = rotate(hash ^ word_at(bytes + at, 4) * primes[0], 23) * primes[1] + primes[2];
  for (; at < length; at++) hash = rotate(hash ^ bytes[at] * primes[4], 11) * primes[0];
  hash = (hash ^ hash >> 33) * primes[1];
  hash = (hash ^ hash >> 29) * primes[2];
  return hash ^ hash >> 32;
}

static bool hash_tensor(SpRuntime *rt, const SpTensor *tensor, uint64_t *hash) {
  if (!sp_check_repeats(rt, tensor)) return false;
  const char *type = sp_dtype_name(tensor->dtype);
  *hash = xxh64(tensor->shape, (size_t)tensor->rank * sizeof(int64_t), xxh64(type, strlen(type), *hash));
  int size = sp_dtype_size(tensor->dtype);
  SpAccess access = {.isa = rt->isa, .stored_size = size, .working_size = size};
  SpIterator order;
  sp_iterate_tensor(&order, tensor, SP_ALL_DIMENSIONS);
  _Alignas(SP_CACHE_LINE) char buffer[BLOCK_LENGTH * sizeof(int64_t)];
  for (int64_t first = 0; first < tensor->count; first += BLOCK_LENGTH) {
    if (first / BLOCK_LENGTH % BLOCKS_BETWEEN_CHECKS == 0 && !sp_keep_going(rt)) return false;
    int64_t count = sp_min(tensor->count - first, BLOCK_LENGTH);
    *hash =
        xxh64(sp_read(&access, &order, sp_data(tensor), first, count, buffer), (size_t)(count * size), *hash);
  }
  return true;
}

bool sp_digest(SpRuntime *rt, const SpState *state, uint64_t *digest) {
  if (!sp_check_has_values(rt)) return false;
  *digest = 0;
  for (int64_t i = 0; i < state->count; i++) {
    SpString name = sp_entry_name(state, i);
    uint64_t hash = name.bytes ? xxh64(name.bytes, name.length, 0) : xxh64(&i, sizeof i, 1);
    if (!hash_tensor(rt, state->tensors[i], &hash)) return sp_entry_context(rt, state, i);
    *digest += hash;
  }
  return true;
}
