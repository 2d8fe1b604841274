// What the files of a generated library's runtime share: the table of a stencil, which
// src/codegen/library/table.rs writes, and each other's functions.

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

// Every archive holds a copy of the runtime, and a program keeps one for each VERSION.
#define LINKED_AS(name) \
    __asm__("halocline_" VERSION "_" #name) __attribute__((visibility("hidden")))
#define ONE_COPY __attribute__((weak))

enum status { DONE, FAILED };

// Every member of a table takes one word, so that its layout is the same to every compiler.

enum role { SCALAR, UNUSED_FIELD, READ_FIELD, WRITTEN_FIELD };

struct parameter {
    const char *name;
    uint64_t role;
    uint64_t element_bytes, bytes;
    uint64_t rank;
    const int64_t *shape; // from i on
    int64_t origin;       // the elements before the point (0, 0, 0)
};

enum source { SLOT, CONSTANT, COUNTER };

// What a kernel is passed: the word in the slot `which`; or `value`; or `value` plus `step` for each past
// trip of the loop that is `which` loops further out than the innermost.
struct argument {
    uint64_t source, which, value, step;
};

struct launch {
    uint64_t kernel;
    union {
        struct { uint64_t begin, end; };
        struct { uint64_t blocks[3], threads[3]; };
    };
    uint64_t argument_count; // They follow it.
};

enum action { LAUNCH, REPEAT, SWAP };

// One statement of a plan. A list of nodes ends with a null pointer.
struct node {
    uint64_t action;
    union {
        struct launch launch;
        struct { uint64_t count; const struct node *const *body; };
        uint64_t swapped[2];
    };
};

typedef void cpu_kernel(uint64_t begin, uint64_t end, const uint64_t *arguments);

union kernel {
    cpu_kernel *function;
    const char *name;
};

struct plan {
    uint64_t alignment; // the bytes that it assumes of every field's address
    const char *ptx;
    uint64_t kernel_count;
    const union kernel *kernels;
    // A slot for each parameter and then each temporary, which starts as the parameter's word or the
    // workspace's address, plus its offset.
    uint64_t slot_count;
    const uint64_t *slot_offsets;
    uint64_t launch_count; // in all trips of all loops
    const struct node *const *body;
};

struct stencil {
    const char *name;
    const struct target *target;
    uint64_t architecture; // the level of x86-64, or the NN of sm_NN
    void **state;          // the target's own, null at first
    uint64_t workspace_bytes;
    uint64_t parameter_count;
    const struct parameter *parameters;
    uint64_t plan_count;
    const struct plan *const *plans; // the last takes any alignment
};

// A call whose arguments are sound. Each parameter is one word: an address, or a scalar's bits.
struct call {
    const struct stencil *stencil;
    uint64_t plan;
    const uint64_t *words;
    void *stream;
};

struct target {
    enum status (*run)(const struct call *);
    // Waits for what was run on the default stream.
    enum status (*wait)(const struct stencil *);
    enum status (*release)(const struct stencil *);
};

// ---- What generated code refers to.

extern const struct target cpu LINKED_AS(cpu), cuda LINKED_AS(cuda);

enum status run(const struct stencil *, const uint64_t *words, void *stream) LINKED_AS(run);
// The word of each field is the address of a memref's descriptor, and is overwritten.
enum status run_memrefs(const struct stencil *, uint64_t *words) LINKED_AS(run_memrefs);
enum status check_array(const struct stencil *, int position, const int64_t *shape,
                        bool is_contiguous) LINKED_AS(check_array);
enum status release(const struct stencil *const *, uint64_t count) LINKED_AS(release);
const char *last_error(void) LINKED_AS(last_error);

// ---- Within the runtime.

// Sets this thread's message, and returns FAILED.
enum status fail(const struct stencil *, const char *format, ...) LINKED_AS(fail)
    __attribute__((format(printf, 2, 3)));

// Hands each launch of a call's plan to `visit`, in order and with its arguments, until one fails.
typedef enum status visitor(void *context, const struct launch *, uint64_t *arguments);
enum status walk(const struct call *, uint64_t workspace, visitor *visit, void *context)
    LINKED_AS(walk);

// Whether enough of this thread's stack is left for any kernel.
bool has_room(void) LINKED_AS(has_room);
// Starts a thread of which that is true.
bool start_thread(pthread_t *, void *(*work)(void *), void *argument) LINKED_AS(start_thread);

// Starts the threads that help with launches on the CPU. It is called once.
void start_helpers(void) LINKED_AS(start_helpers);
// Runs the tasks on this thread and, if they are worth it, on the helpers too.
void run_tasks(cpu_kernel *, uint64_t begin, uint64_t end, const uint64_t *arguments)
    LINKED_AS(run_tasks);

#define TRY(step) \
    do { \
        if ((step) != DONE) return FAILED; \
    } while (0)
