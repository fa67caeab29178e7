/* An input is a configuration. Whatever of it can be read must mean the same once it has been written again.
 */
#include "io/json.h"
#include "support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  SpRuntime *rt = start_runtime();
  SpString text = {(const char *)data, size};
  SpJson first = {0}, verbatim = {0}, again = {0};
  SpText written = {.rt = rt};
  /* A string that starts with a zero may look like a marked number. */
  bool comparable = explained(rt, sp_json_parse(rt, text, SP_JSON_PYTHON, "it", &first));
  for (size_t at = 0; at < size; at++)
    comparable &= !sp_starts_with((SpString){text.bytes + at, size - at}, "\\u0000");
  if (comparable) {
    REQUIRE(rt, sp_json_parse(rt, text, SP_JSON_VERBATIM, "it", &verbatim) &&
                    sp_json_dump(&written, verbatim.root, 0));
    REQUIRE(rt, sp_json_parse(rt, (SpString){written.bytes, written.length}, SP_JSON_PYTHON, "it", &again));
    REQUIRE(rt, json_equal(first.root, again.root));
  }
  sp_json_clear(rt, &first);
  sp_json_clear(rt, &verbatim);
  sp_json_clear(rt, &again);
  sp_free(rt, written.bytes);
  end_runtime(rt);
  return 0;
}
