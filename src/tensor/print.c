#include "tensor/print.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct {
  SpText *text; /* NULL while the widest element is being looked for */
  const SpTensor *tensor;
  bool one_line;
  int64_t head, tail; /* how many to show at each end of a dimension */
  int width;
} Printer;

static SpPhrase element_text(SpDtype dtype, const char *element) {
  SpPhrase phrase = {"0x"};
  if (sp_kind(dtype) == SP_OPAQUE) {
    for (int i = 0, size = sp_dtype_size(dtype); i < size; i++)
      snprintf(&phrase.text[2 + 2 * i], 3, "%02x", (unsigned char)element[size - 1 - i]);
    return phrase;
  }
  SpScalar value = sp_load_element(dtype, element);
  if (sp_is_float(dtype)) return sp_number_text(value.real, dtype == SP_F64 ? 10 : dtype == SP_F32 ? 6 : 4);
  if (dtype == SP_BOOL)
    snprintf(phrase.text, sizeof phrase.text, "%s", value.integer ? "true" : "false");
  else if (dtype == SP_U64)
    snprintf(phrase.text, sizeof phrase.text, "%" PRIu64, *(const uint64_t *)element);
  else
    snprintf(phrase.text, sizeof phrase.text, "%" PRId64, value.integer);
  return phrase;
}

static void put(const Printer *printer, const char *piece) {
  if (printer->text) sp_append(printer->text, sp_string(piece));
}

static void separate(const Printer *printer, int d) {
  int inner = printer->tensor->rank - 1 - d;
  if (printer->one_line || inner == 0)
    put(printer, ", ");
  else if (printer->text)
    sp_appendf(printer->text, ",\n%s%*s", inner > 1 ? "\n" : "", d + 1, "");
}

static void print_from(Printer *printer, int d, const char *start) {
  const SpTensor *tensor = printer->tensor;
  if (d == tensor->rank) {
    SpPhrase element = element_text(tensor->dtype, start);
    if (printer->text)
      sp_appendf(printer->text, "%*s", printer->width, element.text);
    else
      printer->width = (int)sp_max(printer->width, (int64_t)strlen(element.text));
    return;
  }
  int64_t size = tensor->shape[d];
  put(printer, "[");
  for (int64_t i = 0; i < size; i++) {
    if (i > 0) separate(printer, d);
    if (i == printer->head && size > printer->head + printer->tail) {
      put(printer, "...");
      i = size - printer->tail - 1;
    } else {
      print_from(printer, d + 1, start + i * tensor->strides[d] * sp_dtype_size(tensor->dtype));
    }
  }
  put(printer, "]");
}

/* Shows all if that is at most `max_shown` elements, and otherwise as many at each end as stay within it. */
static void print(SpText *text, const SpTensor *tensor, int64_t max_shown, bool one_line) {
  if (!sp_check_has_values(text->rt) || !sp_check_usable(text->rt, tensor)) {
    sp_appendf(text, "(being traced)");
    return;
  }
  Printer printer = {.tensor = tensor, .one_line = one_line, .head = tensor->count};
  for (int64_t ends = 6, shown = tensor->count; shown > max_shown; ends--) {
    printer.head = (ends + 1) / 2;
    printer.tail = ends / 2;
    shown = 1;
    for (int d = 0; d < tensor->rank; d++) shown *= sp_min(tensor->shape[d], ends);
  }
  if (tensor->count == 0) {
    sp_append(text, sp_string("[]"));
    return;
  }
  if (!one_line && tensor->rank > 1) print_from(&printer, 0, sp_data(tensor));
  printer.text = text;
  print_from(&printer, 0, sp_data(tensor));
}

void sp_print_values(SpText *text, const SpTensor *tensor) { print(text, tensor, 256, false); }

void sp_print_glimpse(SpText *text, const SpTensor *tensor) { print(text, tensor, 6, true); }
