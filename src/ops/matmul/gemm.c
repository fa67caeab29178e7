#include "ops/matmul/gemm.h"
#include "ops/matmul/blas.h"
#include "tensor/view.h"

#define BLAS_WORK (1 << 20)      /* multiplications in one matrix product from which CBLAS is the faster */
#define BLAS_CALLERS 64          /* OpenBLAS has a fixed number of work buffers */
#define GROUP_BYTES (24 << 10)   /* small matrices go to a kernel in groups that fit the first-level cache */
#define BLOCK_MULTIPLE 16        /* a block's sides, so that it has whole tiles */
#define MULTIPLICATIONS_A_BYTE 2 /* done in the time that moving one byte takes */

typedef struct {
  int64_t size, a, b, c;
} BatchDimension;

typedef struct {
  SpProduct product; /* with the innermost batch dimension */
  int outer_rank;
  BatchDimension outer[SP_MAX_RANK]; /* the others, from the inside out */
  int64_t items;                     /* matrices in the whole result */
  int64_t element;                   /* bytes */
  int64_t group;
  SpMultiply multiply;
  int64_t item_parts, row_parts, column_parts;
} Plan;

static void read_matrices(SpProduct *x, const SpTensor *out, const SpTensor *a, const SpTensor *b) {
  bool rows = a->rank > 1, columns = b->rank > 1;
  x->count = 1;
  x->m = rows ? a->shape[a->rank - 2] : 1;
  x->n = columns ? b->shape[b->rank - 1] : 1;
  x->k = a->shape[a->rank - 1];
  x->a = (SpMatrices){sp_data(a), 0, rows ? a->strides[a->rank - 2] : 0, a->strides[a->rank - 1]};
  x->b =
      (SpMatrices){sp_data(b), 0, b->strides[b->rank - 1 - columns], columns ? b->strides[b->rank - 1] : 0};
  x->c = (SpMatrices){sp_data(out), 0, rows ? out->strides[out->rank - 1 - columns] : 0,
                      columns ? out->strides[out->rank - 1] : 0};
}

/* Where a batch shares one operand, its other operands may be just more rows or columns. */
static bool absorb(SpProduct *x, BatchDimension d) {
  if (d.b == 0 && (x->m == 1 || (d.a == x->m * x->a.row && d.c == x->m * x->c.row))) {
    if (x->m == 1) x->a.row = d.a, x->c.row = d.c;
    x->m *= d.size;
  } else if (d.a == 0 && x->n == 1) {
    x->n = d.size, x->b.column = d.b, x->c.column = d.c;
  } else if (x->count == 1) {
    x->count = d.size, x->a.batch = d.a, x->b.batch = d.b, x->c.batch = d.c;
  } else if (d.a == x->count * x->a.batch && d.b == x->count * x->b.batch && d.c == x->count * x->c.batch) {
    x->count *= d.size;
  } else {
    return false;
  }
  return true;
}

static void read_batches(Plan *plan, const SpTensor *out, const SpTensor *a, const SpTensor *b) {
  int rank = out->rank - (a->rank > 1) - (b->rank > 1);
  plan->outer_rank = 0;
  plan->items = 1;
  for (int d = rank - 1; d >= 0; d--) {
    BatchDimension next = {out->shape[d], sp_broadcast_stride(a, rank + 2, d),
                           sp_broadcast_stride(b, rank + 2, d), out->strides[d]};
    if (next.size == 1 || absorb(&plan->product, next)) continue;
    plan->outer[plan->outer_rank++] = next;
    plan->items *= next.size;
  }
  plan->items *= plan->product.count;
}

static SpMatrices transposed(SpMatrices x) { return (SpMatrices){x.data, x.batch, x.column, x.row}; }

/* The loops want long, dense rows of c. The transposed product is the same work, and may have them. */
static void orient(Plan *plan) {
  SpProduct *x = &plan->product;
  if (x->m == 1 || (x->n > 1 && (x->c.column == 1 || x->c.row != 1))) return;
  *x = (SpProduct){x->count, x->n, x->m, x->k, transposed(x->b), transposed(x->a), transposed(x->c)};
  for (BatchDimension *d = plan->outer; d < plan->outer + plan->outer_rank; d++)
    *d = (BatchDimension){d->size, d->b, d->a, d->c};
}

/* Where part `index` of `parts` begins. */
static int64_t boundary(int64_t length, int64_t multiple, int64_t parts, int64_t index) {
  if (index == 0 || index == parts) return index ? length : 0;
  int64_t units = sp_ceil_div(length, multiple);
  return (units / parts * index + sp_min(index, units % parts)) * multiple;
}

static void advance(SpProduct *x, int64_t bytes, int64_t a, int64_t b, int64_t c) {
  x->a.data += bytes * a;
  x->b.data += bytes * b;
  x->c.data += bytes * c;
}

static void multiply_items(const Plan *plan, const SpProduct *block, int64_t item, int64_t end) {
  while (item < end) {
    SpProduct x = *block;
    int64_t inner = item % block->count, rest = item / block->count;
    advance(&x, inner * plan->element, x.a.batch, x.b.batch, x.c.batch);
    for (const BatchDimension *d = plan->outer; d < plan->outer + plan->outer_rank; rest /= d++->size)
      advance(&x, rest % d->size * plan->element, d->a, d->b, d->c);
    x.count = sp_min(plan->group, sp_min(block->count - inner, end - item));
    plan->multiply(&x);
    item += x.count;
  }
}

static void multiply_part(void *context, int64_t index) {
  const Plan *plan = context;
  SpProduct block = plan->product;
  int64_t j = index % plan->column_parts, i = index / plan->column_parts % plan->row_parts;
  int64_t part = index / plan->column_parts / plan->row_parts;
  int64_t row = boundary(block.m, BLOCK_MULTIPLE, plan->row_parts, i);
  int64_t column = boundary(block.n, BLOCK_MULTIPLE, plan->column_parts, j);
  block.m = boundary(block.m, BLOCK_MULTIPLE, plan->row_parts, i + 1) - row;
  block.n = boundary(block.n, BLOCK_MULTIPLE, plan->column_parts, j + 1) - column;
  advance(&block, row * plan->element, block.a.row, 0, block.c.row);
  advance(&block, column * plan->element, 0, block.b.column, block.c.column);
  multiply_items(plan, &block, boundary(plan->items, 1, plan->item_parts, part),
                 boundary(plan->items, 1, plan->item_parts, part + 1));
}

/* Whole matrices go to a task where there are enough of them. Otherwise each is cut into blocks that are
 * as square as can be, since a block reads all of its rows of a and its columns of b. */
static void cut(Plan *plan, int64_t tasks) {
  const SpProduct *x = &plan->product;
  plan->item_parts = sp_min(plan->items, tasks);
  plan->row_parts = plan->column_parts = 1;
  int64_t blocks = tasks / plan->item_parts;
  for (int64_t factor = 2; blocks > 1;) {
    if (blocks % factor) {
      factor++;
      continue;
    }
    blocks /= factor;
    bool tall = x->m / plan->row_parts > x->n / plan->column_parts;
    int64_t *parts = tall ? &plan->row_parts : &plan->column_parts;
    *parts = sp_min(*parts * factor, sp_ceil_div(tall ? x->m : x->n, BLOCK_MULTIPLE));
  }
}

static SpMultiply own_loop(const SpRuntime *rt, SpDtype dtype) {
  const SpMatmulKernels *kernels = SP_KERNELS(rt->isa, sp_matmul_kernels);
  switch (dtype) {
  case SP_F64: return kernels->f64;
  case SP_F32: return kernels->f32;
  case SP_I64: return kernels->i64;
  default: return kernels->i32;
  }
}

/* Merely opening CBLAS starts threads, which a script that asked for one thread, or a host that has
 * its own, does not want. */
static bool may_use_blas(const SpRuntime *rt) { return !rt->jobs.run && rt->threads > 1; }

static int64_t capped_product(int64_t a, int64_t b) {
  int64_t product = 0;
  return sp_mul(a, b, &product) ? sp_min(product, SP_MAX_ELEMENTS) : SP_MAX_ELEMENTS;
}

void sp_gemm(SpRuntime *rt, const SpTensor *out, const SpTensor *a, const SpTensor *b) {
  Plan plan;
  SpProduct *x = &plan.product;
  read_matrices(x, out, a, b);
  read_batches(&plan, out, a, b);
  orient(&plan);
  plan.element = sp_dtype_size(out->dtype);
  plan.multiply = own_loop(rt, out->dtype);

  int64_t bytes = (x->m * x->k + x->k * x->n + x->m * x->n) * plan.element;
  int64_t work = capped_product(x->m * x->n, x->k);
  int64_t cost = capped_product(plan.items, sp_max(bytes, work / MULTIPLICATIONS_A_BYTE));
  int64_t tasks = sp_task_count(rt, cost);
  plan.group = sp_max(GROUP_BYTES / bytes, 1);

  SpBlas blas = work >= BLAS_WORK && may_use_blas(rt) ? sp_blas_for(out->dtype, x) : (SpBlas){0};
  if (blas.multiply) {
    plan.multiply = blas.multiply;
    tasks = blas.own_threads ? 1 : sp_min(tasks, sp_min(rt->threads, BLAS_CALLERS));
  } else if (plan.items < tasks) {
    tasks = sp_min(tasks, (int64_t)rt->threads * 4);
  }
  cut(&plan, tasks);
  sp_parallel(rt, plan.item_parts * plan.row_parts * plan.column_parts, cost, multiply_part, &plan);
}
