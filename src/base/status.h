/* How the core fails: a function returns false or NULL, and leaves the reason in its runtime.
 * Inner code states the bare problem; each caller that knows more puts its context in front. */
#ifndef SP_BASE_STATUS_H
#define SP_BASE_STATUS_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__MINGW32__)
#define SP_PRINTF(text, first) __attribute__((format(gnu_printf, text, first)))
#elif defined(__GNUC__)
#define SP_PRINTF(text, first) __attribute__((format(printf, text, first)))
#else
#define SP_PRINTF(text, first)
#endif

#define SP_MUST_CHECK __attribute__((warn_unused_result))

typedef struct SpRuntime SpRuntime;

typedef struct {
  bool out_of_memory; /* so a collection may help */
  bool from_system;   /* so it says nothing of what a file holds */
  char message[2048];
} SpError;

void sp_report(SpRuntime *rt, const char *format, ...) SP_PRINTF(2, 3);
void sp_report_list(SpRuntime *rt, const char *format, va_list arguments) SP_PRINTF(2, 0);
void sp_report_context(SpRuntime *rt, const char *format, ...) SP_PRINTF(2, 3);

/* A function rather than a constant, so that a statement may ignore it. */
static inline bool sp_false(void) { return false; }

/* Sets the message. Always returns false, so that a caller can return it. */
#define sp_fail(...) (sp_report(__VA_ARGS__), sp_false())

/* Puts "CONTEXT: " before the message, and returns false. */
#define sp_context(...) (sp_report_context(__VA_ARGS__), sp_false())

#endif
