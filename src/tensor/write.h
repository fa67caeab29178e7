/* The write barrier. Everything that changes the values of an existing tensor passes it first. */
#ifndef SP_TENSOR_WRITE_H
#define SP_TENSOR_WRITE_H

#include "tensor/tensor.h"

static inline void sp_link_reader(SpPendingRead **list, SpPendingRead *reader) {
  reader->next = *list;
  reader->link = list;
  if (*list) (*list)->link = &reader->next;
  *list = reader;
}

static inline void sp_unlink_reader(SpPendingRead *reader) {
  if (!reader->link) return;
  *reader->link = reader->next;
  if (reader->next) reader->next->link = reader->link;
  reader->link = NULL;
}

/* The list of readers that may read this storage's memory. */
static inline SpPendingRead **sp_readers(SpRuntime *rt, SpStorage *storage) {
  return storage->lent ? &rt->lent_readers : &storage->readers;
}

/* Has a reader that is in no list read this tensor. Takes over the reference. */
static inline void sp_start_reader(SpRuntime *rt, SpPendingRead *reader, SpTensor *tensor) {
  reader->tensor = tensor;
  reader->writes_passed = 0;
  reader->tracer = rt->tracer;
  if (tensor) sp_link_reader(sp_readers(rt, tensor->storage), reader);
}

/* Has the reader read this tensor, which may be NULL, from now on. Takes over the reference. */
static inline void sp_set_reader(SpRuntime *rt, SpPendingRead *reader, SpTensor *tensor) {
  sp_unlink_reader(reader);
  sp_tensor_release(rt, reader->tensor);
  sp_start_reader(rt, reader, tensor);
}

/* Fails if the tensor is read-only or revoked, or a kernel is being traced. */
bool sp_check_writable(SpRuntime *rt, const SpTensor *tensor);

/* Checks the same, and gives each recorded value that reads this memory a copy to read instead. */
bool sp_will_write(SpRuntime *rt, const SpTensor *tensor);

/* Passes that barrier, and sets the element that lies `offset` elements after the tensor's first. */
bool sp_write_element(SpRuntime *rt, const SpTensor *tensor, int64_t offset, const void *bytes);

/* sp_will_write for a write to every element, so it also fails if two of them are one, as after expand. */
bool sp_will_overwrite(SpRuntime *rt, SpTensor *tensor);

/* Reports that a destination overlaps itself, or perhaps one of `several`, and returns false. */
bool sp_overlap_error(SpRuntime *rt, bool several);

/* A copy to read from, in which an expanded dimension still takes no memory. */
SpTensor *sp_snapshot(SpRuntime *rt, const SpTensor *tensor);

/* A tensor with the values of `input` that a write to `out` cannot change: itself, or a copy. */
SpTensor *sp_apart_from(SpRuntime *rt, SpTensor *input, const SpTensor *out);

#endif
