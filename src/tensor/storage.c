#include "tensor/storage.h"
#include "base/checked.h"
#include "base/text.h"

#include <inttypes.h>

#define ALIGNMENT 64

static void count_live(SpRuntime *rt, int64_t bytes) {
  rt->heap.live += bytes;
  rt->heap.peak = sp_max(rt->heap.peak, rt->heap.live);
}

static void release_own(SpRuntime *rt, SpStorage *storage) { count_live(rt, -storage->bytes); }

static void release_to_device(SpRuntime *rt, SpStorage *storage) {
  const SpDevice *device = storage->device;
  device->release(device->host, storage->data, (size_t)sp_max(storage->bytes, 1));
  sp_refund(rt, storage->bytes);
  count_live(rt, -storage->bytes);
}

static SpStorage *new_on_device(SpRuntime *rt, int64_t bytes, const SpDevice *device) {
  if (!sp_charge(rt, bytes)) return NULL;
  SpStorage *storage = sp_storage_wrap(rt, NULL, bytes, release_to_device, NULL);
  if (storage) {
    storage->device = device;
    storage->data = device->allocate(device->host, (size_t)sp_max(bytes, 1), ALIGNMENT);
    if (storage->data) {
      count_live(rt, bytes);
      return storage;
    }
    sp_fail(rt, "out of memory: device %s cannot allocate %" PRId64 " bytes",
            sp_quote(sp_string(device->name)).text, bytes);
    rt->error.out_of_memory = true;
  }
  sp_free(rt, storage);
  sp_refund(rt, bytes);
  return NULL;
}

SpStorage *sp_storage_new(SpRuntime *rt, int64_t bytes, const SpDevice *device) {
  if (device) return new_on_device(rt, bytes, device);
  /* The values follow the header in one block. */
  SpStorage *storage = sp_alloc(rt, bytes + (int64_t)sizeof *storage + ALIGNMENT - 1, 1);
  if (!storage) return NULL;
  char *end = (char *)(storage + 1);
  *storage = (SpStorage){
      .references = 1, .data = end + -(uintptr_t)end % ALIGNMENT, .bytes = bytes, .release = release_own};
  count_live(rt, bytes);
  return storage;
}

SpStorage *sp_storage_wrap(SpRuntime *rt, void *data, int64_t bytes,
                           void (*release)(SpRuntime *rt, SpStorage *storage), void *owner) {
  SpStorage *storage = sp_alloc(rt, 1, sizeof *storage);
  if (storage)
    *storage = (SpStorage){.references = 1, .data = data, .bytes = bytes, .release = release, .owner = owner};
  return storage;
}

void sp_storage_release(SpRuntime *rt, SpStorage *storage) {
  if (!storage || --storage->references > 0) return;
  rt->revoked_count -= storage->revoked;
  if (storage->release) storage->release(rt, storage);
  sp_free(rt, storage);
}
