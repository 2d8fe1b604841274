// Helpers that call a library's functions on `.npy` inputs, and compare with the outputs of
// `halocline run`. With ON_GPU they allocate through the CUDA driver, so no toolkit is needed.

#include <dlfcn.h>
#include <stdint.h>

#include "expect.h"

struct field {
    char *memory, *expected;
    size_t bytes;
};

static struct field fields[64];
static int field_count;
static void *stream;

#ifdef ON_GPU
#define DRIVER(name, ...) \
    DONE(((int (*)(uint64_t, ...))dlsym(dlopen("libcuda.so.1", RTLD_NOW), name))(__VA_ARGS__))

static char *place(const char *values, size_t bytes, size_t shift) {
    char *memory;
    if (!stream) {
        void *context;
        DRIVER("cuInit", 0);
        DRIVER("cuDevicePrimaryCtxRetain", (uint64_t)&context, 0);
        DRIVER("cuCtxSetCurrent", (uint64_t)context);
        DRIVER("cuStreamCreate", (uint64_t)&stream, 0);
    }
    DRIVER("cuMemAlloc_v2", (uint64_t)&memory, bytes + shift);
    DRIVER("cuMemcpyHtoD_v2", (uint64_t)memory + shift, values, bytes);
    return memory + shift;
}

static char *fetch(struct field *field) {
    char *values = malloc(field->bytes);
    DRIVER("cuMemcpyDtoH_v2", (uint64_t)values, field->memory, field->bytes);
    return values;
}
#else
static char *place(const char *values, size_t bytes, size_t shift) {
    return memcpy((char *)malloc(bytes + shift) + shift, values, bytes);
}

static char *fetch(struct field *field) { return field->memory; }
#endif

// Reads the elements of a `.npy` file, which are its last `bytes` bytes. NULL if there is no file.
static char *elements(const char *path, size_t bytes) {
    FILE *file = fopen(path, "rb");
    if (!file) return NULL;
    char *values = malloc(bytes);
    EXPECT(fseek(file, -(long)bytes, SEEK_END) == 0 && fread(values, bytes, 1, file) == 1);
    fclose(file);
    return values;
}

// Loads `input` at `shift` bytes past an aligned address, and registers it for `compare`. The field
// must end up equal to the file `output`, or unchanged if that file does not exist.
static void *field(const char *input, const char *output, size_t bytes, size_t shift) {
    char *values = elements(input, bytes), *expected = elements(output, bytes);
    fields[field_count] = (struct field){place(values, bytes, shift), expected ?: values, bytes};
    return fields[field_count++].memory;
}

static void compare(const char *function) {
    fprintf(stderr, "comparing %s\n", function);
    while (field_count > 0) {
        struct field *each = &fields[--field_count];
        EXPECT(memcmp(fetch(each), each->expected, each->bytes) == 0);
    }
}
