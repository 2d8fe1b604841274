// A mock libcuda.so.1, for tests of the `halocline` program and the Python package. It runs no
// kernel, and prints module loads, waits between streams and operations on CUDA graphs. Addresses
// from 0x1000000 count as this GPU's memory, and from 0x9000000 as another GPU's.
//
// Environment variables:
//
//   MOCK_MAJOR      the major compute capability; 8 by default
//   MOCK_PAGEABLE   if set, the GPU can access pageable host memory
//   MOCK_LAUNCHES   if set, each kernel launch outside a graph is printed too
//   MOCK_LOG        if set, loading a module fails with this text as its error log
//   MOCK_BUSY       a path: cuEventSynchronize blocks for as long as that file exists

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define QUIET(name) int name(void) { return 0; }
#define ANSWER(...) { __VA_ARGS__; return 0; }
#define SAY(...) fprintf(stderr, __VA_ARGS__)

enum { INVALID_VALUE = 1, INVALID_PTX = 218 };
enum { MAJOR = 75, PAGEABLE_MEMORY_ACCESS = 88 };
enum { MEMORY_TYPE = 2, DEVICE_POINTER = 3, MEMORY_TYPE_DEVICE = 2, ERROR_LOG_BUFFER = 5 };

QUIET(cuInit) QUIET(cuDeviceGet) QUIET(cuDevicePrimaryCtxRelease_v2)
QUIET(cuCtxGetCurrent) QUIET(cuCtxSetCurrent) QUIET(cuCtxGetDevice)
QUIET(cuCtxPushCurrent_v2) QUIET(cuCtxPopCurrent_v2)
QUIET(cuMemFree_v2) QUIET(cuMemsetD8Async) QUIET(cuMemcpyHtoDAsync_v2) QUIET(cuMemcpyDtoHAsync_v2)
QUIET(cuModuleGetFunction) QUIET(cuModuleUnload)
QUIET(cuGraphCreate) QUIET(cuGraphAddKernelNode) QUIET(cuGraphDestroy) QUIET(cuGraphExecDestroy)
QUIET(cuStreamCreate) QUIET(cuStreamDestroy_v2) QUIET(cuStreamSynchronize) QUIET(cuStreamIsCapturing)
QUIET(cuEventCreate) QUIET(cuEventDestroy_v2)

static uintptr_t recorded;

int cuDeviceGetCount(int *count) ANSWER(*count = 1)
int cuDeviceGetName(char *name) ANSWER(strcpy(name, "Mock"))
int cuDevicePrimaryCtxRetain(uintptr_t *context) ANSWER(*context = 1)
int cuMemGetInfo_v2(size_t *free) ANSWER(*free = 1 << 30)
int cuMemAlloc_v2(uint64_t *address) ANSWER(*address = 0x8000000)
int cuLaunchKernel(void) ANSWER(if (getenv("MOCK_LAUNCHES")) SAY("launch a kernel\n"))
int cuGraphInstantiateWithFlags(void) ANSWER(SAY("build a graph\n"))
int cuGraphExecKernelNodeSetParams(void) ANSWER(SAY("update a node\n"))
int cuGraphLaunch(void) ANSWER(SAY("launch a graph\n"))
int cuEventRecord(void *event, uintptr_t stream) ANSWER(recorded = stream)
int cuStreamWaitEvent(uintptr_t stream) ANSWER(SAY("stream %zu waits for %zu\n", stream, recorded))
int cuEventSynchronize(void) ANSWER(while (getenv("MOCK_BUSY") && !access(getenv("MOCK_BUSY"), F_OK)) usleep(1000))

int cuDeviceGetAttribute(int *value, int attribute) {
    *value = attribute == PAGEABLE_MEMORY_ACCESS && getenv("MOCK_PAGEABLE");
    if (attribute == MAJOR) *value = getenv("MOCK_MAJOR") ? atoi(getenv("MOCK_MAJOR")) : 8;
    return 0;
}

int cuPointerGetAttribute(void *value, int attribute, uint64_t address) {
    if (attribute == MEMORY_TYPE || attribute == DEVICE_POINTER) {
        if (address < 0x1000000 || (attribute == DEVICE_POINTER && address >= 0x9000000))
            return INVALID_VALUE;
        if (attribute == MEMORY_TYPE) *(unsigned *)value = MEMORY_TYPE_DEVICE;
        else *(uint64_t *)value = address;
    }
    return 0;
}

int cuModuleLoadDataEx(void *module, const char *ptx, unsigned count, int *options, char **values) {
    if (!getenv("MOCK_LOG")) ANSWER(SAY("load %s atomics\n", strstr(ptx, "red.global") ? "with" : "without"))
    for (unsigned n = 0; n < count; n++)
        if (options[n] == ERROR_LOG_BUFFER) strcpy(values[n], getenv("MOCK_LOG"));
    return INVALID_PTX;
}
