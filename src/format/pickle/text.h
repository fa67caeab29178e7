/* How the values of a pickle are spelled in names and metadata. */
#ifndef SP_FORMAT_PICKLE_TEXT_H
#define SP_FORMAT_PICKLE_TEXT_H

#include "format/pickle/pickle.h"

/* An integer in little-endian two's complement, in decimal. */
void sp_append_digits(SpText *text, const unsigned char *bytes, int64_t count);

/* The plain value that an object consists of, such as the value of an Enum or the string of a subclass of
 * str. NULL for any other object. */
SpPyValue *sp_py_wrapped_value(const SpPyValue *object);

/* The name of an object's class, or of the function that makes it. */
SpString sp_py_class_name(const SpPyValue *value);

/* A dictionary's key much as Python would print it. One that has no such text, as most objects do not, goes
 * by its position. A long text is only borrowed, and any other is built in `room`. */
SpString sp_py_key(const SpPyValue *key, int64_t position, SpText *room);

/* A torch.device or a pathlib.Path. */
void sp_append_device_or_path(SpText *text, const SpPyValue *object);

#endif
