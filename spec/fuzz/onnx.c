/* An input is an ONNX model. */
#include "in_fixtures.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) { return try_in_fixtures(&sp_onnx, data, size); }
