// Interprets the tree of a plan. This is the C counterpart of runtime/src/executor.

#include <stddef.h>

#include "runtime.h"

struct walk {
    uint64_t *slots;
    visitor *visit;
    void *context;
};

// The current iteration of a loop, linked to that of the enclosing loop.
struct trip {
    uint64_t number;
    const struct trip *outer;
};

static uint64_t word(struct argument argument, const uint64_t *slots, const struct trip *trip) {
    if (argument.source == SLOT) return slots[argument.which];
    if (argument.source == CONSTANT) return argument.value;
    for (uint64_t n = 0; n < argument.which; n++) trip = trip->outer;
    return argument.value + trip->number * argument.step;
}

static enum status visit_launch(const struct walk *walk, const struct launch *launch,
                                const struct trip *trip) {
    const struct argument *arguments = (const struct argument *)(launch + 1);
    uint64_t words[launch->argument_count + 1];
    for (uint64_t n = 0; n < launch->argument_count; n++)
        words[n] = word(arguments[n], walk->slots, trip);
    return walk->visit(walk->context, launch, words);
}

static enum status walk_nodes(const struct walk *walk, const struct node *const *nodes,
                              const struct trip *trip) {
    for (const struct node *node; (node = *nodes); nodes++) {
        if (node->action == LAUNCH) {
            TRY(visit_launch(walk, &node->launch, trip));
        } else if (node->action == REPEAT) {
            for (struct trip own = {0, trip}; own.number < node->count; own.number++)
                TRY(walk_nodes(walk, node->body, &own));
        } else {
            uint64_t *a = &walk->slots[node->swapped[0]], *b = &walk->slots[node->swapped[1]];
            uint64_t held = *a;
            *a = *b;
            *b = held;
        }
    }
    return DONE;
}

ONE_COPY enum status walk(const struct call *call, uint64_t workspace, visitor *visit,
                          void *context) {
    const struct plan *plan = call->stencil->plans[call->plan];
    uint64_t slots[plan->slot_count + 1];
    for (uint64_t n = 0; n < plan->slot_count; n++) {
        bool is_parameter = n < call->stencil->parameter_count;
        slots[n] = (is_parameter ? call->words[n] : workspace) + plan->slot_offsets[n];
    }
    return walk_nodes(&(struct walk){slots, visit, context}, plan->body, NULL);
}
