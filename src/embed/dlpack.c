/* DLPack tensors: coming in they are loans, and going out they are holds. */
#include "embed/host.h"

#ifdef SP_HAVE_DLPACK
#include <dlpack/dlpack.h>

/* Type codes that are newer than some distributions' header. */
enum { BOOL = 6, F8_E4M3FN = 10, F8_E4M3FNUZ, F8_E5M2, F8_E5M2FNUZ, F8_E8M0FNU };

static const uint8_t codes[SP_DTYPE_COUNT] = {
    [SP_F64] = kDLFloat,
    [SP_F32] = kDLFloat,
    [SP_F16] = kDLFloat,
    [SP_BF16] = kDLBfloat,
    [SP_I64] = kDLInt,
    [SP_I32] = kDLInt,
    [SP_I16] = kDLInt,
    [SP_I8] = kDLInt,
    [SP_U64] = kDLUInt,
    [SP_U32] = kDLUInt,
    [SP_U16] = kDLUInt,
    [SP_U8] = kDLUInt,
    [SP_BOOL] = BOOL,
    [SP_F8_E4M3] = F8_E4M3FN,
    [SP_F8_E5M2] = F8_E5M2,
    [SP_F8_E8M0] = F8_E8M0FNU,
    [SP_F8_E4M3FNUZ] = F8_E4M3FNUZ,
    [SP_F8_E5M2FNUZ] = F8_E5M2FNUZ,
    [SP_C64] = kDLComplex,
};

static SpDtype check_dtype(lua_State *L, DLDataType type) {
  for (SpDtype dtype = 0; type.lanes == 1 && dtype < SP_DTYPE_COUNT; dtype++)
    if (codes[dtype] == type.code && sp_dtype_size(dtype) * 8 == type.bits) return dtype;
  spb_fail(L, "no element type has DLPack's code %d, %d bits and %d lanes", type.code, type.bits, type.lanes);
}

static void call_deleter(void *user) {
  DLManagedTensor *managed = user;
  if (managed->deleter) managed->deleter(managed);
}

static int import(lua_State *L, void *managed) {
  if (!managed) spb_fail(L, "the tensor is NULL");
  const DLTensor *tensor = &((DLManagedTensor *)managed)->dl_tensor;
  DLDeviceType device = tensor->device.device_type;
  if (device != kDLCPU && device != kDLCUDAHost && device != kDLROCMHost)
    spb_fail(L, "expected a tensor in CPU memory, got DLPack's device type %d", (int)device);
  StatepackView view = {.data = tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL,
                        .dtype = sp_dtype_name(check_dtype(L, tensor->dtype)),
                        .rank = tensor->ndim,
                        .shape = tensor->shape,
                        .strides = tensor->strides};
  spb_lend(L, &view, call_deleter, managed);
  return 1;
}

static void release_hold(DLManagedTensor *managed) { statepack_release(managed->manager_ctx); }

/* DLPack's shape and strides are not const, so a consumer gets its own. */
typedef struct {
  DLManagedTensor managed;
  int64_t shape[SP_MAX_RANK], strides[SP_MAX_RANK];
} Exported;

static int export(lua_State *L, void *result) {
  SpState *state = spb_check_singleton(L, 1);
  const SpTensor *tensor = state->tensors[0];
  if (sp_is_readonly(tensor))
    spb_fail(L, "DLPack cannot mark a tensor as read-only; clone it, or use statepack_retain");
  void *room = NULL;
  const StatepackHold *hold = spb_hold(L, state, sizeof(Exported), &room);
  Exported *exported = room;
  memcpy(exported->shape, tensor->shape, (size_t)tensor->rank * sizeof(int64_t));
  memcpy(exported->strides, tensor->strides, (size_t)tensor->rank * sizeof(int64_t));
  exported->managed = (DLManagedTensor){
      .dl_tensor = {.data = sp_data(tensor),
                    .device = {kDLCPU, 0},
                    .ndim = tensor->rank,
                    .dtype = {codes[tensor->dtype], (uint8_t)(sp_dtype_size(tensor->dtype) * 8), 1},
                    .shape = exported->shape,
                    .strides = exported->strides},
      .manager_ctx = (void *)hold,
      .deleter = release_hold};
  *(DLManagedTensor **)result = &exported->managed;
  return 0;
}

#else

static int import(lua_State *L, void *request) {
  (void)request;
  spb_fail(L, "statepack was built without DLPack (the package libdlpack-dev)");
}

static int export(lua_State *L, void *request) { return import(L, request); }

#endif

bool statepack_push_dlpack(lua_State *L, struct DLManagedTensor *tensor) {
  return spb_host_call(L, __func__, import, tensor);
}

struct DLManagedTensor *statepack_to_dlpack(lua_State *L, int index) {
  struct DLManagedTensor *tensor = NULL;
  spb_host_call_on(L, index, __func__, export, &tensor);
  return tensor;
}
