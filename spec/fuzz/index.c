/* An input is a shard index. */
#include "in_fixtures.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  return try_in_fixtures(&sp_shard_index, data, size);
}
