// Runs a plan on the host.

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>

#include "processor.h"
#include "runtime.h"

enum { TEMPORARY_ALIGNMENT = 128 };

// The memory for the temporaries of one call. A stencil's state is a free list of workspaces, which
// grows to the largest number of concurrent calls so far.
struct workspace {
    struct workspace *next;
};

static pthread_mutex_t idle_lists = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t first_call = PTHREAD_ONCE_INIT;
static uint64_t level;

static void lock_lists(void) { pthread_mutex_lock(&idle_lists); }
static void unlock_lists(void) { pthread_mutex_unlock(&idle_lists); }

static void prepare(void) {
    level = processor_level();
    pthread_atfork(lock_lists, unlock_lists, unlock_lists);
    start_helpers();
}

static struct workspace *take_idle(const struct stencil *stencil) {
    lock_lists();
    struct workspace *first = *stencil->state;
    if (first) *stencil->state = first->next;
    unlock_lists();
    return first;
}

static void make_idle(const struct stencil *stencil, struct workspace *workspace) {
    lock_lists();
    workspace->next = *stencil->state;
    *stencil->state = workspace;
    unlock_lists();
}

struct work {
    const struct call *call;
    struct workspace *workspace;
};

static enum status launch_one(void *kernels, const struct launch *launch, uint64_t *arguments) {
    cpu_kernel *function = ((const union kernel *)kernels)[launch->kernel].function;
    run_tasks(function, launch->begin, launch->end, arguments);
    return DONE;
}

static void *launch_all(void *given) {
    const struct work *work = given;
    const struct plan *plan = work->call->stencil->plans[work->call->plan];
    walk(work->call, (uint64_t)work->workspace, launch_one, (void *)plan->kernels);
    return NULL;
}

// Runs the plan on this thread or, if too little of its stack is left, on a new one. Returns false
// if that thread cannot be started.
static bool launch_with_enough_stack(struct work *work) {
    pthread_t thread;
    if (!has_enough_stack())
    return start_thread(&thread, launch_all, work) && !pthread_join(thread, NULL);
    launch_all(work);
    return true;
}

static enum status run_on_cpu(const struct call *call) {
    const struct stencil *stencil = call->stencil;
    pthread_once(&first_call, prepare);
    if (level < stencil->architecture)
        return fail(stencil,
                    "it was compiled for x86-64-v%d, which this processor cannot run; "
                    "compile it with `--cpu-arch x86-64-v%d`",
                    (int)stencil->architecture, (int)level);

    struct workspace *workspace = NULL;
    if (stencil->workspace_bytes) {
        workspace = take_idle(stencil);
        if (!workspace) workspace = aligned_alloc(TEMPORARY_ALIGNMENT, stencil->workspace_bytes);
        if (!workspace)
            return fail(stencil, "cannot allocate %" PRIu64 " bytes for its temporaries",
                        stencil->workspace_bytes);
    }
    bool has_run = launch_with_enough_stack(&(struct work){call, workspace});
    if (workspace) make_idle(stencil, workspace);
    if (!has_run) return fail(stencil, "this thread's stack is too small, and no other can start");
    return DONE;
}

static enum status wait_for_cpu(const struct stencil *stencil) {
    (void)stencil;
    return DONE;
}

static enum status release_on_cpu(const struct stencil *stencil) {
    for (struct workspace *idle; (idle = take_idle(stencil));) free(idle);
    return DONE;
}

ONE_COPY const struct target cpu = {run_on_cpu, wait_for_cpu, release_on_cpu};
