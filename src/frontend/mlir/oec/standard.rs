//! Maps the standard dialect of 2020 to the current `arith` and `math` dialects.

use halocline_core::{diagnostic::Result, element::Scalar};
use halocline_dialects::ir::{
    Attribute, Context,
    ops::{arith, math},
};

use super::syntax::{self, Operation};

/// Operations that moved to `arith` and kept their names.
const ARITH: &str = "addf subf mulf divf remf negf addi subi muli select trunci index_cast \
                     sitofp uitofp fptosi fptoui bitcast constant cmpf cmpi";

/// Operations that moved to `math` and kept their names.
const MATH: &str = "absf copysign sqrt rsqrt powf exp exp2 expm1 log log2 log10 log1p \
                    sin cos tanh atan atan2";

const RENAMED: [(&str, &str); 21] = [
    ("and", arith::ANDI),
    ("or", arith::ORI),
    ("xor", arith::XORI),
    ("divi_signed", arith::DIVSI),
    ("divi_unsigned", arith::DIVUI),
    ("remi_signed", arith::REMSI),
    ("remi_unsigned", arith::REMUI),
    ("ceildivi_signed", arith::CEILDIVSI),
    ("floordivi_signed", arith::FLOORDIVSI),
    ("shift_left", arith::SHLI),
    ("shift_right_signed", arith::SHRSI),
    ("shift_right_unsigned", arith::SHRUI),
    ("sexti", arith::EXTSI),
    ("zexti", arith::EXTUI),
    ("fpext", arith::EXTF),
    ("fptrunc", arith::TRUNCF),
    ("minf", arith::MINIMUMF),
    ("maxf", arith::MAXIMUMF),
    ("ceilf", math::CEIL),
    ("floorf", math::FLOOR),
    ("fmaf", math::FMA),
];

/// The comparison predicates in the order of their enum values, which are the same in current MLIR.
const FLOAT_PREDICATES: &str = "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true";
const INTEGER_PREDICATES: &str = "eq ne slt sle sgt sge ult ule ugt uge";

/// The current name of a standard-dialect operation: `arith.andi` for `and`.
pub fn successor(name: &str) -> Option<String> {
    let name = name.strip_prefix("math.").unwrap_or(name);
    let moved = |(dialect, names): (&str, &str)| {
        let mut names = names.split_whitespace();
        names
            .any(|n| n == name)
            .then(|| format!("{dialect}.{name}"))
    };
    let renamed = RENAMED.iter().find(|pair| pair.0 == name);
    let renamed = renamed.map(|pair| pair.1.to_owned());
    renamed.or_else(|| {
        [("arith", ARITH), ("math", MATH)]
            .into_iter()
            .find_map(moved)
    })
}

/// The number of the predicate of a `cmpf` or a `cmpi`.
pub fn predicate(op: &Operation) -> Result<i64> {
    let names = match op.kind() {
        "cmpf" => FLOAT_PREDICATES,
        _ => INTEGER_PREDICATES,
    };
    let number = op.integer("predicate").ok();
    let name = op.text("predicate").ok();
    let mut known = (0..).zip(names.split(' '));
    let found = known.find(|&(n, known)| Some(n) == number || Some(known) == name);
    let refusal = || op.error(format!("needs one of the predicates {names}"));
    found.map(|(number, _)| number).ok_or_else(refusal)
}

/// The value of a `constant`.
pub fn constant<'a>(context: Context<'a>, op: &Operation) -> Result<Attribute<'a>> {
    let (Some(syntax::Attribute::Literal(token)), &[syntax::Type::Scalar(scalar)]) =
        (op.attribute("value"), &op.result_types[..])
    else {
        return Err(op.error("needs a number and its type"));
    };
    let bits = token.text.strip_prefix("0x");
    let bits = bits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
    let value = if scalar.is_float() {
        let value = match (bits, scalar) {
            (Some(bits), Scalar::F64) => Some(f64::from_bits(bits)),
            (Some(bits), _) => u32::try_from(bits).ok().map(|b| f32::from_bits(b).into()),
            (None, _) => token.text.parse().ok(),
        };
        value.map(|value| context.float(value, scalar))
    } else {
        let truth = token.text.parse::<bool>().ok().map(i128::from);
        let value = truth.or(bits.map(i128::from)).or(token.text.parse().ok());
        // MLIR's integers are signless, so accept both the signed and the unsigned range.
        let fitting = -(1 << (scalar.bits() - 1))..1 << scalar.bits();
        let value = value.filter(|value| fitting.contains(value));
        value.map(|value| context.integer(value as i64, scalar))
    };
    value.ok_or_else(|| token.error(format!("`{}` is no value of type {scalar}", token.text)))
}
