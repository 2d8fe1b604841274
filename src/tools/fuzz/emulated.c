// A test driver that runs an executable plan. The plan's kernels are linked in, and listed in the
// macro KERNELS. It reads the buffers and then the launches from standard input, as 64-bit words,
// and writes the final buffers to standard output.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef void kernel(uint64_t begin, uint64_t end, const uint64_t *arguments);

#define KERNEL(name) kernel name;
KERNELS
#undef KERNEL
#define KERNEL(name) name,
static kernel *const kernels[] = {KERNELS NULL};

static uint64_t word(void) {
    uint64_t value;
    if (fread(&value, sizeof value, 1, stdin) != 1) exit(1);
    return value;
}

int main(void) {
    uint64_t count = word(), sizes[count + 1];
    char *buffers[count + 1];
    for (uint64_t n = 0; n < count; n++) {
        sizes[n] = word();
        buffers[n] = aligned_alloc(128, sizes[n]);
        if (fread(buffers[n], 1, sizes[n], stdin) != sizes[n]) return 1;
    }
    for (uint64_t left = word(); left > 0; left--) {
        uint64_t number = word(), begin = word(), end = word(), length = word();
        uint64_t arguments[length + 1];
        for (uint64_t n = 0; n < length; n++) {
            uint64_t is_buffer = word(), value = word();
            arguments[n] = is_buffer ? (uint64_t)buffers[value] : value;
        }
        kernels[number](begin, end, arguments);
    }
    for (uint64_t n = 0; n < count; n++) fwrite(buffers[n], 1, sizes[n], stdout);
    return 0;
}
