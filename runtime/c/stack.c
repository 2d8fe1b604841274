// Ensures that CPU kernels run on a large enough stack: a kernel keeps up to 384 KiB of buffers
// there, besides its register spills.

#include <pthread.h>
#include <signal.h>

#include "runtime.h"

enum {
    // The free stack that a launch requires.
    NEEDED_BYTES = 1 << 20,
    // The minimum stack size of the threads that we start. The host program's thread-local
    // variables are allocated from it too.
    THREAD_BYTES = 8 << 20,
};

// The lowest address of this thread's stack, or 1 if that is unknown.
static uintptr_t stack_end(void) {
    pthread_attr_t attributes;
    if (pthread_getattr_np(pthread_self(), &attributes)) return 1;
    void *lowest;
    size_t bytes;
    pthread_attr_getstack(&attributes, &lowest, &bytes);
    pthread_attr_destroy(&attributes);
    return (uintptr_t)lowest;
}

ONE_COPY bool has_enough_stack(void) {
    static _Thread_local uintptr_t end;
    if (!end) end = stack_end();
    // On a coroutine's stack, which lies outside the thread's, this difference comes out large and
    // the check passes. There is no way to find the size of such a stack.
    return (uintptr_t)__builtin_frame_address(0) - end >= NEEDED_BYTES;
}

ONE_COPY bool start_thread(pthread_t *thread, void *(*work)(void *), void *argument) {
    pthread_attr_t attributes;
    size_t bytes;
    pthread_attr_init(&attributes);
    pthread_attr_getstacksize(&attributes, &bytes);
    if (bytes < THREAD_BYTES) pthread_attr_setstacksize(&attributes, THREAD_BYTES);
    // Start the thread with all signals blocked, so that they go to the host program's own threads.
    // It also inherits this thread's floating-point mode.
    sigset_t all, callers;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    bool has_started = pthread_create(thread, &attributes, work, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    pthread_attr_destroy(&attributes);
    return has_started;
}
