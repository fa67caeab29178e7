#include "bind/container/drive.h"
#include "bind/core/recording.h"

void spb_drive(lua_State *L, SpDriver *driver) {
  const SpState *first = driver->operands[0];
  if (!driver->in_place) spb_collect_if_due(L);
  for (int r = 0; !driver->in_place && r < driver->result_count; r++)
    driver->results[r] = spb_pin_state(L, sp_state_like(spb_runtime(L), first));
  spb_check_ok(L, sp_drive(driver, spb_new_batch(L, driver->in_place, first->count)));
}

SpState *spb_drive_over(lua_State *L, SpDriver driver, SpState *first, const SpState *second) {
  const SpState *operands[] = {first, second};
  SpState *result = first;
  driver.operands = operands;
  driver.operand_count = second ? 2 : 1;
  driver.results = &result;
  driver.result_count = 1;
  spb_drive(L, &driver);
  return result;
}

int spb_drive_receiver(lua_State *L, SpDriver driver, SpState *first, const SpState *second) {
  SpState *result = spb_drive_over(L, driver, first, second);
  lua_settop(L, 1);
  return driver.in_place ? 1 : spb_push_state(L, spb_type_of(L, 1), result);
}
