// Usage: repeat COUNT. Makes COUNT valid and COUNT invalid calls to the library generated from
// model.stencil for the domain 8x4x2, so that Valgrind can count allocations.

#include "model.h"
#define LAST_ERROR model_error
#include "expect.h"

int main(int argc, char **argv) {
    double *q = calloc(9 * 4 * 2, sizeof *q), *volatile none = NULL;
    for (int n = atoi(argv[argc - 1]); n > 0; n--) {
        DONE(model_shift(q, 1));
        REFUSED(model_shift(none, 1), "null");
    }
    EXPECT(q[7] == 1);
    free(q);
    return model_release();
}
