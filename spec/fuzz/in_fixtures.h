/* A whole target for a format whose files name others: the input is taken to lie in spec/fixtures/, so that
 * it can name the files there. Include this first. */
#ifndef SP_FUZZ_IN_FIXTURES_H
#define SP_FUZZ_IN_FIXTURES_H

#define _GNU_SOURCE /* for memfd_create */
#include "support.h"

#include <sys/mman.h>

static inline int try_in_fixtures(const SpFormat *format, const uint8_t *data, size_t size) {
  SpRuntime *rt = start_runtime();
  SpSource *source = sp_source_over(rt, (SpString){NULL, size});
  REQUIRE(rt, source);
  source->path = sp_path(rt, "spec/fixtures/any");
  source->file = memfd_create("input", 0);
  REQUIRE(rt, source->path && sp_sys_write(source->file, 0, data, (int64_t)size) == 0);
  try_catalog(rt, sp_parse(rt, format, source));
  sp_source_release(rt, source);
  end_runtime(rt);
  return 0;
}

#endif
