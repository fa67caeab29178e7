/* An input is the pickle of a PyTorch file. It is zipped here, with storages and a class to refer to, so that
 * no checksum stands between a change and the parser. */
#include "format/open.h"
#include "io/zip.h"
#include "support.h"

static bool add_member(SpRuntime *rt, SpZipWriter *zip, const char *name, const void *bytes, size_t size) {
  return sp_zip_begin_member(zip, name, (int64_t)size, 1) && sp_zip_append(rt, zip, bytes, (int64_t)size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static const char *const storages[] = {"a/data/0", "a/data/1", "a/data/2",
                                         "a/data/3", "a/data/4", "a/data/5"};
  static const char code[] = "class Layer(Module):\n  __parameters__ = [\"weight\", ]\n  __buffers__ = []\n";
  static const char values[] = "\0\1 values that differ, so that a wrong offset or stride shows up";
  SpRuntime *rt = start_runtime();
  SpSink *sink = sp_sink_new(rt, NULL, NULL);
  SpZipWriter *zip = sink ? sp_zip_writer_new(rt, sink) : NULL;
  REQUIRE(rt, zip && add_member(rt, zip, "a/data.pkl", data, size));
  REQUIRE(rt, add_member(rt, zip, "a/code/__torch__.py", code, sizeof code - 1));
  for (size_t i = 0; i < SP_COUNT_OF(storages); i++)
    REQUIRE(rt, add_member(rt, zip, storages[i], values, sizeof values));
  REQUIRE(rt, sp_zip_finish(zip, NULL));
  try_catalog(rt, sp_open_bytes(rt, (SpString){sink->memory, (size_t)sink->size}));
  sp_zip_writer_free(rt, zip);
  sp_sink_free(rt, sink);
  end_runtime(rt);
  return 0;
}
