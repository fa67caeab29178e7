/* An input is a .npz file, a zip of checkpoints, a plain pickle or a PyTorch file. One parser tells these
 * apart. */
#include "support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) { return try_format(&sp_pytorch, data, size); }
