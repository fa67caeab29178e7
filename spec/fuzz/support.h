/* What the libFuzzer targets share. Each input gets a runtime of its own, so that it replays alone. */
#ifndef SP_FUZZ_SUPPORT_H
#define SP_FUZZ_SUPPORT_H

#include "format/format.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

_Noreturn void give_up(const SpRuntime *rt, const char *file, int line, const char *claim);
#define REQUIRE(rt, claim) ((claim) ? (void)0 : give_up(rt, __FILE__, __LINE__, #claim))

/* With a memory limit, which no input may get around. */
SpRuntime *start_runtime(void);

/* Requires that all memory has been given back. */
void end_runtime(SpRuntime *rt);

/* Returns `succeeded`, and requires that a failure has left a reason. */
bool explained(SpRuntime *rt, bool succeeded);

/* Takes over `catalog`, which may be NULL. Reads it, whole and an entry at a time, and requires that each
 * format which agrees to write those values gives them back. */
void try_catalog(SpRuntime *rt, SpCatalog *catalog);

/* A whole target: decodes the bytes if `format` recognises them. */
int try_format(const SpFormat *format, const uint8_t *data, size_t size);

#endif
