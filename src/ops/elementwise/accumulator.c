/* The compiler's last pass: where most steps are plain f32 arithmetic, the same steps as an accumulator
 * program (kernel/accumulator.h). */
#include "ops/elementwise/compiler.h"
#include "ops/elementwise/rules.h"

#define NONE (-1)

typedef struct {
  const SpValue *values;
  const SpProgram *program;
  SpAccumulatorOp *next;
  int held;     /* the value in the registers, or NONE */
  bool unsaved; /* whether it has yet to reach its slot */
  int calls;
} Builder;

static SpAccumulatorOperand operand_of(const Builder *b, int value) {
  /* An op that has no use for an operand still names memory that holds a chunk: the spare slot's. */
  if (value == NONE) return (SpAccumulatorOperand){(uint16_t)(b->program->slot_count - 1), 0};
  const SpValue *v = &b->values[value];
  bool in_tensor = v->slot < b->program->outputs + b->program->inputs;
  return (SpAccumulatorOperand){(uint16_t)v->slot, (uint16_t)(in_tensor ? sp_dtype_size(v->dtype) : 0)};
}

/* Whether a step only widens an input for the one step that reads it, which can do that itself. With several
 * outputs, one of them might have overwritten that input by then. */
static bool is_widened_on_use(const Builder *b, const SpValue *value) {
  if (value->origin != SP_STEP || value->op != SP_OP_CONVERT || value->dtype != SP_F32) return false;
  const SpValue *source = &b->values[value->operands[0]];
  SpOp reader = b->values[value->last_use].op;
  return source->origin == SP_GIVEN && sp_is_half(source->dtype) && value->uses == 1 && value->output < 0 &&
         b->program->outputs == 1 &&
         (reader == SP_OP_ADD || reader == SP_OP_SUB || reader == SP_OP_MUL || reader == SP_OP_DIV);
}

static void add_op(Builder *b, SpAccumulatorCode code, int first, int second) {
  if (first != NONE && code < SP_ACC_ADD_PRODUCT) { /* one of those that can widen */
    if (is_widened_on_use(b, &b->values[first])) first = b->values[first].operands[0];
    code += b->values[first].dtype == SP_F16 ? 1 : b->values[first].dtype == SP_BF16 ? 2 : 0;
  }
  *b->next++ = (SpAccumulatorOp){.code = code, .a = operand_of(b, first), .b = operand_of(b, second)};
}

static SpAccumulatorCode store_of(SpDtype dtype) {
  return dtype == SP_BF16 ? SP_ACC_STORE_BF16 : dtype == SP_F16 ? SP_ACC_STORE_F16 : SP_ACC_STORE;
}

/* Gets a value into the registers, first saving what is there if anything else will read it. */
static void take(Builder *b, int value) {
  if (b->unsaved && (b->held != value || b->values[value].uses > 1)) add_op(b, SP_ACC_STORE, b->held, NONE);
  if (b->held != value) add_op(b, SP_ACC_LOAD, value, NONE);
  b->unsaved = false;
}

/* `reversed` is the op for when the registers hold the right operand. */
static void add_binary(Builder *b, SpAccumulatorCode code, SpAccumulatorCode reversed, const int *operands) {
  int side = b->held == operands[1] && b->held != operands[0];
  take(b, operands[side]);
  add_op(b, side ? reversed : code, operands[1 - side], NONE);
}

static void add_unary(Builder *b, SpAccumulatorCode code, int operand) {
  take(b, operand);
  add_op(b, code, NONE, NONE);
}

/* The product of the first two operands, plus the third. */
static void add_product(Builder *b, const int *operands) {
  if (b->held == operands[0] || b->held == operands[1]) {
    add_binary(b, SP_ACC_MUL, SP_ACC_MUL, operands);
    add_op(b, SP_ACC_ADD, operands[2], NONE);
  } else {
    take(b, operands[2]);
    add_op(b, SP_ACC_ADD_PRODUCT, operands[0], operands[1]);
  }
}

static bool fits_registers(SpDtype dtype) { return dtype == SP_F32 || sp_is_half(dtype); }

/* Whether a comparison of f32 is read only by one `where` of f32. It is then kept as a mask of whole words,
 * for which its slot has room, since f32 is among the program's types. */
static bool is_word_mask(const Builder *b, const SpValue *test) {
  if (test->origin != SP_STEP || test->operand_count != 2 || !sp_is_test(test->op)) return false;
  return test->uses == 1 && test->output < 0 && b->values[test->operands[0]].dtype == SP_F32 &&
         b->values[test->last_use].op == SP_OP_WHERE && b->values[test->last_use].dtype == SP_F32;
}

/* Returns false, having added nothing, unless the step makes or reads such a mask. */
static bool add_masking(Builder *b, const SpValue *step) {
  const int *operands = step->operands;
  if (!is_word_mask(b, step->op == SP_OP_WHERE ? &b->values[operands[0]] : step)) return false;
  switch (step->op) {
  case SP_OP_LT: add_binary(b, SP_ACC_LT, SP_ACC_GT, operands); break;
  case SP_OP_LE: add_binary(b, SP_ACC_LE, SP_ACC_GE, operands); break;
  case SP_OP_GT: add_binary(b, SP_ACC_GT, SP_ACC_LT, operands); break;
  case SP_OP_GE: add_binary(b, SP_ACC_GE, SP_ACC_LE, operands); break;
  case SP_OP_EQ: add_binary(b, SP_ACC_EQ, SP_ACC_EQ, operands); break;
  case SP_OP_NE: add_binary(b, SP_ACC_NE, SP_ACC_NE, operands); break;
  default: take(b, operands[0]); add_op(b, SP_ACC_SELECT, operands[1], operands[2]);
  }
  return true;
}

/* Returns false, having added nothing, if the accumulator has no ops for this step. */
static bool add_arithmetic(Builder *b, const SpValue *step) {
  const int *operands = step->operands;
  if (!fits_registers(step->dtype) || !fits_registers(b->values[operands[0]].dtype)) return false;
  if (sp_is_half(step->dtype) && step->op != SP_OP_CONVERT) return false;
  switch (step->op) {
  case SP_OP_ADD: add_binary(b, SP_ACC_ADD, SP_ACC_ADD, operands); return true;
  case SP_OP_SUB: add_binary(b, SP_ACC_SUB, SP_ACC_SUB_FROM, operands); return true;
  case SP_OP_MUL: add_binary(b, SP_ACC_MUL, SP_ACC_MUL, operands); return true;
  case SP_OP_DIV: add_binary(b, SP_ACC_DIV, SP_ACC_DIV_INTO, operands); return true;
  case SP_OP_MINIMUM: add_binary(b, SP_ACC_MIN, SP_ACC_MIN_AFTER, operands); return true;
  case SP_OP_MAXIMUM: add_binary(b, SP_ACC_MAX, SP_ACC_MAX_AFTER, operands); return true;
  case SP_OP_CLAMP:
    add_binary(b, SP_ACC_MAX, SP_ACC_MAX_AFTER, operands);
    add_op(b, SP_ACC_MIN, operands[2], NONE);
    return true;
  case SP_OP_LERP:
    take(b, operands[0]);
    add_op(b, SP_ACC_LERP, operands[1], operands[2]);
    return true;
  case SP_OP_NEG: add_unary(b, SP_ACC_NEG, operands[0]); return true;
  case SP_OP_ABS: add_unary(b, SP_ACC_ABS, operands[0]); return true;
  case SP_OP_RELU: add_unary(b, SP_ACC_RELU, operands[0]); return true;
  case SP_OP_FLOOR: add_unary(b, SP_ACC_FLOOR, operands[0]); return true;
  case SP_OP_CEIL: add_unary(b, SP_ACC_CEIL, operands[0]); return true;
  case SP_OP_ROUND: add_unary(b, SP_ACC_ROUND, operands[0]); return true;
  case SP_OP_SQRT: add_unary(b, SP_ACC_SQRT, operands[0]); return true;
  case SP_OP_INVERSE: add_unary(b, SP_ACC_INVERSE, operands[0]); return true;
  case SP_OP_RSQRT:
    add_unary(b, SP_ACC_SQRT, operands[0]);
    add_op(b, SP_ACC_INVERSE, NONE, NONE);
    return true;
  case SP_OP_MUL_ADD: add_product(b, operands); return true;
  case SP_OP_CONVERT:
  case SP_OP_OUTPUT:
    /* Loading widens and storing narrows. The one conversion from f32 to f32 is a rounding. */
    take(b, operands[0]);
    if (step->op == SP_OP_CONVERT && step->dtype == b->values[operands[0]].dtype)
      add_op(b, SP_ACC_ROUND_BF16, NONE, NONE);
    return true;
  default: return false;
  }
}

/* Runs the step's own loop, which leaves nothing in the registers. */
static void add_call(Builder *b, const SpValue *step, int result) {
  if (b->unsaved) add_op(b, SP_ACC_STORE, b->held, NONE);
  SpAccumulatorOperand operands[3];
  for (int k = 0; k < 3; k++) operands[k] = operand_of(b, k < step->operand_count ? step->operands[k] : NONE);
  *b->next++ = (SpAccumulatorOp){SP_ACC_CALL, operands[0],           operands[1],
                                 operands[2], operand_of(b, result), step->loop};
  b->held = NONE;
  b->unsaved = false;
  b->calls++;
}

static void add_step(Builder *b, int index) {
  const SpValue *step = &b->values[index];
  if (!add_masking(b, step) && !add_arithmetic(b, step)) {
    /* An output goes by way of the spare slot and the registers, from which it can be streamed. */
    bool reloaded = step->output >= 0 && step->dtype == SP_F32;
    add_call(b, step, reloaded ? NONE : index);
    if (!reloaded) return;
    add_op(b, SP_ACC_LOAD, NONE, NONE);
  }
  bool narrow = sp_is_half(step->dtype);
  b->held = narrow ? NONE : index;
  b->unsaved = !narrow && step->output < 0;
  if (!b->unsaved) add_op(b, store_of(step->dtype), index, NONE);
}

bool sp_build_accumulator_program(SpRuntime *rt, SpProgram *program, const SpValue *values, int count) {
  /* For each step: a save, a load, two operations and a store. */
  SpAccumulatorOp *ops = sp_alloc(rt, 5 * (int64_t)count + 1, sizeof *ops);
  if (!ops) return false;
  Builder b = {.values = values, .program = program, .next = ops, .held = NONE};
  for (int i = 0; i < count; i++)
    if (values[i].origin == SP_GIVEN) add_op(&b, SP_ACC_PREFETCH, i, NONE);
  for (int i = 0; i < count; i++)
    if (values[i].origin == SP_STEP && !is_widened_on_use(&b, &values[i])) add_step(&b, i);
  add_op(&b, SP_ACC_END, NONE, NONE);
  if (3 * b.calls < program->step_count) /* a call on one chunk costs about what two other steps save */
    program->accumulator = ops;
  else
    sp_free(rt, ops);
  return true;
}
