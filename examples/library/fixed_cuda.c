// Calls examples/diffusion.stencil, compiled for 64x64x16 on cuda, and writes next.bin.

#include <cuda_runtime.h>
#include <stdio.h>
#include <stdlib.h>

#include "diffuse.h"

enum { NI = 64, NJ = 64, NK = 16, HALO = 2 };

static double u[NK][NJ + 2 * HALO][NI + 2 * HALO], coeff[NJ][NI], next[NK][NJ][NI];

static void check(cudaError_t error) {
    if (error == cudaSuccess) return;
    fprintf(stderr, "%s\n", cudaGetErrorString(error));
    exit(1);
}

static double *upload(const void *array, size_t bytes, cudaStream_t stream) {
    void *copy;
    check(cudaMalloc(&copy, bytes));
    check(cudaMemcpyAsync(copy, array, bytes, cudaMemcpyHostToDevice, stream));
    return copy;
}

int main(void) {
    for (int k = 0; k < NK; k++)
        for (int j = 0; j < NJ + 2 * HALO; j++)
            for (int i = 0; i < NI + 2 * HALO; i++) u[k][j][i] = (i * i + 3 * j + 5 * k) % 23 / 7.0;
    for (int j = 0; j < NJ; j++)
        for (int i = 0; i < NI; i++) coeff[j][i] = 1.0 / (40 + i + j);

    cudaStream_t stream;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    double *gpu_u = upload(u, sizeof u, stream), *gpu_coeff = upload(coeff, sizeof coeff, stream);
    double *gpu_next = upload(next, sizeof next, stream);
    if (diffuse_run(gpu_u, gpu_coeff, gpu_next, stream) != 0) {
        fprintf(stderr, "%s\n", diffuse_error());
        return 1;
    }
    check(cudaMemcpyAsync(next, gpu_next, sizeof next, cudaMemcpyDeviceToHost, stream));
    check(cudaStreamSynchronize(stream));

    FILE *file = fopen("next.bin", "wb");
    return !file || fwrite(next, sizeof next, 1, file) != 1 || fclose(file) != 0;
}
