// Calls the CUDA library generated from model.stencil, on the mock driver in driver.c. Each call
// prints one line.

#include <stdio.h>

#include "model.h"

int cuCtxSetCurrent(void *context);

#define CALL(call) puts(call ? model_error() : "done")
#define AT(address) ((double *)(address))
#define STREAM(number) ((void *)(number))

int main(void) {
    double *volatile a = AT(0x1000000), *volatile b = AT(0x2000000), *volatile host = AT(0x1000);
    CALL(model_scale(a, b, 2, false, STREAM(5)));
    CALL(model_scale(a, b + 1, 2, false, STREAM(5)));
    CALL(model_scale(host, b, 2, false, STREAM(5)));
    double *volatile foreign = AT(0x8000000), *volatile pinned = AT(0x100000);
    CALL(model_scale(a, foreign, 2, false, STREAM(5)));
    CALL(model_scale(a, pinned, 2, false, STREAM(5)));
    CALL(model_shift(a, 1, STREAM(5)));
    CALL(model_shift(a, 1, STREAM(6)));
    CALL(model_shift(a, 2, STREAM(6)));
    CALL(model_shift(a + 1, 1, STREAM(6)));
    CALL(model_shift(a + 1, 1, STREAM(9)));
    cuCtxSetCurrent((void *)2);
    CALL(model_shift(a, 1, NULL));
    CALL(model_release());
}
