/* A container as a table of its entries. */
#include "state/state.h"
#include "tensor/print.h"

#include <inttypes.h>

/* A longer name or shape pushes its own line out, rather than every line. */
#define WIDEST_COLUMN 48

static void pad_to(SpText *text, size_t end) {
  sp_appendf(text, "%*s", (int)(end > text->length ? end - text->length : 0) + 2, "");
}

void sp_print_entries(SpText *text, const SpState *state, int indent) {
  int64_t name_width = 0, type_width = 0, shape_width = 0;
  int position_width = 1;
  for (int64_t rest = state->count; rest >= 10; rest /= 10) position_width++;
  for (int64_t i = 0; i < state->count; i++) {
    name_width = sp_max(name_width, sp_min((int64_t)sp_entry_name(state, i).length, WIDEST_COLUMN));
    type_width = sp_max(type_width, (int64_t)strlen(sp_dtype_name(state->tensors[i]->dtype)));
    shape_width =
        sp_max(shape_width, sp_min((int64_t)strlen(sp_shape_of(state->tensors[i]).text), WIDEST_COLUMN));
  }
  for (int64_t i = 0; i < state->count; i++) {
    const SpTensor *tensor = state->tensors[i];
    sp_appendf(text, "\n%*" PRId64 "  ", indent + position_width, i + 1);
    size_t column = text->length;
    if (state->names) {
      sp_append_escaped(text, sp_entry_name(state, i));
      pad_to(text, column + (size_t)name_width);
    }
    sp_appendf(text, "%-*s  ", (int)type_width, sp_dtype_name(tensor->dtype));
    column = text->length;
    sp_append(text, sp_string(sp_shape_of(tensor).text));
    if (!tensor->storage) continue;
    pad_to(text, column + (size_t)shape_width);
    if (tensor->storage->revoked)
      sp_append(text, sp_string("(revoked)"));
    else
      sp_print_glimpse(text, tensor);
  }
}
