#include "ops/matmul/blas.h"

#ifdef SP_HAVE_CBLAS

#include "base/checked.h"
#include "base/fenv.h"

#include <cblas.h>
#include <limits.h>
#include <pthread.h>

#ifdef _WIN32
#include <windows.h>

static const char *const library_names[] = {"libopenblas.dll"};
static bool is_loaded(const char *name) { return GetModuleHandleA(name) != NULL; }
static void *open_library(const char *name) { return LoadLibraryA(name); }
static void *find_symbol(void *library, const char *name) { return (void *)GetProcAddress(library, name); }
#else
#include <dlfcn.h>

#ifdef __APPLE__
static const char *const library_names[] = {"/System/Library/Frameworks/Accelerate.framework/Accelerate"};
#else
/* Not libblas.so.3, which may be the reference implementation: that is slower than our own loops. */
static const char *const library_names[] = {"libopenblas.so.0", "libopenblas.so"};
#endif
static bool is_loaded(const char *name) { return dlopen(name, RTLD_NOW | RTLD_NOLOAD) != NULL; }
static void *open_library(const char *name) { return dlopen(name, RTLD_NOW | RTLD_LOCAL); }
static void *find_symbol(void *library, const char *name) { return dlsym(library, name); }
#endif

#define OPENBLAS_ON_PTHREADS 1

/* Written once, under `opened`. */
static pthread_once_t opened = PTHREAD_ONCE_INIT;
static struct {
  __typeof__(cblas_sgemm) *sgemm;
  __typeof__(cblas_dgemm) *dgemm;
  __typeof__(cblas_sgemv) *sgemv;
  __typeof__(cblas_dgemv) *dgemv;
  int (*thread_count)(void); /* only in an OpenBLAS that several threads may call at once */
} blas;

/* Our threads share out the work where they can: they keep to the count that the script set, and two
 * pools would spin against each other. A library that the host had loaded keeps the host's settings. */
static void take_over_threads(void *library, bool ours) {
  int (*threading)(void) = find_symbol(library, "openblas_get_parallel");
  void (*set_thread_count)(int) = find_symbol(library, "openblas_set_num_threads");
  if (!threading || !set_thread_count || threading() != OPENBLAS_ON_PTHREADS) return;
  if (ours) set_thread_count(1);
  blas.thread_count = find_symbol(library, "openblas_get_num_threads");
}

static void open_blas(void) {
  for (size_t i = 0; i < SP_COUNT_OF(library_names); i++) {
    bool ours = !is_loaded(library_names[i]);
    SpFloatMode host = sp_enter_ieee(); /* its threads inherit the mode */
    void *library = open_library(library_names[i]);
    sp_leave_ieee(host);
    if (!library) continue;
    blas.sgemm = find_symbol(library, "cblas_sgemm");
    blas.dgemm = find_symbol(library, "cblas_dgemm");
    blas.sgemv = find_symbol(library, "cblas_sgemv");
    blas.dgemv = find_symbol(library, "cblas_dgemv");
    take_over_threads(library, ours);
    return;
  }
}

/* A matrix as BLAS sees it. `leading` is 0 for strides that BLAS cannot express. */
typedef struct {
  enum CBLAS_TRANSPOSE order;
  int leading;
} Operand;

static Operand describe(SpMatrices x, int64_t rows, int64_t columns) {
  int64_t by_rows = rows == 1 ? columns : x.row, by_columns = columns == 1 ? rows : x.column;
  if ((x.column == 1 || columns == 1) && by_rows >= columns && by_rows <= INT_MAX)
    return (Operand){CblasNoTrans, (int)by_rows};
  if ((x.row == 1 || rows == 1) && by_columns >= rows && by_columns <= INT_MAX)
    return (Operand){CblasTrans, (int)by_columns};
  return (Operand){CblasNoTrans, 0};
}

/* gemm would copy all of b to use it once. */
static void row_times_matrix(const SpProduct *x, bool doubles, const void *a, const void *b, void *c) {
  Operand matrix = describe(x->b, x->k, x->n);
  enum CBLAS_ORDER order = matrix.order == CblasNoTrans ? CblasRowMajor : CblasColMajor;
  int n = (int)x->n, k = (int)x->k, step = k == 1 ? 1 : (int)x->a.column;
  /* Some versions scale the old result by the zero, which would keep its NaNs. */
  memset(c, 0, (size_t)n * (doubles ? sizeof(double) : sizeof(float)));
  if (doubles)
    blas.dgemv(order, CblasTrans, k, n, 1, b, matrix.leading, a, step, 1, c, 1);
  else
    blas.sgemv(order, CblasTrans, k, n, 1, b, matrix.leading, a, step, 1, c, 1);
}

static void matrix_times_matrix(const SpProduct *x, bool doubles, const void *a, const void *b, void *c) {
  Operand left = describe(x->a, x->m, x->k), right = describe(x->b, x->k, x->n);
  int m = (int)x->m, n = (int)x->n, k = (int)x->k, leading = (int)x->c.row;
  if (doubles)
    blas.dgemm(CblasRowMajor, left.order, right.order, m, n, k, 1, a, left.leading, b, right.leading, 0, c,
               leading);
  else
    blas.sgemm(CblasRowMajor, left.order, right.order, m, n, k, 1, a, left.leading, b, right.leading, 0, c,
               leading);
}

static void multiply(const SpProduct *x, bool doubles) {
  int64_t size = doubles ? sizeof(double) : sizeof(float);
  for (int64_t i = 0; i < x->count; i++)
    (x->m == 1 ? row_times_matrix : matrix_times_matrix)(x, doubles, x->a.data + i * x->a.batch * size,
                                                         x->b.data + i * x->b.batch * size,
                                                         x->c.data + i * x->c.batch * size);
}

static void multiply_f64(const SpProduct *x) { multiply(x, true); }
static void multiply_f32(const SpProduct *x) { multiply(x, false); }

static bool fits(const SpProduct *x) {
  Operand result = describe(x->c, x->m, x->n);
  return sp_max(x->m, sp_max(x->n, x->k)) <= INT_MAX && describe(x->a, x->m, x->k).leading &&
         describe(x->b, x->k, x->n).leading && result.leading && result.order == CblasNoTrans;
}

SpBlas sp_blas_for(SpDtype dtype, const SpProduct *product) {
  if (!sp_is_float(dtype) || !fits(product)) return (SpBlas){0};
  pthread_once(&opened, open_blas);
  if (!blas.sgemm || !blas.dgemm || !blas.sgemv || !blas.dgemv) return (SpBlas){0};
  return (SpBlas){dtype == SP_F64 ? multiply_f64 : multiply_f32,
                  !blas.thread_count || blas.thread_count() > 1};
}

#else

SpBlas sp_blas_for(SpDtype dtype, const SpProduct *product) {
  (void)dtype, (void)product;
  return (SpBlas){0};
}

#endif
