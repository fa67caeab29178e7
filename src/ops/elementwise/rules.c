#include "ops/elementwise/rules.h"

#define PROMOTED_ROW(id, name, operands, ...) [SP_OP_##id] = {operands, SP_RULE_PROMOTED},
#define REAL_ROW(id, name, operands, ...) [SP_OP_##id] = {operands, SP_RULE_REAL},
#define TEST_ROW(id, name, operands, ...) [SP_OP_##id] = {operands, SP_RULE_TEST},
#define BITWISE_ROW(id, name, operands, ...) [SP_OP_##id] = {operands, SP_RULE_BITWISE},

const SpOpTraits sp_op_traits[SP_OP_OUTPUT + 1] = {
    [SP_OP_POW] = {2, SP_RULE_PROMOTED},
    [SP_OP_WHERE] = {3, SP_RULE_PROMOTED},
    [SP_OP_CONVERT] = {1, SP_RULE_PROMOTED},
    [SP_OP_OUTPUT] = {1, SP_RULE_PROMOTED},
    SP_ARITHMETIC(PROMOTED_ROW) SP_DIVISIONS(PROMOTED_ROW) SP_VARIANTS(REAL_ROW) SP_SHIFTS(BITWISE_ROW)
        SP_REAL_ARITHMETIC(REAL_ROW) SP_TRANSCENDENTALS(REAL_ROW) SP_COMBINED(REAL_ROW) SP_TESTS(TEST_ROW)
            SP_BITWISE(BITWISE_ROW)};

bool sp_is_test(SpOp op) { return sp_type_rule(op) == SP_RULE_TEST; }

bool sp_check_storable(SpRuntime *rt, SpDtype result, SpDtype destination) {
  if (result == destination) return true;
  if (!sp_check_converts(rt, result) || !sp_check_converts(rt, destination)) return false;
  return sp_kind(result) <= sp_kind(destination) ||
         sp_fail(rt, "cannot store %s result (%s) in %s values; convert one of them with to",
                 sp_is_float(result) ? "a float" : "an integer", sp_dtype_name(result),
                 sp_dtype_name(destination));
}
