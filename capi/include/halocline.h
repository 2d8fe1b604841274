// libhalocline.so: compiles stencils for sizes that are known only at run time, and launches them
// on the caller's arrays. docs/guides/libraries.md is the manual.
//
// Any thread may call any function at any time. Each returns 0, or else `halocline_error` tells
// what went wrong. A domain is the number of points along i, j and k, and begins at (0, 0, 0).

#ifndef HALOCLINE_H
#define HALOCLINE_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// It rises only with a change that breaks programs, and is the N of libhalocline.so.N.
#define HALOCLINE_ABI_VERSION 1

// That of the library which has been loaded. This function cannot fail, and returns no status.
int halocline_abi_version(void);

typedef struct halocline_stencil halocline_stencil;

enum {
    HALOCLINE_BOOL = 1, // one byte, 0 or 1
    HALOCLINE_I8,
    HALOCLINE_I16,
    HALOCLINE_I32,
    HALOCLINE_I64, // also MLIR's `index`
    HALOCLINE_F32,
    HALOCLINE_F64
};

// An array or a scalar. An array's dimensions are its field's axes, and then its data dimensions.
typedef struct halocline_argument {
    // An array's first element, on the target. A scalar, on the host.
    const void *data;
    int32_t type;
    // The number of dimensions; 0 for a scalar.
    int32_t rank;
    // The size along each dimension, halo included.
    const int64_t *shape;
    // The elements between neighbours along each. Null: dense, with the first running fastest.
    const int64_t *strides;
    // The indices of the point (0, 0, 0) along i, j and k. Null: the array has just the halo that
    // `halocline_halo` tells, or a wider one that is equal on both sides. Arrays of one length
    // that this would place at different indices are refused, and must state their origins.
    const int64_t *origin;
} halocline_argument;

// The points from `begin` up to but not including `end`.
typedef struct halocline_part {
    int64_t begin[3], end[3];
} halocline_part;

// Reads a program from a file, or from its text. `options` may be null, or hold any of
// `--target cpu|cuda|vulkan`, `--precision f32|f64`, `--math strict|fast`, `--entry NAME`,
// `--steps N`, `--schedule FILE` and `--pass-pipeline TEXT`, quoted as in a shell. Vulkan computes
// on copies of the host's arrays. A schedule that `halocline tune` has saved is used by itself.
int halocline_open(halocline_stencil **stencil, const char *path, const char *options);
int halocline_parse(halocline_stencil **stencil, const char *text, const char *options);

// Tells the points that a field has below and above the domain, along i, j and k.
int halocline_halo(const halocline_stencil *stencil, const int64_t domain[3], const char *field,
                   int64_t below[3], int64_t above[3]);

// Runs the program with one argument for each parameter. It stores only the points of `part`, unless
// that is null. On cuda it returns once its work is in `stream`, a cudaStream_t or a CUstream.
// The first launch with each domain, part and set of strides compiles.
int halocline_launch(const halocline_stencil *stencil, const int64_t domain[3],
                     const halocline_part *part, const halocline_argument *arguments, int32_t count,
                     void *stream);

// Checks and compiles as `halocline_launch` would, and runs nothing.
int halocline_compile(const halocline_stencil *stencil, const int64_t domain[3],
                      const halocline_part *part, const halocline_argument *arguments,
                      int32_t count);

// Tells what `halocline explain` does, for such a launch on all of the domain. The text lasts until
// this thread's next call of this function.
int halocline_explain(const halocline_stencil *stencil, const int64_t domain[3],
                      const halocline_argument *arguments, int32_t count, const char **text);

// Frees a stencil that no other thread is using. Null does nothing.
void halocline_free(halocline_stencil *stencil);

// The message of this thread's last failure. It lasts until its next.
const char *halocline_error(void);

#ifdef __cplusplus
}
#endif

#endif
