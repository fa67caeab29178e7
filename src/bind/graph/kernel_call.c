/* Runs a kernel over tensors, or over the entries of containers, as one batch. */
#include "bind/container/drive.h"
#include "bind/graph/kernel.h"
#include "tensor/view.h"

#define KERNEL 1

_Static_assert(SP_MAX_ARGUMENTS <= SP_MAX_OPERANDS, "every argument may be a container");

typedef struct {
  lua_State *L;
  SpKernel *kernel;
  int count, destination_count; /* no destinations: the results are new */
  int first;                    /* the first argument that is not a number */
  SpbType type;                 /* of that argument */
  SpState *reference;           /* that argument, if it is a container */
  SpArgument arguments[SP_MAX_ARGUMENTS];
  const SpState *containers[SP_MAX_ARGUMENTS]; /* matched with the reference; NULL for a number */
  SpTensor *outputs[SP_MAX_OUTPUTS];
  SpState *results[SP_MAX_OUTPUTS];
} Call;

static void read_arguments(lua_State *L, int from, Call *call) {
  call->L = L;
  call->kernel = spb_check_kernel(L, KERNEL);
  call->count = lua_gettop(L) - from + 1;
  call->destination_count = 0;
  call->reference = NULL;
  if (call->count > SP_MAX_ARGUMENTS)
    spb_fail(L, "%d arguments are past the limit of %d", call->count, SP_MAX_ARGUMENTS);
  for (call->first = 0; call->first < call->count && spb_is_operand_number(L, from + call->first);)
    call->first++;
  if (call->first >= call->count) spb_fail(L, "expected a Tensor or a container among the arguments");
  call->type = spb_type_of(L, from + call->first);
  if (spb_is_container(call->type)) call->reference = spb_check_container(L, from + call->first);

  for (int i = 0; i < call->count; i++) {
    SpbType type = spb_type_of(L, from + i);
    call->containers[i] = NULL;
    call->arguments[i].tensor = NULL;
    if (!spb_is_container(type) && spb_is_operand_number(L, from + i))
      call->arguments[i].number = spb_check_operand_number(L, from + i);
    else if (call->reference && spb_is_container(type))
      call->containers[i] =
          i == call->first ? call->reference : spb_check_matching(L, from + i, call->reference);
    else if (!call->reference && type == SPB_TENSOR)
      call->arguments[i].tensor = spb_check_tensor(L, from + i);
    else
      spb_fail(L, "argument %d: expected %s or a number, got %s", i + 1,
               i == call->first  ? "a Tensor, a container"
               : call->reference ? "a container (containers never broadcast)"
                                 : "a Tensor",
               spb_describe(L, from + i).text);
  }
}

static void read_destination(lua_State *L, int index, Call *call) {
  if (call->reference)
    call->results[call->destination_count++] = spb_check_matching(L, index, call->reference);
  else
    call->outputs[call->destination_count++] = spb_check_tensor(L, index);
}

static void read_destinations(lua_State *L, int index, Call *call) {
  if (!lua_istable(L, index)) {
    read_destination(L, index, call);
    return;
  }
  int64_t count = spb_check_list(L, index, "a list of destinations");
  if (count < 1 || count > SP_MAX_OUTPUTS) spb_fail(L, "expected from 1 to %d destinations", SP_MAX_OUTPUTS);
  for (int i = 0; i < count; i++) {
    lua_rawgeti(L, index, i + 1);
    read_destination(L, lua_gettop(L), call);
    lua_pop(L, 1);
  }
}

static SpVariant *variant_for(const Call *call, const SpSignature *signature, bool may_fail) {
  return spb_variant(call->L, KERNEL, call->kernel, signature, call->arguments, may_fail);
}

static void check_result_count(lua_State *L, const SpVariant *variant, int expected) {
  if (variant->result_count != expected)
    spb_fail(L, "the kernel has %d %s, but there is room for %d", variant->result_count,
             variant->result_count == 1 ? "result" : "results", expected);
}

static int run_on_tensors(lua_State *L, Call *call) {
  SpRuntime *rt = spb_runtime(L);
  if (!call->destination_count) spb_collect_if_due(L);
  SpSignature signature;
  sp_signature_of(call->arguments, call->count, &signature);
  SpVariant *variant = variant_for(call, &signature, false);
  const SpTensor *out = call->destination_count ? call->outputs[0] : NULL;
  SpShape shape = {0};
  for (int i = 0; i < call->count; i++) {
    const SpTensor *tensor = call->arguments[i].tensor;
    if (tensor)
      spb_check_ok(L, out ? sp_check_broadcasts(rt, tensor, out->rank, out->shape)
                          : sp_broadcast_shape(rt, &shape, tensor->rank, tensor->shape));
  }
  if (out) check_result_count(L, variant, call->destination_count);
  for (int i = 0; i < variant->result_count; i++) {
    if (out)
      spb_check_ok(L, sp_check_shape(rt, call->outputs[i], out->rank, out->shape));
    else
      call->outputs[i] = spb_pin_tensor(L, sp_tensor_new(rt, variant->results[i], shape.rank, shape.sizes));
  }
  SpBatch *batch = spb_new_batch(L, out != NULL, 1);
  spb_check_ok(L, sp_batch_add_variant(batch, variant, call->outputs, call->arguments, false, 0));
  spb_run_batch(L, batch, NULL);
  if (out) return 0;
  luaL_checkstack(L, variant->result_count + LUA_MINSTACK, NULL);
  for (int i = 0; i < variant->result_count; i++) spb_push_tensor(L, call->outputs[i]);
  return variant->result_count;
}

static bool has_floating_result(const SpVariant *variant) {
  for (int i = 0; i < variant->result_count; i++)
    if (sp_is_float(variant->results[i])) return true;
  return false;
}

/* The variant for an entry. Sets `*kept` where the entry is a counter or mask and a result is floating. */
static SpVariant *variant_of_entry(const Call *call, const SpSignature *signature, bool *kept) {
  *kept = false;
  if (sp_is_float(signature->types[call->first].dtype)) return variant_for(call, signature, false);
  SpVariant *variant = variant_for(call, signature, true);
  if (!variant) {
    /* The function may make no sense for this type, as a difference of masks does not. Floats then tell. */
    SpSignature floating = *signature;
    for (int i = 0; i < floating.count; i++)
      if (call->containers[i] && !sp_is_float(floating.types[i].dtype)) floating.types[i].dtype = SP_F32;
    variant = variant_for(call, &floating, true);
    if (!variant || !has_floating_result(variant)) variant = variant_for(call, signature, false);
  }
  *kept = has_floating_result(variant);
  return variant;
}

/* Points the arguments at an entry, and returns its variant. */
static SpVariant *select_entry(Call *call, int64_t index, bool *kept) {
  for (int i = 0; i < call->count; i++)
    if (call->containers[i]) call->arguments[i].tensor = call->containers[i]->tensors[index];
  SpSignature signature;
  sp_signature_of(call->arguments, call->count, &signature);
  return variant_of_entry(call, &signature, kept);
}

static bool add_entry(SpDriver *driver, int64_t index) {
  Call *call = driver->context;
  bool kept = false;
  SpVariant *variant = select_entry(call, index, &kept);
  check_result_count(call->L, variant, driver->result_count);
  if (kept) return sp_keep_entry(driver, index);
  for (int i = 0; i < variant->result_count; i++)
    if (!(call->outputs[i] = sp_entry_result(driver, i, index, variant->results[i]))) return false;
  return sp_batch_add_variant(driver->batch, variant, call->outputs, call->arguments, false, index);
}

/* The first entry's variant tells. Without entries there are no types, so floats stand in. */
static int count_results(Call *call) {
  bool kept = false;
  if (call->reference->count > 0) return select_entry(call, 0, &kept)->result_count;
  SpSignature signature = {.count = call->count};
  for (int i = 0; i < call->count; i++)
    signature.types[i] = (SpArgumentType){SP_F32, call->containers[i] ? SP_DIMENSIONED : SP_LUA_NUMBER};
  const SpVariant *variant = variant_for(call, &signature, true);
  return variant ? variant->result_count : 1;
}

static int run_on_containers(lua_State *L, Call *call) {
  const SpState *operands[SP_MAX_ARGUMENTS];
  SpDriver driver = {.step = add_entry,
                     .context = call,
                     .operands = operands,
                     .results = call->results,
                     .result_count = call->destination_count ? call->destination_count : count_results(call),
                     .in_place = call->destination_count > 0};
  for (int i = 0; i < call->count; i++)
    if (call->containers[i]) operands[driver.operand_count++] = call->containers[i];
  spb_drive(L, &driver);
  if (driver.in_place) return 0;
  luaL_checkstack(L, driver.result_count + LUA_MINSTACK, NULL);
  for (int i = 0; i < driver.result_count; i++) spb_push_state(L, call->type, call->results[i]);
  return driver.result_count;
}

static int run(lua_State *L, Call *call) {
  return call->reference ? run_on_containers(L, call) : run_on_tensors(L, call);
}

int spb_call_kernel(lua_State *L) {
  Call call;
  read_arguments(L, KERNEL + 1, &call);
  return run(L, &call);
}

int spb_call_kernel_into(lua_State *L) {
  Call call;
  read_arguments(L, KERNEL + 2, &call);
  read_destinations(L, KERNEL + 1, &call);
  run(L, &call);
  lua_settop(L, KERNEL + 1);
  return 1;
}
