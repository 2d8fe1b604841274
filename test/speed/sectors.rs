//! Partial writes of 32-byte sectors on CUDA. Where a row's stores fill only part of a sector, the
//! kernel first fetches that sector, by an atomic OR with 0.

use itertools::{Itertools, iproduct};
use serde_json::Value;

use crate::support::{halocline, has_gpu};

const HALO_OF_FOUR: &str = "!f = !stencil.field<[-4,68]x[-4,12]xf64>
    !t = !stencil.temp<?x?xf64>
    func.func @copy(%a: !f, %r: !f) {
      %t = stencil.load %a : !f -> !t
      %u = stencil.apply(%x = %t : !t) -> (!t) {
        %v = stencil.access %x[0, 1] : !t
        stencil.return %v : f64
      }
      stencil.store %u to %r(<[0, 0], [64, 8]>) : !t to !f
      return
    }";

/// Counts the instructions in a program's PTX that fetch a sector before a store to it.
fn fetches(program: &str, flags: &str) -> usize {
    let command = "compile - --target=cuda --emit=ptx --pass-pipeline=stencil-optimize{tile=1,1,1}";
    let words = command.split(' ').chain(flags.split(' ')).collect_vec();
    let ptx = halocline(&words, program).success();
    ptx.matches("red.global.or.b32").count()
}

#[test]
fn only_rows_that_may_end_within_a_sector_fetch_it() {
    let two = "stencil s(in a, out r, out q) { r = a[i+1]; q = a[i-1] }";
    assert_eq!(fetches(two, "--domain=64x8x20"), 0);
    assert_eq!(fetches(two, "--domain=63x8x20"), 2);
    assert_eq!(fetches(two, "--domain=64x8x20 --layout=c"), 0);
    assert_eq!(fetches(two, "--domain=64x8x22 --layout=c"), 0);
    let leaves_a_level = "stencil s(in a, inout r) { at k in 1.. { r = a } }";
    assert_eq!(fetches(leaves_a_level, "--domain=64x8x22 --layout=c"), 1);

    assert_eq!(fetches(HALO_OF_FOUR, "--layout=fortran --precision=f64"), 0);
    assert_eq!(fetches(HALO_OF_FOUR, "--layout=fortran --precision=f32"), 1);
    assert_eq!(fetches(HALO_OF_FOUR, "--layout=padded --precision=f32"), 0);

    let loaded_anyway = "stencil s(in a, inout r) { r = r + a }";
    assert_eq!(fetches(loaded_anyway, "--domain=63x8x20"), 0);
    let narrower_than_a_word = "stencil s(in a, out r: bool) { r = a > 0 }";
    assert_eq!(fetches(narrower_than_a_word, "--domain=63x8x20"), 0);
}

#[test]
fn fetching_a_sector_changes_no_bit() {
    let odd_rows = "stencil s(in a, out r, out q) { r = a[i+1] - a[k-1]; q = -a[j+1] }";
    let programs = [(odd_rows, " --domain=37x9x21"), (HALO_OF_FOUR, "")];
    let cases = iproduct!(programs, ["padded", "fortran", "c"], ["f32", "f64"]);
    for ((program, domain), layout, precision) in cases.filter(|_| has_gpu()) {
        let flags = format!(
            "bench - --json --target=cuda --layout={layout} --precision={precision}{domain}"
        );
        let report = halocline(&flags.split(' ').collect_vec(), program).success();
        let report: Value = serde_json::from_str(&report).unwrap();
        assert_eq!(report[0]["checked"], true, "{flags}");
    }
}
