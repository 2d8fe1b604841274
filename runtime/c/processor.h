// The code that is specific to x86-64 or AArch64: the floating-point mode and feature detection.

#include <stdint.h>

#if defined(__x86_64__)
#include <cpuid.h>

// The MXCSR register: rounding mode, trap masks, flush-to-zero and exception flags.
typedef uint32_t float_mode;
static const float_mode IEEE_MODE = 0x1f80;

static inline float_mode swap_float_mode(float_mode mode) {
    float_mode old;
    __asm__ volatile("stmxcsr %0; ldmxcsr %1" : "=m"(old) : "m"(mode) : "memory");
    return old;
}

#define HAS(word, bits) (((word) & (bits)) == (bits))

// The N of the latest x86-64-vN that the processor and the operating system support.
static inline uint64_t processor_level(void) {
    enum { YMM_STATE = 0x06, ZMM_STATE = 0xe0 };
    unsigned basic = 0, extended = 0, structured = 0, saved = 0, unused;
    __get_cpuid(1, &unused, &unused, &basic, &unused);
    __get_cpuid(0x80000001, &unused, &unused, &extended, &unused);
    __get_cpuid_count(7, 0, &unused, &structured, &unused, &unused);
    if (basic & bit_OSXSAVE) __asm__("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));

    if (!HAS(basic, bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT | bit_CMPXCHG16B))
        return 1;
    if (!HAS(basic, bit_AVX | bit_FMA | bit_F16C | bit_MOVBE) || !HAS(extended, bit_LZCNT) ||
        !HAS(structured, bit_AVX2 | bit_BMI | bit_BMI2) || !HAS(saved, YMM_STATE))
        return 2;
    unsigned avx512 = bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL;
    return HAS(structured, avx512) && HAS(saved, ZMM_STATE) ? 4 : 3;
}

#elif defined(__aarch64__)

typedef struct { uint64_t control, status; } float_mode;
static const float_mode IEEE_MODE = {0, 0};

static inline float_mode swap_float_mode(float_mode mode) {
    float_mode old;
    __asm__ volatile("mrs %0, fpcr; mrs %1, fpsr; msr fpcr, %2; msr fpsr, %3"
                     : "=&r"(old.control), "=&r"(old.status)
                     : "r"(mode.control), "r"(mode.status)
                     : "memory");
    return old;
}

// AArch64 has one level, since libraries use only the baseline ARMv8 instructions.
static inline uint64_t processor_level(void) { return 1; }

#else
#error "Halocline runs on x86-64 and on AArch64"
#endif
