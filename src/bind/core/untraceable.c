/* The calls that a compiled function may not make. Tensors have no values while it is traced, and whatever
 * Lua read from them then would be frozen into it. */
#include "base/checked.h"
#include "bind/core/call.h"
#include "tensor/tracer.h"

#include <string.h>

static const struct {
  const char *names, *advice;
} refusals[] = {
    {" item toTable toList toBytes allClose summary diff save encode random state slerp ties ", SP_NO_VALUES},
    {" strides stride isContiguous storage storageOffset isSetTo resize_ resizeAs resizeAs_ setStorage_ "
     "fromStorage "
     "Storage toDevice ",
     "a compiled function serves any strides, so it cannot ask how tensors lie in memory; use shape, reshape "
     "and "
     "contiguous"},
    {" maskedSelect ", "a result's shape cannot depend on values in a compiled function; use sp.where"},
    {" load decode inspect stream transform step ",
     "this would happen only once, when the function is traced; do it outside, and pass in what it gives"},
};

const char *spb_why_untraceable(const char *name) {
  size_t length = strlen(name);
  for (size_t i = 0; i < SP_COUNT_OF(refusals); i++)
    for (const char *at = refusals[i].names; (at = strstr(at + 1, name));)
      if (at[-1] == ' ' && at[length] == ' ') return refusals[i].advice;
  return NULL;
}
