/* Preloaded after AddressSanitizer, which would otherwise follow into every command that a spec starts,
 * and fail it for its own leaks. */

#include <stdlib.h>

__attribute__((constructor)) static void unpreload(void) { unsetenv("LD_PRELOAD"); }
