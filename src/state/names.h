/* The unique names of a State's entries, in order, with an index. Counted, and shared between States
 * once it is built. */
#ifndef SP_STATE_NAMES_H
#define SP_STATE_NAMES_H

#include "base/text.h"

typedef struct SpNames SpNames;

/* Empty, with one reference; NULL on failure. It grows as needed. */
SpNames *sp_names_new(SpRuntime *rt);

/* An unshared copy, index and all, to add to. NULL on failure. */
SpNames *sp_names_copy(SpRuntime *rt, const SpNames *names);

/* Copies a name in. Fails on one that is there already. Only for names that nobody shares yet. */
bool sp_names_add(SpRuntime *rt, SpNames *names, SpString name);

/* Both take NULL too. */
SpNames *sp_names_retain(SpNames *names);
void sp_names_release(SpRuntime *rt, SpNames *names);

/* The bytes end in a zero, and last until the next addition. */
SpString sp_name_at(const SpNames *names, int64_t index);

/* The name's index, or -1. */
int64_t sp_names_find(const SpNames *names, SpString name);

/* The same names in the same order. NULL equals only NULL. */
bool sp_names_equal(const SpNames *a, const SpNames *b);

/* As strcmp, but runs of digits compare as numbers: "l.2" comes before "l.10". */
int sp_natural_order(SpString a, SpString b);

#endif
