#ifndef SP_FAULTS_SERVICES_H
#define SP_FAULTS_SERVICES_H

#include <lua.h>

/* Pushes a table of what trial.lua needs from C: folders, quick loading, and the embedding calls. */
void push_services(lua_State *L);

/* Pushes a file's chunk, which is compiled once for all states. */
void push_chunk(lua_State *L, const char *path);

#endif
