/* The little that patterns need to know of Unicode. libc's answers would depend on the host's locale. */
#ifndef SP_PATTERN_UNICODE_H
#define SP_PATTERN_UNICODE_H

#include "base/status.h"

/* Spaces, punctuation and symbols past ASCII: what a pattern picks up when it is copied from a paper. */
bool sp_is_symbol(uint32_t code);

/* On a terminal: two for Chinese, Japanese and Korean, and none for a combining accent. */
int sp_columns_of(uint32_t code);

#endif
