// repeat COUNT: calls model.stencil, as a library on 8x4x2, so many times well and so many badly.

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
