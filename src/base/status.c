#include "base/runtime.h"

#include <stdio.h>
#include <string.h>

void sp_report_list(SpRuntime *rt, const char *format, va_list arguments) {
  /* Through a copy, since an argument may be the old message. */
  char message[sizeof rt->error.message];
  vsnprintf(message, sizeof message, format, arguments);
  memcpy(rt->error.message, message, strlen(message) + 1);
  rt->error.out_of_memory = rt->error.from_system = false;
}

void sp_report(SpRuntime *rt, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  sp_report_list(rt, format, arguments);
  va_end(arguments);
}

void sp_report_context(SpRuntime *rt, const char *format, ...) {
  char context[sizeof rt->error.message / 2];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(context, sizeof context, format, arguments);
  va_end(arguments);
  bool out_of_memory = rt->error.out_of_memory, from_system = rt->error.from_system;
  sp_report(rt, "%s: %s", context, rt->error.message);
  rt->error.out_of_memory = out_of_memory;
  rt->error.from_system = from_system;
}
