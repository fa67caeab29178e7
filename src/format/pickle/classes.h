/* The classes and functions whose meaning we know. Any other is foreign, and its objects are only data. */
#ifndef SP_FORMAT_PICKLE_CLASSES_H
#define SP_FORMAT_PICKLE_CLASSES_H

#include "base/dtype.h"

/* Each with the arguments of a call to it. */
typedef enum {
  SP_PY_FOREIGN,

  /* The reader replaces these calls by their results. */
  SP_PY_DICT_CLASS,    /* (..., items) */
  SP_PY_LIST_CLASS,    /* (..., items) */
  SP_PY_BYTES_CLASS,   /* ([bytes]) */
  SP_PY_ENCODE,        /* (text, "latin1"), which is how protocol 2 spells bytes */
  SP_PY_WRAPPER,       /* (value, ...), such as a parameter around its tensor */
  SP_PY_RECONSTRUCTOR, /* (class, built-in base class, value as that), which is how protocol 1 spells an
                          object */

  /* Plain values. */
  SP_PY_DEVICE,       /* (type [, index]) */
  SP_PY_PATH,         /* (parts...) */
  SP_PY_NUMPY_TYPE,   /* (code, ...), with the state (version, byte order, ...) */
  SP_PY_NUMPY_SCALAR, /* (type, bytes) */

  /* NumPy's arrays. */
  SP_PY_ARRAY,        /* with the state (version, shape, type, in Fortran's order, bytes or list) */
  SP_PY_BUFFER_ARRAY, /* (bytes, type, shape, order [, axes]) */
  SP_PY_JAX_ARRAY,    /* (function, arguments, an SP_PY_ARRAY's state, ...) */

  /* PyTorch's tensors. */
  SP_PY_TENSOR,           /* (storage, offset, shape, strides [, requires_grad, hooks [, flags]]) */
  SP_PY_TYPED_TENSOR,     /* (storage, offset, shape, strides, requires_grad, hooks, dtype [, flags]) */
  SP_PY_SUBCLASS,         /* (function, class, arguments, state) */
  SP_PY_QUANTIZED_TENSOR, /* (storage, offset, shape, ...) */
  SP_PY_SPARSE_TENSOR,    /* (layout, (tensors..., shape, ...)) */
  SP_PY_META_TENSOR,      /* (dtype, shape, ...) */
  SP_PY_OTHER_TENSOR,
  SP_PY_EMBEDDED_STORAGE, /* (the bytes of a whole file), from pickle.dump of a tensor */

  SP_PY_ELEMENT_TYPE, /* plus an SpDtype: a dtype, or the class of a storage */
} SpPyTag;

/* The tag of "module.name". */
int sp_py_tag(SpString name);

/* The name in `torch` of the storage class of each type that has one, or NULL. */
extern const char *const sp_torch_storage_classes[SP_DTYPE_COUNT];

#endif
