/* An input is a safetensors file. */
#include "support.h"

#define LENGTH_SIZE 8

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);

/* Most changes are to the header alone, with its length kept right, or few would get past that check. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  uint64_t length = size > LENGTH_SIZE && size <= room ? sp_little_endian(data, LENGTH_SIZE) : 0;
  if (seed % 4 == 0 || length == 0 || length > size - LENGTH_SIZE) return LLVMFuzzerMutate(data, size, room);
  size_t values = size - LENGTH_SIZE - length;
  uint8_t *header = data + LENGTH_SIZE, *parked = memmove(data + room - values, header + length, values);
  length = LLVMFuzzerMutate(header, length, (size_t)(parked - header));
  memmove(header + length, parked, values);
  for (int i = 0; i < LENGTH_SIZE; i++) data[i] = (uint8_t)(length >> 8 * i);
  return LENGTH_SIZE + length + values;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  return try_format(&sp_safetensors, data, size);
}
