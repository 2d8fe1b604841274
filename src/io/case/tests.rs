//! Tests that reading a window of the inputs gives the same values as cutting it from the whole
//! array.

use std::{fs, path::Path};

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::{
    Window,
    header::Header,
    window::{self, Packed},
};
use crate::{Program, ReadOptions, Source, io::netcdf};

const PROGRAM: &str = "stencil s(inout u, inout q[i, k, 3]: i16, inout on[j]: bool, dt) { 
    u = u[i+1] * dt
    q[0] = 1
    on = not on
}";

/// Large enough that a field exceeds `window::PIECE` elements, and so is read in several pieces.
const DOMAIN: [i64; 3] = [129, 131, 127];

fn program(inputs: Option<&Path>) -> Program {
    let options = ReadOptions {
        domain: Some(DOMAIN),
        inputs: inputs.map(Path::to_owned),
        ..ReadOptions::default()
    };
    Program::read(&Source::new("s.stencil", PROGRAM), &options).unwrap()
}

#[test]
fn windows_agree_with_the_whole_in_every_format() {
    let mut case = program(None).case().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let [fortran, c, archive, file] =
        ["f", "c", "a.npz", "a.nc"].map(|name| folder.path().join(name));
    case.results.push("dt".to_owned());
    for path in [&fortran, &c, &archive] {
        case.write(path).unwrap();
    }
    let (u, mut turned) = (&case.arrays[0], case.arrays[0].bytes().to_vec());
    let whole = window::whole(u.shape());
    let target = (&mut turned[..], &Packed::new(&whole, &[2, 1, 0]));
    window::copy((u.bytes(), &Packed::fortran(&whole)), target, &whole, 8);
    let header = Header {
        dtype: "=f8".to_owned(),
        fortran: false,
        shape: u.shape().to_vec(),
    };
    fs::write(c.join("u.npy"), [header.to_bytes(), turned].concat()).unwrap();
    let mut sources = vec![None, Some(&fortran), Some(&c), Some(&archive)];
    if netcdf::is_available() {
        case.write(&file).unwrap();
        sources.push(Some(&file));
    }

    let mut random = Pcg64Mcg::seed_from_u64(1);
    for source in sources {
        let program = program(source.map(|path| path.as_path()));
        assert!(program.case().unwrap().arrays == case.arrays, "{source:?}");
        for trial in 0..4 {
            let mut range = |&size: &usize| {
                let start = random.random_range(0..size);
                start..[start, size, random.random_range(start..size) + 1][trial.min(2)]
            };
            let shapes = case.arrays.iter().map(|array| array.shape());
            let windows: Vec<Window> = shapes
                .map(|shape| shape.iter().map(&mut range).collect())
                .collect();
            for (number, found) in program.inputs(&windows).unwrap().0.iter().enumerate() {
                let expected = case.fetch(number, &windows[number]).unwrap();
                assert!(*found == expected, "{source:?} in {:?}", windows[number]);
            }
        }
    }

    let short = fs::File::options()
        .write(true)
        .open(fortran.join("u.npy"))
        .unwrap();
    short.set_len(10_000).unwrap();
    let corner = [
        vec![0..1; 3],
        vec![0..1; 3],
        window::whole(&[1]),
        Vec::new(),
    ];
    let program = program(Some(&fortran));
    assert_eq!(
        program.inputs(&corner).err(),
        Some(program.case().err().unwrap())
    );
}

#[test]
fn a_cut_holds_the_elements_of_its_window() {
    let u = &program(None).case().unwrap().arrays[0];
    let cut = window::cut(u, &vec![2..4, 5..6, 7..9]).unwrap();
    let at = |i: usize, k: usize| u.elements::<f64>()[i + 130 * (5 + 131 * k)];
    assert_eq!(
        cut.elements::<f64>(),
        [at(2, 7), at(3, 7), at(2, 8), at(3, 8)]
    );
}
