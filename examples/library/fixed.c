// Calls examples/diffusion.stencil, compiled for 64x64x16 on the CPU, and writes next.bin.

#include <stdio.h>

#include "diffuse.h"

enum { NI = 64, NJ = 64, NK = 16, HALO = 2 };

// In C the last index runs fastest, so it is i.
static double u[NK][NJ + 2 * HALO][NI + 2 * HALO], coeff[NJ][NI], next[NK][NJ][NI];

int main(void) {
    for (int k = 0; k < NK; k++)
        for (int j = 0; j < NJ + 2 * HALO; j++)
            for (int i = 0; i < NI + 2 * HALO; i++) u[k][j][i] = (i * i + 3 * j + 5 * k) % 23 / 7.0;
    for (int j = 0; j < NJ; j++)
        for (int i = 0; i < NI; i++) coeff[j][i] = 1.0 / (40 + i + j);

    if (diffuse_run((double *)u, (double *)coeff, (double *)next) != 0) {
        fprintf(stderr, "%s\n", diffuse_error());
        return 1;
    }

    FILE *file = fopen("next.bin", "wb");
    return !file || fwrite(next, sizeof next, 1, file) != 1 || fclose(file) != 0;
}
