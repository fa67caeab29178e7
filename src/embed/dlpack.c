/* DLPack tensors: coming in they are loans, and going out they are holds. */
#include "embed/host.h"

#ifdef SP_HAVE_DLPACK
#include <dlpack/dlpack.h>

/* Type codes that are newer than some distributions' header. */
enum { BOOL = 6, F8_E4M3FN = 10, F8_E4M3FNUZ, F8_E5M2, F8_E5M2FNUZ, F8_E8M0FNU };

/* Nor do those headers have DLPack 1's structure, whose layout is fixed for all of that version. */
#ifndef DLPACK_MAJOR_VERSION
#define DLPACK_FLAG_BITMASK_READ_ONLY 1
typedef struct DLManagedTensorVersioned {
  struct {
    uint32_t major, minor;
  } version;
  void *manager_ctx;
  void (*deleter)(struct DLManagedTensorVersioned *self);
  uint64_t flags;
  DLTensor dl_tensor;
} DLManagedTensorVersioned;
#endif

/* The first version with the 8-bit floats. */
enum { MAJOR_VERSION = 1, MINOR_VERSION = 1 };

/* With no default, so that a new element type does not compile until it is here. */
#pragma GCC diagnostic error "-Wswitch"
static uint8_t code_of(SpDtype dtype) {
  switch (dtype) {
  case SP_F64:
  case SP_F32:
  case SP_F16: return kDLFloat;
  case SP_BF16: return kDLBfloat;
  case SP_I64:
  case SP_I32:
  case SP_I16:
  case SP_I8: return kDLInt;
  case SP_U64:
  case SP_U32:
  case SP_U16:
  case SP_U8: return kDLUInt;
  case SP_BOOL: return BOOL;
  case SP_F8_E4M3: return F8_E4M3FN;
  case SP_F8_E5M2: return F8_E5M2;
  case SP_F8_E8M0: return F8_E8M0FNU;
  case SP_F8_E4M3FNUZ: return F8_E4M3FNUZ;
  case SP_F8_E5M2FNUZ: return F8_E5M2FNUZ;
  case SP_C64: return kDLComplex;
  case SP_ANY_DTYPE: break; /* no tensor has it */
  }
  return kDLOpaqueHandle;
}

static SpDtype check_dtype(lua_State *L, DLDataType type) {
  for (SpDtype dtype = 0; type.lanes == 1 && dtype < SP_DTYPE_COUNT; dtype++)
    if (code_of(dtype) == type.code && sp_dtype_size(dtype) * 8 == type.bits) return dtype;
  spb_fail(L, "no element type has DLPack's code %d, %d bits and %d lanes", type.code, type.bits, type.lanes);
}

static int lend(lua_State *L, const DLTensor *tensor, bool readonly, StatepackRelease release, void *user) {
  DLDeviceType device = tensor->device.device_type;
  if (device != kDLCPU && device != kDLCUDAHost && device != kDLROCMHost)
    spb_fail(L, "expected a tensor in CPU memory, got DLPack's device type %d", (int)device);
  StatepackView view = {.data = tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL,
                        .dtype = sp_dtype_name(check_dtype(L, tensor->dtype)),
                        .rank = tensor->ndim,
                        .shape = tensor->shape,
                        .strides = tensor->strides,
                        .readonly = readonly};
  spb_lend(L, &view, release, user);
  return 1;
}

static void call_deleter(void *user) {
  DLManagedTensor *managed = user;
  if (managed->deleter) managed->deleter(managed);
}

static void call_versioned_deleter(void *user) {
  DLManagedTensorVersioned *managed = user;
  if (managed->deleter) managed->deleter(managed);
}

static int import(lua_State *L, void *request) {
  DLManagedTensor *managed = request;
  if (!managed) spb_fail(L, "the tensor is NULL");
  return lend(L, &managed->dl_tensor, false, call_deleter, managed);
}

static int import_versioned(lua_State *L, void *request) {
  DLManagedTensorVersioned *managed = request;
  if (!managed) spb_fail(L, "the tensor is NULL");
  if (managed->version.major != MAJOR_VERSION)
    spb_fail(L, "expected a tensor of DLPack %d, got one of DLPack %u", MAJOR_VERSION,
             (unsigned)managed->version.major);
  return lend(L, &managed->dl_tensor, managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY, call_versioned_deleter,
              managed);
}

/* DLPack's shape and strides are not const, so a consumer gets its own. */
typedef struct {
  union {
    DLManagedTensor plain;
    DLManagedTensorVersioned versioned;
  };
  int64_t shape[SP_MAX_RANK], strides[SP_MAX_RANK];
} Exported;

static DLTensor describe(const StatepackHold *hold, const SpTensor *tensor, Exported *exported) {
  memcpy(exported->shape, tensor->shape, (size_t)tensor->rank * sizeof(int64_t));
  memcpy(exported->strides, tensor->strides, (size_t)tensor->rank * sizeof(int64_t));
  return (DLTensor){.data = hold->entries[0].view.data,
                    .device = {kDLCPU, 0},
                    .ndim = tensor->rank,
                    .dtype = {code_of(tensor->dtype), (uint8_t)(sp_dtype_size(tensor->dtype) * 8), 1},
                    .shape = exported->shape,
                    .strides = exported->strides};
}

static void release_hold(DLManagedTensor *managed) { statepack_release(managed->manager_ctx); }
static void release_versioned_hold(DLManagedTensorVersioned *managed) {
  statepack_release(managed->manager_ctx);
}

static int export(lua_State *L, void *result) {
  SpState *state = spb_check_singleton(L, 1);
  if (sp_is_readonly(state->tensors[0]))
    spb_fail(L, "a DLManagedTensor cannot be read-only; clone it, or use statepack_to_dlpack_versioned");
  void *room = NULL;
  const StatepackHold *hold = spb_hold(L, state, sizeof(Exported), &room);
  Exported *exported = room;
  exported->plain = (DLManagedTensor){.dl_tensor = describe(hold, state->tensors[0], exported),
                                      .manager_ctx = (void *)hold,
                                      .deleter = release_hold};
  *(DLManagedTensor **)result = &exported->plain;
  return 0;
}

static int export_versioned(lua_State *L, void *result) {
  SpState *state = spb_check_singleton(L, 1);
  void *room = NULL;
  const StatepackHold *hold = spb_hold(L, state, sizeof(Exported), &room);
  Exported *exported = room;
  exported->versioned = (DLManagedTensorVersioned){
      .version = {MAJOR_VERSION, MINOR_VERSION},
      .manager_ctx = (void *)hold,
      .deleter = release_versioned_hold,
      .flags = sp_is_readonly(state->tensors[0]) ? DLPACK_FLAG_BITMASK_READ_ONLY : 0,
      .dl_tensor = describe(hold, state->tensors[0], exported)};
  *(DLManagedTensorVersioned **)result = &exported->versioned;
  return 0;
}

#else

static int refuse(lua_State *L, void *request) {
  (void)request;
  spb_fail(L, "statepack was built without DLPack (the package libdlpack-dev)");
}

static const SpbHostWork import = refuse, import_versioned = refuse, export = refuse,
                         export_versioned = refuse;

#endif

bool statepack_push_dlpack(lua_State *L, struct DLManagedTensor *tensor) {
  return spb_host_call(L, __func__, import, tensor);
}

bool statepack_push_dlpack_versioned(lua_State *L, struct DLManagedTensorVersioned *tensor) {
  return spb_host_call(L, __func__, import_versioned, tensor);
}

struct DLManagedTensor *statepack_to_dlpack(lua_State *L, int index) {
  struct DLManagedTensor *tensor = NULL;
  spb_host_call_on(L, index, __func__, export, &tensor);
  return tensor;
}

struct DLManagedTensorVersioned *statepack_to_dlpack_versioned(lua_State *L, int index) {
  struct DLManagedTensorVersioned *tensor = NULL;
  spb_host_call_on(L, index, __func__, export_versioned, &tensor);
  return tensor;
}
