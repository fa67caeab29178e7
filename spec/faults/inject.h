/* Makes one allocation or system call fail. The linker sends statepack's calls here, so the code under
 * test is the code that ships. The libraries' own allocations never fail. For one thread. */
#ifndef SP_FAULTS_INJECT_H
#define SP_FAULTS_INJECT_H

#include <lua.h>
#include <stdbool.h>

typedef enum {
  NO_FAULT,
  MALLOC_FAILS,
  LUA_ALLOCATOR_FAILS,
  FILE_CALL_FAILS,
  TRANSFER_IS_CUT, /* a read or write is interrupted, or moves one byte */
  FAULT_KINDS,
} FaultKind;

typedef struct {
  FaultKind kind;
  long nth;     /* call of that kind, from 1 */
  bool lasting; /* whether those after it fail too */
} Fault;

void arm(Fault fault);

/* Returns the name of the first call that was made to fail, or NULL if there were too few. */
const char *disarm(void);

/* For one state at a time. */
void watch_allocator(lua_State *L);

/* Blocks, files and mappings that have not been given back. */
long resources_held(void);

#endif
