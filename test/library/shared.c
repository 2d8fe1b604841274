// Calls model.stencil through libhalocline.so. Given a COUNT as its argument, it only repeats one
// valid and one invalid launch COUNT times, for the leak check.

#define _GNU_SOURCE
#include <fenv.h>
#include <pthread.h>
#include <stdbool.h>

#include "halocline.h"
#define LAST_ERROR halocline_error
#include "expect.h"

enum { NI = 9, NJ = 6, NK = 5 };

static const int64_t domain[] = {NI, NJ, NK};
static halocline_stencil *shift;

#define SIZES(...) ((const int64_t[]){__VA_ARGS__})
#define ARRAY(array, count, ...) \
    {.data = array, .type = HALOCLINE_F64, .rank = count, .shape = SIZES(__VA_ARGS__)}
#define SCALAR(value) {.data = &(double){value}, .type = HALOCLINE_F64}

static void *shift_own_array(void *count) {
    double q[NK][NJ][NI + 1] = {0};
    halocline_argument arguments[] = {ARRAY(q, 3, NI + 1, NJ, NK), SCALAR(0.5)};
    for (intptr_t n = 0; n < (intptr_t)count; n++) {
        DONE(halocline_launch(shift, domain, NULL, arguments, 2, NULL));
        REFUSED(halocline_launch(shift, domain, NULL, arguments, 1, NULL), "2 arguments, not 1");
    }
    EXPECT(q[NK - 1][NJ - 1][0] == 0.5 * NI);
    return NULL;
}

static void threads(void) {
    pthread_t all[4];
    for (int n = 0; n < 4; n++) pthread_create(&all[n], NULL, shift_own_array, (void *)100);
    for (int n = 0; n < 4; n++) pthread_join(all[n], NULL);
}

static void bad_programs(void) {
    halocline_stencil *none = shift;
    REFUSED(halocline_parse(&none, "stencil s(out r) {\n r = x\n}", NULL), "<text>:2:6");
    EXPECT(!none);
    REFUSED(halocline_parse(&none, NULL, NULL), "`text` is a null pointer");
    REFUSED(halocline_open(NULL, "model.stencil", NULL), "`stencil` is a null pointer");
    REFUSED(halocline_open(&none, "model.stencil", NULL), "several stencils");
    REFUSED(halocline_open(&none, "model.stencil", "--target tpu"), "tpu");
    halocline_free(none);
}

static void bad_arguments(void) {
    double q[NK][NJ][NI + 1];
    int64_t below[3], above[3];
    halocline_argument arguments[] = {ARRAY(NULL, 3, NI + 1, NJ, NK), SCALAR(0.5)};
#define LAUNCH(domain, part) halocline_launch(shift, domain, part, arguments, 2, NULL)
    REFUSED(LAUNCH(domain, NULL), "`q` is a null pointer");
    arguments[0].data = q;
    REFUSED(LAUNCH(NULL, NULL), "`domain` is a null pointer");
    REFUSED(LAUNCH(SIZES(NI, NJ + 1, NK), NULL), "`q` has 6 points along j");
    REFUSED(LAUNCH(SIZES(NI, -1, NK), NULL), "no part of [9, -1, 5]");
    REFUSED(LAUNCH(domain, &((halocline_part){{0, 0, 0}, {NI + 1, NJ, NK}})), "no part of");
    arguments[0].type = HALOCLINE_F32;
    REFUSED(LAUNCH(domain, NULL), "f32");
    arguments[0].type = 0;
    REFUSED(LAUNCH(domain, NULL), "`q` has the unknown type 0; the types are bool, i8");
    arguments[0].type = HALOCLINE_F64, arguments[1].type = HALOCLINE_I32;
    REFUSED(LAUNCH(domain, NULL), "`step` needs a scalar of f64");
    arguments[1].type = HALOCLINE_BOOL;
    REFUSED(LAUNCH(domain, NULL), "not bool of rank 0");
    REFUSED(halocline_launch(NULL, domain, NULL, arguments, 2, NULL), "`stencil` is a null");
    REFUSED(halocline_launch(shift, domain, NULL, NULL, 2, NULL), "`arguments` is a null");
    REFUSED(halocline_halo(shift, domain, "step", below, above), "no field `step`");
}

// Explicit strides are obeyed (k has unit stride in `b`), and the caller's rounding mode and
// floating-point traps change no result.
static void strides_and_mode(void) {
    halocline_stencil *scale;
    double a[NK][NJ][NI + 1] = {[2][3][5] = 0x1p-1074 * 5}, b[NI][NJ][NK];
    halocline_argument arguments[] = {ARRAY(a, 3, NI + 1, NJ, NK), ARRAY(b, 3, NI, NJ, NK),
                                      SCALAR(0.25), {.data = &(bool){0}, .type = HALOCLINE_BOOL}};
    arguments[1].strides = SIZES(NJ * NK, NK, 1);
    fesetround(FE_UPWARD);
    feenableexcept(FE_INVALID | FE_UNDERFLOW | FE_DIVBYZERO | FE_OVERFLOW);
    DONE(halocline_open(&scale, "model.stencil", "--entry scale"));
    DONE(halocline_launch(scale, domain, NULL, arguments, 4, NULL));
    EXPECT(fegetround() == FE_UPWARD);
    fesetenv(FE_DFL_ENV);
    EXPECT(b[4][3][2] == 0x1p-1074 && b[3][3][2] == 0);
    halocline_free(scale);
}

// Launches on subdomains that tile the domain give the same result as one launch on all of it, even
// for a stencil with `at` regions and a sweep.
static void parts(void) {
    halocline_stencil *walls;
    int64_t below[3], above[3];
    DONE(halocline_open(&walls, "model.stencil", "--entry walls"));
    DONE(halocline_halo(walls, domain, "b", below, above));
    EXPECT(below[1] == 0 && above[1] == 1 && above[2] == 0);

    static double a[NK][NJ + 1][NI], b[2][NK][NJ + 1][NI], total[2][NJ][NI];
    for (size_t n = 0; n < sizeof a / sizeof(double); n++) ((double *)a)[n] = 1 + n * n % 17;
    const halocline_part all[] = {{{0, 0, 0}, {NI, NJ, NK}}, {{3, 2, 0}, {NI, NJ, NK}},
                                  {{0, 2, 0}, {3, NJ, NK}},  {{0, 0, 0}, {NI, 2, NK}},
                                  {{4, 0, 0}, {4, NJ, NK}}};
    for (int n = 0; n < 5; n++) {
        halocline_argument arguments[] = {ARRAY(a, 3, NI, NJ + 1, NK),
                                          ARRAY(b[n > 0], 3, NI, NJ + 1, NK),
                                          ARRAY(total[n > 0], 2, NI, NJ)};
        DONE(halocline_launch(walls, domain, &all[n], arguments, 3, NULL));
        if (n == 1) EXPECT(b[1][3][2][3] && !b[1][3][2][2] && !b[1][3][1][3] && !total[1][2][0]);
    }
    EXPECT(b[0][NK - 1][0][0] == -NK && b[0][0][NJ][0] == -2);
    EXPECT(!memcmp(b[0], b[1], sizeof b[0]) && !memcmp(total[0], total[1], sizeof total[0]));
    halocline_free(walls);
}

// Runs the stencil `body` on a column of four levels, as two launches of two levels each. `u`
// starts as ones and the surface field `s` as 0. Returns the status of the first launch that fails,
// or 0.
static int in_halves(const char *u_role, const char *s_role, const char *body, double v[4]) {
    char text[200];
    sprintf(text, "stencil halves(%s u, %s s[i, j], out v) { %s }", u_role, s_role, body);
    double u[4] = {1, 1, 1, 1}, s = 0;
    halocline_argument arguments[] = {ARRAY(u, 3, 1, 1, 4), ARRAY(&s, 2, 1, 1), ARRAY(v, 3, 1, 1, 4)};
    halocline_part halves[] = {{{0, 0, 0}, {1, 1, 2}}, {{0, 0, 2}, {1, 1, 4}}};
    halocline_stencil *stencil;
    DONE(halocline_parse(&stencil, text, NULL));
    int status = 0;
    for (int n = 0; n < 2 && !status; n++)
        status = halocline_launch(stencil, SIZES(1, 1, 4), &halves[n], arguments, 3, NULL);
    halocline_free(stencil);
    return status;
}

static void parts_along_k(void) {
    double v[4];
    DONE(in_halves("in", "in", "forward { v = u + s; at k in 1.. { v += v[k-1] } }", v));
    EXPECT(v[0] == 1 && v[1] == 2 && v[2] == 3 && v[3] == 4);
    DONE(in_halves("inout", "inout", "u = u + 1; v = u; s = s + 1", v));
    EXPECT(v[0] == 2 && v[3] == 2);
    REFUSED(in_halves("in", "inout", "forward { s += u; v = s }", v), "all of the domain along k");
    REFUSED(in_halves("inout", "in", "u = 2 * u; forward { v = u; at k in 1.. { v += v[k-1] } }", v),
            "has stored in `u`");
    REFUSED(in_halves("in", "inout", "v = u + s; s = s + 1", v), "lacks that axis");
}

static void no_parts_if_results_are_read_back(void) {
    const char *text = "!f = !stencil.field<[0,4]xf64>\n!t = !stencil.temp<?xf64>\n"
                       "func.func @relay(%a: !f, %b: !f, %c: !f) {\n"
                       "  %0 = stencil.load %a : !f -> !t\n"
                       "  stencil.store %0 to %b(<[0], [4]>) : !t to !f\n"
                       "  %1 = stencil.load %b : !f -> !t\n"
                       "  stencil.store %1 to %c(<[0], [4]>) : !t to !f\n"
                       "  return\n}";
    halocline_stencil *relay;
    double a[4] = {1, 2, 3, 4}, b[4], c[4];
    halocline_argument arguments[] = {ARRAY(a, 1, 4), ARRAY(b, 1, 4), ARRAY(c, 1, 4)};
    halocline_part half = {{0, 0, 0}, {2, 1, 1}};
    DONE(halocline_parse(&relay, text, NULL));
    REFUSED(halocline_launch(relay, SIZES(4, 1, 1), &half, arguments, 3, NULL), "on a part");
    DONE(halocline_launch(relay, SIZES(4, 1, 1), NULL, arguments, 3, NULL));
    EXPECT(c[3] == 4);
    halocline_free(relay);
}

static void steps_and_explanations(void) {
    halocline_stencil *many;
    double q[NK][NJ][NI + 1] = {0};
    halocline_argument arguments[] = {ARRAY(q, 3, NI + 1, NJ, NK), SCALAR(0.5)};
    const char *text;
    DONE(halocline_open(&many, "model.stencil", "--entry shift --steps 4 --pass-pipeline 'cse, cse'"));
    DONE(halocline_launch(many, domain, NULL, arguments, 2, NULL));
    EXPECT(q[0][0][0] == 2 && q[0][0][NI - 1] == 0.5);
    DONE(halocline_explain(many, domain, arguments, 2, &text));
    EXPECT(strstr(text, "shift on 9x6x5, for cpu"));
    halocline_free(many);
    REFUSED(halocline_open(&many, "model.stencil", "--schedule none.toml"), "cannot read none.toml");
    REFUSED(halocline_open(&many, "model.stencil", "--entry 'shift"), "quote");
}

int main(int argc, char **argv) {
    EXPECT(halocline_abi_version() == HALOCLINE_ABI_VERSION);
    DONE(halocline_open(&shift, "model.stencil", "--entry shift"));
    if (argc > 1) {
        shift_own_array((void *)(intptr_t)atoi(argv[1]));
    } else {
        threads();
        bad_programs();
        bad_arguments();
        strides_and_mode();
        steps_and_explanations();
        parts();
        parts_along_k();
        no_parts_if_results_are_read_back();
    }
    halocline_free(shift);
}
