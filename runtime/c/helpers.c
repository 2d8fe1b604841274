// The pool of helper threads that run a CPU launch's tasks together with the calling thread.

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "runtime.h"

enum {
    MAX_THREADS = 1024,
    // Tasks are split into this many chunks per thread, so that a slow core delays the launch
    // little.
    CHUNKS_PER_THREAD = 4,
    // The calling thread first runs tasks alone for this long, to estimate the time of the rest.
    PROBE_NANOSECONDS = 4000,
    // If the rest is estimated to take less than this, waking the helpers is not worth it.
    SHARED_NANOSECONDS = 50000,
};

struct job {
    cpu_kernel *kernel;
    const uint64_t *arguments;
    _Atomic uint64_t next;
    uint64_t end, chunk;
};

static struct pool {
    pthread_mutex_t lock;
    pthread_cond_t posted, left;
    // Whether a caller is using the helpers, which serve one at a time. `job` is that caller's job,
    // and becomes null once all of its tasks have been claimed.
    bool is_taken;
    struct job *job;
    int working;
    bool is_ending;
    int count;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER,
          .posted = PTHREAD_COND_INITIALIZER,
          .left = PTHREAD_COND_INITIALIZER};

static pthread_t helpers[MAX_THREADS];

static void work(struct job *job) {
    for (uint64_t begin; (begin = atomic_fetch_add(&job->next, job->chunk)) < job->end;) {
        uint64_t end = begin + job->chunk;
        job->kernel(begin, end < job->end ? end : job->end, job->arguments);
    }
}

static void *help(void *unused) {
    pthread_mutex_lock(&pool.lock);
    while (!pool.is_ending) {
        struct job *job = pool.job;
        if (!job) {
            pthread_cond_wait(&pool.posted, &pool.lock);
            continue;
        }
        pool.working++;
        pthread_mutex_unlock(&pool.lock);
        work(job);
        pthread_mutex_lock(&pool.lock);
        pool.job = NULL;
        if (--pool.working == 0) pthread_cond_signal(&pool.left);
    }
    pthread_mutex_unlock(&pool.lock);
    return unused;
}

// Runs a job on the calling thread and the helpers. If another thread is using the helpers, the
// program is already multithreaded, so the caller runs the whole job itself.
static void run_with_helpers(struct job *job) {
    pthread_mutex_lock(&pool.lock);
    bool is_helped = !pool.is_taken;
    if (is_helped) pool.is_taken = true, pool.job = job;
    pthread_mutex_unlock(&pool.lock);
    if (is_helped) pthread_cond_broadcast(&pool.posted);
    work(job);
    if (!is_helped) return;
    pthread_mutex_lock(&pool.lock);
    pool.job = NULL;
    while (pool.working) pthread_cond_wait(&pool.left, &pool.lock);
    pool.is_taken = false;
    pthread_mutex_unlock(&pool.lock);
}

static uint64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

ONE_COPY void run_tasks(cpu_kernel *kernel, uint64_t begin, uint64_t end,
                        const uint64_t *arguments) {
    uint64_t next = begin, spent = 0;
    if (pool.count > 0) {
        uint64_t start = nanoseconds();
        for (uint64_t step = 1; next + step < end && spent < PROBE_NANOSECONDS; step *= 2) {
            kernel(next, next + step, arguments);
            next += step;
            spent = nanoseconds() - start;
        }
    }
    if (next >= end) return;
    if ((double)spent * (end - next) <= (double)SHARED_NANOSECONDS * (next - begin)) {
        kernel(next, end, arguments);
        return;
    }
    uint64_t chunks = CHUNKS_PER_THREAD * (pool.count + 1);
    run_with_helpers(
      &(struct job){kernel, arguments, next, end, (end - next + chunks - 1) / chunks});
}

// The leading integer of an environment variable, or 0. It is parsed by hand because `strtol` would
// tie the library to the glibc version that it was built with.
static int setting(const char *variable) {
    int number = 0;
    const char *digit = getenv(variable);
    for (; digit && *digit >= '0' && *digit <= '9' && number < MAX_THREADS; digit++)
        number = 10 * number + *digit - '0';
    return number;
}

static int thread_count(void) {
    int asked = setting("RAYON_NUM_THREADS"), openmp = setting("OMP_NUM_THREADS");
    if (asked) return asked;
    cpu_set_t allowed;
    int cores = sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed);
    return openmp && openmp < cores ? openmp : cores;
}

// Resets the pool in the child of a fork, which inherits none of the helper threads.
static void forget_helpers(void) {
    pool = (struct pool){.lock = PTHREAD_MUTEX_INITIALIZER};
}

ONE_COPY void start_helpers(void) {
    pthread_atfork(NULL, NULL, forget_helpers);
    int wanted = thread_count() - 1;
    while (pool.count < wanted && pool.count < MAX_THREADS &&
           start_thread(&helpers[pool.count], help, NULL))
        pool.count++;
}

// Joins the helpers on exit or `dlclose`, so that no thread is left running unloaded code.
__attribute__((destructor)) static void end_helpers(void) {
    if (pool.count == 0) return;
    pthread_mutex_lock(&pool.lock);
    pool.is_ending = true;
    pthread_mutex_unlock(&pool.lock);
    pthread_cond_broadcast(&pool.posted);
    for (int n = 0; n < pool.count; n++) pthread_join(helpers[n], NULL);
}
