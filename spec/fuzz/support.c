#include "support.h"
#include "format/gguf/llama.h"
#include "format/open.h"
#include "format/writer.h"
#include "ops/elementwise/program.h"
#include "tensor/equal.h"

#include <stdio.h>
#include <stdlib.h>

#define MEMORY_LIMIT (16 << 20)
#define MAX_BYTES_WRITTEN (1 << 16)

void give_up(const SpRuntime *rt, const char *file, int line, const char *claim) {
  fprintf(stderr, "%s:%d: not so: %s\nlast message: %s\n", file, line, claim, rt ? rt->error.message : "");
  abort();
}

SpRuntime *start_runtime(void) {
  SpRuntime *rt = sp_runtime_new();
  REQUIRE(rt, rt);
  rt->heap.limit = MEMORY_LIMIT;
  return rt;
}

void end_runtime(SpRuntime *rt) {
  sp_forget_programs(rt);
  REQUIRE(rt, rt->heap.used == 0 && rt->heap.live == 0);
  sp_runtime_free(rt);
}

bool explained(SpRuntime *rt, bool succeeded) {
  REQUIRE(rt, succeeded || rt->error.message[0]);
  rt->error.message[0] = 0;
  return succeeded;
}

static void write_and_read(SpRuntime *rt, const SpState *state, const char *format, SpMetadata metadata) {
  SpWriteOptions options = {.format = sp_string(format), .metadata = metadata, .metadata_optional = true};
  SpWriter *writer = sp_writer_new(rt, state, true, &options);
  bool written = writer;
  for (int64_t i = 0; written && i < state->count; i++)
    written = sp_writer_put(rt, writer, state->tensors[i]);
  if (explained(rt, written && sp_writer_finish(rt, writer))) {
    SpCatalog *catalog = sp_open_bytes(rt, sp_writer_bytes(writer));
    SpState *again = catalog ? sp_read_entries(rt, catalog->entries, &(SpReadOptions){0}) : NULL;
    REQUIRE(rt, again || rt->error.out_of_memory);
    bool widens = strcmp(format, "gguf") == 0 && sp_names_architecture(&metadata);
    REQUIRE(rt,
            !again || widens || sp_states_equal(rt, state, again) ||
                (strcmp(format, "npy") == 0 && sp_tensors_equal(rt, state->tensors[0], again->tensors[0])));
    sp_state_release(rt, again);
    sp_catalog_free(rt, catalog);
  }
  sp_writer_free(rt, writer);
}

static void read_alone(SpRuntime *rt, const SpState *entries, int64_t index, const SpState *whole) {
  SpState *wanted = sp_state_new(rt);
  SpState *alone = wanted && sp_state_extend(rt, wanted, entries, index, 1)
                       ? sp_read_entries(rt, wanted, &(SpReadOptions){.mapped = true})
                       : NULL;
  if (whole)
    REQUIRE(rt,
            alone ? sp_tensors_equal(rt, alone->tensors[0], whole->tensors[index]) : rt->error.out_of_memory);
  explained(rt, alone);
  sp_state_release(rt, alone);
  sp_state_release(rt, wanted);
}

static void read_cast(SpRuntime *rt, const SpState *entries) {
  SpState *state = sp_read_entries(rt, entries, &(SpReadOptions){.casts = true, .dtype = SP_BF16});
  for (int64_t i = 0; state && i < state->count; i++)
    REQUIRE(rt, sp_is_float(entries->tensors[i]->dtype) == (state->tensors[i]->dtype == SP_BF16));
  explained(rt, state);
  sp_state_release(rt, state);
}

void try_catalog(SpRuntime *rt, SpCatalog *catalog) {
  if (!explained(rt, catalog)) return;
  const SpState *entries = catalog->entries;
  int64_t bytes = 0;
  for (int64_t i = 0; i < entries->count; i++) bytes += sp_byte_count(entries->tensors[i]);
  SpState *state = sp_read_entries(rt, entries, &(SpReadOptions){0});
  bool compared = explained(rt, state) && bytes <= MAX_BYTES_WRITTEN;
  if (entries->count) read_alone(rt, entries, entries->count / 2, compared ? state : NULL);
  if (compared) {
    read_cast(rt, entries);
    SpText listing = {.rt = rt};
    sp_print_entries(&listing, state, 0);
    sp_free(rt, listing.bytes);
    static const char *const formats[] = {"safetensors", "gguf", "npy", "npz", "pytorch"};
    for (size_t i = 0; i < SP_COUNT_OF(formats); i++)
      write_and_read(rt, state, formats[i], catalog->metadata);
  }
  sp_state_release(rt, state);
  sp_catalog_free(rt, catalog);
}

int try_format(const SpFormat *format, const uint8_t *data, size_t size) {
  SpRuntime *rt = start_runtime();
  SpString bytes = {(const char *)data, size},
           head = {bytes.bytes, size < SP_HEAD_SIZE ? size : SP_HEAD_SIZE};
  if (format->recognise(head))
    try_catalog(rt, sp_open_bytes(rt, bytes));
  else
    REQUIRE(rt, !explained(rt, sp_diagnose(rt, head)));
  end_runtime(rt);
  return 0;
}
