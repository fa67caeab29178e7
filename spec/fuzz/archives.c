/* An input is a .npz file or a PyTorch file, zipped or legacy. One parser tells these apart. */
#include "support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) { return try_format(&sp_pytorch, data, size); }
