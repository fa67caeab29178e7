#include "format/pickle/classes.h"
#include "base/checked.h"

static const struct {
  const char *name;
  int tag;
} known[] = {
    {"torch._utils._rebuild_tensor_v2", SP_PY_TENSOR},
    {"torch._utils._rebuild_tensor", SP_PY_TENSOR},
    {"torch._utils._rebuild_tensor_v3", SP_PY_TYPED_TENSOR},
    {"torch._utils._rebuild_qtensor", SP_PY_QUANTIZED_TENSOR},
    {"torch._utils._rebuild_sparse_tensor", SP_PY_SPARSE_TENSOR},
    {"torch._utils._rebuild_sparse_csr_tensor", SP_PY_SPARSE_TENSOR},
    {"torch._utils._rebuild_meta_tensor_no_storage", SP_PY_META_TENSOR},
    {"torch._utils._rebuild_parameter", SP_PY_WRAPPER},
    {"torch._utils._rebuild_parameter_with_state", SP_PY_WRAPPER},
    {"torch._utils._rebuild_device_tensor_from_cpu_tensor", SP_PY_WRAPPER},
    {"torch._utils._rebuild_device_tensor_from_numpy", SP_PY_WRAPPER},
    {"torch._utils._rebuild_xla_tensor", SP_PY_WRAPPER},
    {"torch._tensor._rebuild_from_type", SP_PY_SUBCLASS},
    {"torch._tensor._rebuild_from_type_v2", SP_PY_SUBCLASS},
    {"torch.nn.parameter.Parameter", SP_PY_WRAPPER},
    {"torch.Tensor", SP_PY_WRAPPER},
    {"torch.Size", SP_PY_LIST_CLASS},
    {"torch.device", SP_PY_DEVICE},
    {"torch.storage.UntypedStorage", SP_PY_ELEMENT_TYPE + SP_U8},
    {"torch.storage._load_from_bytes", SP_PY_EMBEDDED_STORAGE},
    {"torch.jit._pickle.restore_type_tag", SP_PY_WRAPPER},
    {"collections.OrderedDict", SP_PY_DICT_CLASS},
    {"collections.defaultdict", SP_PY_DICT_CLASS},
    {"collections.Counter", SP_PY_DICT_CLASS},
    {"builtins.dict", SP_PY_DICT_CLASS},
    {"builtins.list", SP_PY_LIST_CLASS},
    {"builtins.set", SP_PY_LIST_CLASS},
    {"builtins.frozenset", SP_PY_LIST_CLASS},
    {"builtins.bytes", SP_PY_BYTES_CLASS},
    {"builtins.bytearray", SP_PY_BYTES_CLASS},
    {"copyreg._reconstructor", SP_PY_RECONSTRUCTOR},
    {"_codecs.encode", SP_PY_ENCODE},
    {"numpy.dtype", SP_PY_NUMPY_TYPE},
    {"numpy._core.multiarray.scalar", SP_PY_NUMPY_SCALAR},
    {"numpy._core.multiarray._reconstruct", SP_PY_ARRAY},
    {"numpy._core.numeric._frombuffer", SP_PY_BUFFER_ARRAY},
    {"numpy.ma.core._mareconstruct", SP_PY_OTHER_TENSOR},
    {"jax._src.array._reconstruct_array", SP_PY_JAX_ARRAY},
};

/* Modules that have moved, by their old and their new names. */
static const char *const moved[][2] = {
    {"__builtin__.", "builtins."}, {"copy_reg.", "copyreg."}, {"numpy.core.", "numpy._core."}};

const char *const sp_torch_storage_classes[SP_DTYPE_COUNT] = {
    [SP_F64] = "DoubleStorage",    [SP_F32] = "FloatStorage",        [SP_F16] = "HalfStorage",
    [SP_BF16] = "BFloat16Storage", [SP_I64] = "LongStorage",         [SP_I32] = "IntStorage",
    [SP_I16] = "ShortStorage",     [SP_I8] = "CharStorage",          [SP_U8] = "ByteStorage",
    [SP_BOOL] = "BoolStorage",     [SP_C64] = "ComplexFloatStorage",
};

static bool strip(SpString *name, const char *prefix) {
  if (!sp_starts_with(*name, prefix)) return false;
  *name = (SpString){name->bytes + strlen(prefix), name->length - strlen(prefix)};
  return true;
}

static int element_type_tag(SpString name) {
  SpDtype named = sp_dtype_named(name);
  for (SpDtype dtype = 0; dtype < SP_DTYPE_COUNT; dtype++) {
    const char *storage = sp_torch_storage_classes[dtype];
    if (named == dtype || (storage && sp_same_string(name, sp_string(storage))))
      return SP_PY_ELEMENT_TYPE + (int)dtype;
  }
  return SP_PY_FOREIGN;
}

int sp_py_tag(SpString name) {
  SpString rest = name;
  const char *module = "";
  for (size_t i = 0; i < SP_COUNT_OF(moved) && !*module; i++)
    if (strip(&rest, moved[i][0])) module = moved[i][1];
  for (size_t i = 0; i < SP_COUNT_OF(known); i++) {
    SpString candidate = sp_string(known[i].name);
    if (strip(&candidate, module) && sp_same_string(rest, candidate)) return known[i].tag;
  }
  if (sp_starts_with(name, "torch._utils._rebuild_")) return SP_PY_OTHER_TENSOR;
  if (sp_starts_with(name, "torch.jit._pickle.build_")) return SP_PY_LIST_CLASS;
  if (sp_starts_with(name, "pathlib.") && sp_ends_with(name, "Path")) return SP_PY_PATH;
  bool typed = strip(&name, "torch.cuda.") || strip(&name, "torch.") || strip(&name, "ml_dtypes.");
  return typed ? element_type_tag(name) : SP_PY_FOREIGN;
}
