/* DLPack. spec/interop/test_dlpack.py checks the same against NumPy and PyTorch. */
#include "check.h"

#ifdef SP_HAVE_DLPACK
#include <dlpack/dlpack.h>

static void count_deletion(DLManagedTensor *tensor) { ++*(int *)tensor->manager_ctx; }

TEST(a_dlpack_tensor_is_lent_and_deleted_once) {
  lua_State *L = open_state();
  int16_t values[] = {0, 1, 2, 3, 4, 5, 6};
  int deleted = 0;
  DLManagedTensor good = {
      .dl_tensor = {values, {kDLCPU, 0}, 2, {kDLInt, 16, 1}, (int64_t[]){2, 3}, NULL, sizeof *values},
      .manager_ctx = &deleted,
      .deleter = count_deletion};
  DLManagedTensor bad = good;
  bad.dl_tensor.device.device_type = kDLCUDA;
  REFUSED(L, api->push_dlpack(L, &bad), "CPU memory");
  bad = good;
  bad.dl_tensor.dtype.lanes = 4;
  REFUSED(L, api->push_dlpack(L, &bad), "4 lanes");
  REFUSED(L, api->push_dlpack(L, NULL), "NULL");

  CHECK(api->push_dlpack(L, &good));
  lua_setglobal(L, "t");
  RUN(L, "assert(t == sp.matrix({{1, 2, 3}, {4, 5, 6}}, 'i16')) t:mul_(2)");
  CHECK(values[0] == 0 && values[6] == 12 && deleted == 0);
  lua_close(L);
  CHECK(deleted == 1);
}

TEST(a_dlpack_tensor_passes_between_states_and_outlasts_the_first) {
  lua_State *from = open_state(), *to = open_state();
  RUN(from, "return sp.matrix({{1, 2, 3}, {4, 5, 6}}, 'bf16'):select(2, 2), sp.ones{1}:setFlag_ 'readonly'");
  REFUSED(from, api->to_dlpack(from, 2), "read-only");
  DLManagedTensor *tensor = api->to_dlpack(from, 1);
  CHECK(tensor && tensor->dl_tensor.dtype.code == kDLBfloat && tensor->dl_tensor.strides[0] == 3);
  lua_close(from);
  CHECK(api->push_dlpack(to, tensor));
  lua_setglobal(to, "t");
  RUN(to, "assert(t == sp.vector({2, 5}, 'bf16'))");
  lua_close(to);
}

/* DLPack 1's structure, spelled out because the system's header may be older. */
typedef struct Versioned {
  uint32_t major, minor;
  void *manager_ctx;
  void (*deleter)(struct Versioned *self);
  uint64_t flags;
  DLTensor dl_tensor;
} Versioned;

static void count_versioned_deletion(Versioned *tensor) { ++*(int *)tensor->manager_ctx; }

TEST(a_versioned_dlpack_tensor_keeps_its_read_only_flag) {
  lua_State *L = open_state();
  float values[] = {1, 2, 3};
  int deleted = 0;
  Versioned given = {2,        0,
                     &deleted, count_versioned_deletion,
                     1,        {values, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, (int64_t[]){3}, NULL, 0}};
  REFUSED(L, api->push_dlpack_versioned(L, (void *)&given), "got one of DLPack 2");
  REFUSED(L, api->push_dlpack_versioned(L, NULL), "NULL");
  given.major = 1;
  CHECK(api->push_dlpack_versioned(L, (void *)&given));
  lua_setglobal(L, "t");
  RAISES(L, "t:fill_(0)", "read-only");

  RUN(L, "return t:narrow(1, 2, 2), t + 1");
  Versioned *shared = (void *)api->to_dlpack_versioned(L, -2), *own = (void *)api->to_dlpack_versioned(L, -1);
  CHECK(shared && shared->major == 1 && shared->flags == 1 && shared->dl_tensor.data == values + 1);
  CHECK(own && own->flags == 0 && ((float *)own->dl_tensor.data)[2] == 4);
  lua_close(L);
  own->deleter(own);
  CHECK(deleted == 0);
  shared->deleter(shared);
  CHECK(deleted == 1);
}

#else

TEST(dlpack_calls_name_the_missing_package) {
  lua_State *L = open_state();
  RUN(L, "return sp.ones{1}");
  REFUSED(L, api->to_dlpack(L, 1), "libdlpack-dev");
  REFUSED(L, api->push_dlpack(L, NULL), "libdlpack-dev");
  REFUSED(L, api->to_dlpack_versioned(L, 1), "libdlpack-dev");
  REFUSED(L, api->push_dlpack_versioned(L, NULL), "libdlpack-dev");
  lua_close(L);
}

#endif
