// Runs examples/tridiagonal.stencil, whose sweeps keep 320 KiB on the stack, from a thread with a
// smaller stack. With FIXED it calls a generated static library, and otherwise libhalocline.so. At
// the end it prints the number of threads that remain besides the main one.

#include <dirent.h>
#include <pthread.h>
#include <unistd.h>

#ifdef FIXED
#include "tridiagonal.h"
#define LAST_ERROR tridiagonal_error
#else
#include "halocline.h"
#define LAST_ERROR halocline_error
#endif
#include "expect.h"

enum { NI = 256, NJ = 8, NK = 80, POINTS = NI * NJ * NK };

static double a[POINTS], b[POINTS], c[POINTS], d[POINTS], x[POINTS];

static void *solve(void *unused) {
    for (int n = 0; n < POINTS; n++) b[n] = 2, d[n] = n;
#ifdef FIXED
    DONE(tridiagonal_run(a, b, c, d, x));
#else
    const int64_t domain[] = {NI, NJ, NK};
    const double *arrays[] = {a, b, c, d, x};
    halocline_argument arguments[5];
    for (int n = 0; n < 5; n++)
        arguments[n] = (halocline_argument){arrays[n], HALOCLINE_F64, 3, domain, NULL, NULL};
    halocline_stencil *stencil;
    DONE(halocline_open(&stencil, "examples/tridiagonal.stencil", NULL));
    // A first launch this small is not handed to the thread pool, so it tests the caller's stack.
    const int64_t row[] = {NI, 1, NK}, strides[] = {1, NI, NI * NJ};
    halocline_argument rows[5];
    for (int n = 0; n < 5; n++)
        rows[n] = (halocline_argument){arrays[n], HALOCLINE_F64, 3, row, strides, NULL};
    DONE(halocline_launch(stencil, row, NULL, rows, 5, NULL));
    for (int n = 0; n < 5; n++) DONE(halocline_launch(stencil, domain, NULL, arguments, 5, NULL));
    halocline_free(stencil);
#endif
    for (int n = 0; n < POINTS; n++) EXPECT(x[n] == n / 2.0);
    return unused;
}

int main(void) {
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 128 << 10);
    EXPECT(!pthread_create(&thread, &small, solve, NULL) && !pthread_join(thread, NULL));
    solve(NULL);

    // A joined thread stays in /proc/self/task for a moment, so wait before counting.
    usleep(100000);
    int others = -3;
    DIR *tasks = opendir("/proc/self/task");
    while (readdir(tasks)) others++;
    closedir(tasks);
    printf("%d\n", others);
}
