/* Text that other programs will read from our files. */
#ifndef SP_IO_UTF8_H
#define SP_IO_UTF8_H

#include "base/dtype.h"
#include "base/text.h"

/* As strictly as Python decodes it. */
bool sp_is_utf8(SpString text);
bool sp_check_utf8(SpRuntime *rt, SpString text);

/* Fails unless it is UTF-8 without a zero byte. */
bool sp_check_stored_name(SpRuntime *rt, SpString name);

/* The shortest text that reads back as this value. */
SpPhrase sp_exact_text(SpScalar scalar);

#endif
