// Calls the CPU library generated from model.stencil for the domain 64x64x32.

#define _GNU_SOURCE
#include <dirent.h>
#include <fenv.h>
#include <math.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "model.h"
#define LAST_ERROR model_error
#include "expect.h"

enum { NI = 64, NJ = 64, NK = 32, INNER = NI * NJ * NK, WIDE = (NI + 1) * NJ * NK };

static double a[WIDE], b[INNER];

typedef struct { void *allocated, *aligned; int64_t offset, sizes[3], strides[3]; } memref64;
typedef struct { void *allocated, *aligned; int32_t offset, sizes[3], strides[3]; } memref32;
int _mlir_ciface_scale(void *a, void *b, double factor, bool flipped);

static void bad_arguments(void) {
    double *volatile other = NULL;
    REFUSED(model_scale(a, other, 2, false), "model_scale: `b` is a null pointer");
    other = (double *)((char *)b + 4);
    REFUSED(model_scale(a, other, 2, false), "`b` does not start at a multiple of its element's 8");
    other = a + WIDE - 1;
    REFUSED(model_scale(a, other, 2, false), "`b` is written, and overlaps `a`");
}

static void memrefs(void) {
    memref64 in = {NULL, a, 0, {NK, NJ, NI + 1}, {NJ * (NI + 1), NI + 1, 1}};
    memref32 out = {NULL, b, 0, {NK, NJ, NI}, {NJ * NI, NI, 1}};
    a[1] = 3;
    DONE(_mlir_ciface_scale(&in, &out, 2, true));
    EXPECT(b[0] == -6);
    REFUSED(_mlir_ciface_scale(NULL, &out, 2, true), "`a` is a null pointer");
    in.offset = 7;
    REFUSED(_mlir_ciface_scale(&in, &out, 2, true), "`a` has the offset 7");
    in.offset = 0;
    out.strides[1]++;
    REFUSED(_mlir_ciface_scale(&in, &out, 2, true), "`b` must be contiguous");
    in.sizes[0]--;
    REFUSED(_mlir_ciface_scale(&in, &out, 2, true), "(65, 64, 31), but needs (65, 64, 32)");
}

// The caller's rounding mode, traps and flush-to-zero change no result, and the call restores them.
static void floating_point_mode(void) {
    for (int n = 0; n < WIDE; n++) a[n] = 0x1.8p-1060 + 0x1p-1074;
    a[1] = INFINITY;
    fesetround(FE_UPWARD);
    feenableexcept(FE_INVALID | FE_UNDERFLOW);
#ifdef __x86_64__
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#endif
    int traps = fegetexcept();
    DONE(model_scale(a, b, 0, false));
    DONE(model_scale(a, b, 0.25, false));
    EXPECT(fegetround() == FE_UPWARD && fegetexcept() == traps && !fetestexcept(FE_INVALID));
    fesetenv(FE_DFL_ENV);
    for (int n = 1; n < INNER; n++) EXPECT(b[n] == 0x1.8p-1062);
}

static void *shift_own_array(void *step) {
    double *q = calloc(WIDE, sizeof *q);
    for (int n = 0; n < 10; n++) DONE(model_shift(q, (intptr_t)step));
    for (int n = 0; n < WIDE; n++) EXPECT(q[n] == (intptr_t)step * fmin(10, NI - n % (NI + 1)));
    free(q);
    return NULL;
}

static void threads(void) {
    pthread_t all[4];
    for (intptr_t n = 0; n < 4; n++) pthread_create(&all[n], NULL, shift_own_array, (void *)(n + 1));
    for (int n = 0; n < 4; n++) pthread_join(all[n], NULL);
}

static void forked(void) {
    int status;
    if (fork() == 0) exit(shift_own_array((void *)1) != NULL);
    EXPECT(wait(&status) > 0 && status == 0);
}

static int thread_count(void) {
    int count = -2;
    DIR *tasks = opendir("/proc/self/task");
    while (readdir(tasks)) count++;
    closedir(tasks);
    return count;
}

int main(void) {
    floating_point_mode();
    printf("%d threads\n", thread_count());
    fflush(stdout);
    bad_arguments();
    memrefs();
    threads();
    DONE(model_release());
    forked();
}
