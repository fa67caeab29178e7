/* An input is a shard index, taken to lie in spec/fixtures/ so that it can name the files there. */
#define _GNU_SOURCE /*  for memfd_create */
#include "support.h"

#include <sys/mman.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  SpRuntime *rt = start_runtime();
  SpSource *source = sp_source_over(rt, (SpString){NULL, size});
  REQUIRE(rt, source);
  source->path = sp_path(rt, "spec/fixtures/any.index.json");
  source->file = memfd_create("index", 0);
  REQUIRE(rt, source->path && sp_sys_write(source->file, 0, data, (int64_t)size) == 0);
  try_catalog(rt, sp_parse(rt, &sp_shard_index, source));
  sp_source_release(rt, source);
  end_runtime(rt);
  return 0;
}
