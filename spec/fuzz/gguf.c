/* An input is a GGUF file. */
#include "support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) { return try_format(&sp_gguf, data, size); }
