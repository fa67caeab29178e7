/* What each elementwise operation takes and gives. */
#ifndef SP_OPS_ELEMENTWISE_RULES_H
#define SP_OPS_ELEMENTWISE_RULES_H

#include "base/dtype.h"
#include "kernel/operations.h"

/* One for each table in kernel/operations.h. */
typedef enum { SP_RULE_PROMOTED, SP_RULE_REAL, SP_RULE_TEST, SP_RULE_BITWISE } SpTypeRule;

typedef struct {
  int operands;
  SpTypeRule rule;
} SpOpTraits;

extern const SpOpTraits sp_op_traits[SP_OP_OUTPUT + 1];

static inline int sp_operand_count(SpOp op) { return sp_op_traits[op].operands; }
static inline SpTypeRule sp_type_rule(SpOp op) { return sp_op_traits[op].rule; }

/* Whether the operation gives bool, whatever it works on. */
bool sp_is_test(SpOp op);

/* Fails if a result of one type may not be written to a tensor of the other: see ops/elementwise/eager.h. */
bool sp_check_storable(SpRuntime *rt, SpDtype result, SpDtype destination);

#endif
