/* The compiler's last pass: where every step is plain f32 arithmetic, the same steps as a chain. */
#include "ops/elementwise/compiler.h"

#define NONE (-1)

typedef struct {
  const SpValue *values;
  const SpProgram *program;
  SpLink *next;
  int held;     /* the value in the registers, or NONE */
  bool unsaved; /* whether it has yet to reach its slot */
} Builder;

static SpLinkOperand operand_of(const Builder *b, int value) {
  /* A link that has no use for an operand still names memory that holds a chunk: the spare slot's. */
  if (value == NONE) return (SpLinkOperand){(uint16_t)(b->program->slot_count - 1), 0};
  const SpValue *v = &b->values[value];
  bool in_tensor = v->slot < b->program->outputs + b->program->inputs;
  return (SpLinkOperand){(uint16_t)v->slot, (uint16_t)(in_tensor ? sp_dtype_size(v->dtype) : 0)};
}

static void add_link(Builder *b, SpLinkCode code, int first, int second) {
  *b->next++ = (SpLink){code, operand_of(b, first), operand_of(b, second)};
}

/* Gets a value into the registers, first saving what is there if anything else will read it. */
static void take(Builder *b, int value) {
  if (b->unsaved && (b->held != value || b->values[value].uses > 1))
    add_link(b, SP_LINK_STORE, b->held, NONE);
  if (b->held != value)
    add_link(b, b->values[value].dtype == SP_BF16 ? SP_LINK_LOAD_BF16 : SP_LINK_LOAD, value, NONE);
  b->unsaved = false;
}

/* `reversed` is the link for when the registers hold the right operand. */
static void add_binary(Builder *b, SpLinkCode code, SpLinkCode reversed, const int *operands) {
  int side = b->held == operands[1] && b->held != operands[0];
  take(b, operands[side]);
  add_link(b, side ? reversed : code, operands[1 - side], NONE);
}

static void add_unary(Builder *b, SpLinkCode code, int operand) {
  take(b, operand);
  add_link(b, code, NONE, NONE);
}

/* A product and a third operand: `then` follows a product in the registers, and `whole` takes the third
 * there. */
static void add_product(Builder *b, SpLinkCode then, SpLinkCode whole, const int *operands) {
  if (b->held == operands[0] || b->held == operands[1]) {
    add_binary(b, SP_LINK_MUL, SP_LINK_MUL, operands);
    add_link(b, then, operands[2], NONE);
  } else {
    take(b, operands[2]);
    add_link(b, whole, operands[0], operands[1]);
  }
}

static bool add_step(Builder *b, const SpValue *step) {
  const int *operands = step->operands;
  switch (step->op) {
  case SP_OP_ADD: add_binary(b, SP_LINK_ADD, SP_LINK_ADD, operands); return true;
  case SP_OP_SUB: add_binary(b, SP_LINK_SUB, SP_LINK_SUB_FROM, operands); return true;
  case SP_OP_MUL: add_binary(b, SP_LINK_MUL, SP_LINK_MUL, operands); return true;
  case SP_OP_DIV: add_binary(b, SP_LINK_DIV, SP_LINK_DIV_INTO, operands); return true;
  case SP_OP_NEG: add_unary(b, SP_LINK_NEG, operands[0]); return true;
  case SP_OP_ABS: add_unary(b, SP_LINK_ABS, operands[0]); return true;
  case SP_OP_RELU: add_unary(b, SP_LINK_RELU, operands[0]); return true;
  case SP_OP_SQRT: add_unary(b, SP_LINK_SQRT, operands[0]); return true;
  case SP_OP_MUL_ADD: add_product(b, SP_LINK_ADD, SP_LINK_ADD_PRODUCT, operands); return true;
  case SP_OP_MUL_SUB: add_product(b, SP_LINK_SUB, SP_LINK_PRODUCT_SUB, operands); return true;
  case SP_OP_SUB_MUL_FROM: add_product(b, SP_LINK_SUB_FROM, SP_LINK_SUB_PRODUCT, operands); return true;
  case SP_OP_MUL_MUL:
  case SP_OP_SUB_MUL:
    if (step->op == SP_OP_MUL_MUL)
      add_binary(b, SP_LINK_MUL, SP_LINK_MUL, operands);
    else
      add_binary(b, SP_LINK_SUB, SP_LINK_SUB_FROM, operands);
    add_link(b, SP_LINK_MUL, operands[2], NONE);
    return true;
  case SP_OP_CONVERT:
  case SP_OP_OUTPUT:
    /* Loading widens and storing narrows. The one conversion from f32 to f32 is a rounding. */
    take(b, operands[0]);
    if (step->op == SP_OP_CONVERT && step->dtype == b->values[operands[0]].dtype)
      add_link(b, SP_LINK_ROUND_BF16, NONE, NONE);
    return true;
  default: return false;
  }
}

static bool add_steps(Builder *b, int count) {
  for (int i = 0; i < count; i++) {
    const SpValue *value = &b->values[i];
    if (value->dtype != SP_F32 && value->dtype != SP_BF16) return false;
    if (value->origin != SP_STEP) continue;
    if (!add_step(b, value)) return false;
    bool narrow = value->dtype == SP_BF16;
    b->held = narrow ? NONE : i;
    b->unsaved = !narrow && value->output < 0;
    if (!b->unsaved) add_link(b, narrow ? SP_LINK_STORE_BF16 : SP_LINK_STORE, i, NONE);
  }
  add_link(b, SP_LINK_END, NONE, NONE);
  return true;
}

bool sp_build_chain(SpRuntime *rt, SpProgram *program, const SpValue *values, int count) {
  /* A copy must keep the payload of a NaN, which narrowing does not. */
  if (program->is_copy && values->dtype != SP_F32) return true;
  /* For each step: a save, a load, two operations and a store. */
  SpLink *links = sp_alloc(rt, 5 * (int64_t)count + 1, sizeof *links);
  if (!links) return false;
  Builder builder = {.values = values, .program = program, .next = links, .held = NONE};
  if (add_steps(&builder, count))
    program->chain = links;
  else
    sp_free(rt, links);
  return true;
}
