//! Edge cases of each MLIR arithmetic operation, against precomputed values, on every target.

use crate::support::{Element, Field, Trial, halocline};

/// Runs each case on all `pairs` of operands, and compares with the case's expected results. A case
/// is MLIR that computes `%r` from `%a` and `%b`, or one operation, such as `arith.addi %a, %b`.
/// `types` names the operand type and the result type.
fn check<T, R>(types: [&str; 2], pairs: &[(T, T)], cases: &[(&str, &[R])])
where
    T: Element,
    R: Element + PartialEq + bytemuck::NoUninit,
{
    let (count, [from, to]) = (pairs.len(), types);
    let mut parameters = String::new();
    let mut stages = String::new();
    for (n, (body, _)) in cases.iter().enumerate() {
        parameters += &format!(", %out{n}: !out");
        let body = if body.contains("%r") {
            body.to_string()
        } else {
            format!("%r = {body} : {from}")
        };
        stages += &format!(
            "stencil.apply(%x = %left : !in, %y = %right : !in) outs (%out{n} : !out) {{
               %a = stencil.access %x[0] : !in
               %b = stencil.access %y[0] : !in
               {body}
               stencil.return %r : {to}
             }} to <[0], [{count}]>\n"
        );
    }
    let program = format!(
        "!in = !stencil.field<[0,{count}]x{from}>
         !out = !stencil.field<[0,{count}]x{to}>
         func.func @edges(%left: !in, %right: !in{parameters}) {{ {stages} return }}"
    );
    let (left, right): (Vec<T>, Vec<T>) = pairs.iter().copied().unzip();
    let trial = Trial::new(&program)
        .input("arg0", &Field::line(&left))
        .input("arg1", &Field::line(&right));
    let expect = |trial: Trial, (n, (_, expected)): (usize, &(&str, &[R]))| {
        trial.expect(&format!("arg{n}"), &Field::line(expected))
    };
    (2..).zip(cases).fold(trial.run(), expect);
}

const NAN: f64 = f64::NAN;
const INF: f64 = f64::INFINITY;

#[test]
fn integer_division_is_total() {
    let pairs: [(i8, i8); 5] = [(7, 2), (-7, 2), (7, -2), (5, 0), (-128, -1)];
    let cases: [(&str, &[i8]); 6] = [
        ("arith.divsi %a, %b", &[3, -3, -3, 0, -128]),
        ("arith.remsi %a, %b", &[1, -1, 1, 0, 0]),
        ("arith.floordivsi %a, %b", &[3, -4, -4, 0, -128]),
        ("arith.ceildivsi %a, %b", &[4, -3, -3, 0, -128]),
        ("arith.divui %a, %b", &[3, 124, 0, 0, 0]),
        ("arith.remui %a, %b", &[1, 1, 7, 0, -128]),
    ];
    check(["i8", "i8"], &pairs, &cases);
}

#[test]
fn integers_wrap_and_long_shifts_empty_them() {
    let pairs: [(i16, i16); 4] = [(32767, 1), (-8, 2), (-8, 16), (-32768, -1)];
    let cases: [(&str, &[i16]); 9] = [
        ("arith.addi %a, %b", &[-32768, -6, 8, 32767]),
        ("arith.muli %a, %b", &[32767, -16, -128, -32768]),
        ("arith.xori %a, %b", &[32766, -6, -24, 32767]),
        ("arith.shli %a, %b", &[-2, -32, 0, 0]),
        ("arith.shrsi %a, %b", &[16383, -2, -1, -1]),
        ("arith.shrui %a, %b", &[16383, 16382, 0, 0]),
        ("arith.minsi %a, %b", &[1, -8, -8, -32768]),
        ("arith.minui %a, %b", &[1, 2, 16, -32768]),
        ("math.absi %a", &[32767, 8, 8, -32768]),
    ];
    check(["i16", "i16"], &pairs, &cases);
}

#[test]
fn minimum_and_maximum_order_zeros_and_treat_nan_as_named() {
    let pairs = [
        (0.0, -0.0),
        (-0.0, 0.0),
        (NAN, 1.0),
        (2.0, NAN),
        (-INF, 3.0),
    ];
    let cases: [(&str, &[f64]); 4] = [
        ("arith.minimumf %a, %b", &[-0.0, -0.0, NAN, NAN, -INF]),
        ("arith.maximumf %a, %b", &[0.0, 0.0, NAN, NAN, 3.0]),
        ("arith.minnumf %a, %b", &[-0.0, -0.0, 1.0, 2.0, -INF]),
        ("arith.maxnumf %a, %b", &[0.0, 0.0, 1.0, 2.0, 3.0]),
    ];
    check(["f64", "f64"], &pairs, &cases);
}

#[test]
fn minimum_and_maximum_treat_nan_as_named_beside_a_converted_integer() {
    fn cases<T: Element + PartialEq + bytemuck::NoUninit>(ty: &str, nans: [T; 2], three: T) {
        for (name, result) in [
            ("minimumf", nans[0]),
            ("maximumf", nans[0]),
            ("minnumf", three),
            ("maxnumf", three),
        ] {
            let bodies = ["%a, %whole", "%whole, %a"].map(|operands| {
                format!(
                    "%integer = arith.fptosi %b : {ty} to i32
                     %whole = arith.sitofp %integer : i32 to {ty}
                     %r = arith.{name} {operands} : {ty}"
                )
            });
            let results = [result];
            let cases = bodies.each_ref().map(|body| (&body[..], &results[..]));
            // Run one point at a time, since with more the CPU's code would be vectorised.
            for nan in nans {
                check([ty, ty], &[(nan, three)], &cases);
            }
        }
    }
    // The second NaN of each pair is a signalling NaN.
    cases("f64", [NAN, f64::from_bits(0x7ff4 << 48)], 3.0);
    cases("f32", [f32::NAN, f32::from_bits(0x7fa0 << 16)], 3.0);
}

#[test]
fn rounding_keeps_signs_and_breaks_ties_as_named() {
    let pairs: [(f32, f32); 4] = [(2.5, -1.0), (-0.5, 4.0), (3.5, 2.0), (-1.25, -0.0)];
    let cases: [(&str, &[f32]); 7] = [
        ("math.round %a", &[3.0, -1.0, 4.0, -1.0]),
        ("math.roundeven %a", &[2.0, -0.0, 4.0, -1.0]),
        ("math.floor %a", &[2.0, -1.0, 3.0, -2.0]),
        ("math.ceil %a", &[3.0, -0.0, 4.0, -1.0]),
        ("math.trunc %a", &[2.0, -0.0, 3.0, -1.0]),
        ("math.copysign %a, %b", &[-2.5, 0.5, 3.5, -1.25]),
        ("arith.remf %a, %b", &[0.5, -0.5, 1.5, f32::NAN]),
    ];
    check(["f32", "f32"], &pairs, &cases);
}

#[test]
fn only_fma_is_fused() {
    let tiny = 2f64.powi(-30);
    let apart = "%p = arith.mulf %a, %a : f64\n%r = arith.addf %p, %b : f64";
    let cases: [(&str, &[f64]); 2] = [("math.fma %a, %a, %b", &[tiny * tiny]), (apart, &[0.0])];
    check(["f64", "f64"], &[(1.0 + tiny, -1.0 - 2.0 * tiny)], &cases);
}

#[test]
fn comparisons_of_floats_follow_their_predicates() {
    let pairs = [(1.0, 2.0), (0.0, -0.0), (INF, 2.0), (NAN, 2.0)];
    let (t, f) = (true, false);
    let cases: [(&str, &[bool]); 12] = [
        ("arith.cmpf oeq, %a, %b", &[f, t, f, f]),
        ("arith.cmpf oge, %a, %b", &[f, t, t, f]),
        ("arith.cmpf olt, %a, %b", &[t, f, f, f]),
        ("arith.cmpf one, %a, %b", &[t, f, t, f]),
        ("arith.cmpf ord, %a, %b", &[t, t, t, f]),
        ("arith.cmpf ueq, %a, %b", &[f, t, f, t]),
        ("arith.cmpf ugt, %a, %b", &[f, f, t, t]),
        ("arith.cmpf ule, %a, %b", &[t, t, f, t]),
        ("arith.cmpf une, %a, %b", &[t, f, t, t]),
        ("arith.cmpf uno, %a, %b", &[f, f, f, t]),
        ("math.isinf %a", &[f, f, t, f]),
        ("math.isfinite %a", &[t, t, f, f]),
    ];
    check(["f64", "i1"], &pairs, &cases);
}

#[test]
fn true_is_one_unsigned_and_minus_one_signed() {
    let (t, f) = (true, false);
    let cases: [(&str, &[bool]); 4] = [
        ("arith.cmpi slt, %a, %b", &[f, t, f]),
        ("arith.cmpi ult, %a, %b", &[t, f, f]),
        ("arith.cmpi uge, %a, %b", &[f, t, t]),
        ("arith.addi %a, %b", &[t, t, f]),
    ];
    check(["i1", "i1"], &[(f, t), (t, f), (t, t)], &cases);
}

#[test]
fn casts_to_integers_saturate() {
    let pairs = [-2.9, 3e9, 5e9, -INF, NAN].map(|value| (value, 0.0));
    let cases: [(&str, &[i32]); 2] = [
        (
            "%r = arith.fptosi %a : f64 to i32",
            &[-2, i32::MAX, i32::MAX, i32::MIN, 0],
        ),
        (
            "%r = arith.fptoui %a : f64 to i32",
            &[0, -1_294_967_296, -1, 0, 0],
        ),
    ];
    check(["f64", "i32"], &pairs, &cases);
}

#[test]
fn casts_from_integers_mind_the_sign() {
    let narrowed = "%n = arith.trunci %a : i32 to i8\n%w = arith.extui %n : i8 to i64\n\
                    %r = arith.sitofp %w : i64 to f32";
    let cases: [(&str, &[f32]); 4] = [
        (
            "%r = arith.sitofp %a : i32 to f32",
            &[-1.0, 1_065_353_216.0],
        ),
        (
            "%r = arith.uitofp %a : i32 to f32",
            &[4_294_967_296.0, 1_065_353_216.0],
        ),
        ("%r = arith.bitcast %a : i32 to f32", &[f32::NAN, 1.0]),
        (narrowed, &[255.0, 0.0]),
    ];
    check(["i32", "f32"], &[(-1, 0), (0x3f80_0000, 0)], &cases);
}

#[test]
fn each_point_loops_as_often_as_it_needs() {
    let fibonacci = "%zero = arith.constant 0 : i64
        %one = arith.constant 1 : i64
        %r, %next = scf.for %n = %zero to %a step %one iter_args(%p = %zero, %q = %one) -> (i64, i64) : i64 {
          %sum = arith.addi %p, %q : i64
          scf.yield %q, %sum : i64, i64
        }";
    let euclid = "%zero = arith.constant 0 : i64
        %r, %rest = scf.while (%p = %a, %q = %b) : (i64, i64) -> (i64, i64) {
          %go = arith.cmpi ne, %q, %zero : i64
          scf.condition(%go) %p, %q : i64, i64
        } do {
        ^round(%p: i64, %q: i64):
          %m = arith.remsi %p, %q : i64
          scf.yield %q, %m : i64, i64
        }";
    let cases: [(&str, &[i64]); 2] = [(fibonacci, &[144, 0, 13, 10946]), (euclid, &[6, 5, 7, 1])];
    check(
        ["i64", "i64"],
        &[(12i64, 18), (0, 5), (7, 0), (21, 13)],
        &cases,
    );
}

#[test]
fn a_choice_between_minus_one_and_minus_zero_keeps_the_sign() {
    let program = "stencil s(in a, out r) { r = if a > 0.5 then -1 else -0.0 }";
    for precision in ["--precision=f32", "--precision=f64"] {
        Trial::new(program)
            .flags(&["--check", "--domain=9x3x2", precision])
            .run();
        let ptx = halocline(
            &["compile", "-", "--target=cuda", "--emit=ptx", precision],
            program,
        )
        .success();
        assert!(ptx.contains("selp.b") && !ptx.contains("selp.f"));
    }
}

#[test]
fn a_choice_between_minus_one_and_zero_gains_no_sign() {
    let program = "stencil s(in a, out r) { r = if a > 0.5 then -1 else 0 }";
    for precision in ["--precision=f32", "--precision=f64"] {
        Trial::new(program)
            .flags(&["--check", "--domain=9x3x2", precision])
            .run();
    }
}
