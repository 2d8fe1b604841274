// any_size FILE NI NJ NK: compiles examples/diffusion.stencil for that domain, and writes next.bin.

#include <stdio.h>
#include <stdlib.h>

#include "halocline.h"

static void check(int status) {
    if (status == 0) return;
    fprintf(stderr, "%s\n", halocline_error());
    exit(1);
}

int main(int argc, char **argv) {
    if (argc != 5) return 2;
    int64_t ni = atoi(argv[2]), nj = atoi(argv[3]), nk = atoi(argv[4]);
    int64_t domain[3] = {ni, nj, nk}, below[3], above[3], shape[3];

    halocline_stencil *diffuse;
    check(halocline_open(&diffuse, argv[1], "--target cpu"));
    check(halocline_halo(diffuse, domain, "u", below, above));
    for (int axis = 0; axis < 3; axis++) shape[axis] = below[axis] + domain[axis] + above[axis];

    double(*u)[shape[1]][shape[0]] = calloc(shape[2], sizeof *u);
    double(*coeff)[ni] = calloc(nj, sizeof *coeff), (*next)[nj][ni] = calloc(nk, sizeof *next);
    if (!u || !coeff || !next) return 1;
    for (int k = 0; k < shape[2]; k++)
        for (int j = 0; j < shape[1]; j++)
            for (int i = 0; i < shape[0]; i++) u[k][j][i] = (i * i + 3 * j + 5 * k) % 23 / 7.0;
    for (int j = 0; j < nj; j++)
        for (int i = 0; i < ni; i++) coeff[j][i] = 1.0 / (40 + i + j);

    halocline_argument arguments[] = {
        {.data = u, .type = HALOCLINE_F64, .rank = 3, .shape = shape},
        {.data = coeff, .type = HALOCLINE_F64, .rank = 2, .shape = domain},
        {.data = next, .type = HALOCLINE_F64, .rank = 3, .shape = domain},
    };
    check(halocline_launch(diffuse, domain, NULL, arguments, 3, NULL));
    halocline_free(diffuse);

    FILE *file = fopen("next.bin", "wb");
    return !file || fwrite(next, nk * sizeof *next, 1, file) != 1 || fclose(file) != 0;
}
