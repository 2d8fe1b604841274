//! The `.npy`, `.npz` and `scalars.json` files that `halocline run` reads and writes.

use std::{
    fs,
    io::{self, Write},
};

use zip::{CompressionMethod, ZipArchive, ZipWriter, write::SimpleFileOptions};

use crate::support::{Field, Trial, halocline};

/// A program that copies the 2 x 3 field `arg0` to `arg1`, except for the row j = 0.
fn copy(element: &str) -> Trial {
    Trial::new(&format!(
        "!f = !stencil.field<[0,2]x[0,3]x{element}>
         func.func @copy(%from: !f, %to: !f) {{
           %t = stencil.load %from : !f -> !stencil.temp<?x?x{element}>
           stencil.store %t to %to(<[0, 1], [2, 3]>) : !stencil.temp<?x?x{element}> to !f
           return
         }}"
    ))
}

/// The bytes of a `.npy` file of shape (2, 3), built without a library so that any header can be
/// tested. `fortran` is the header's `fortran_order`: `True` or `False`.
fn npy(version: u8, dtype: &str, fortran: &str, values: &[u8]) -> Vec<u8> {
    shaped(version, dtype, fortran, "(2, 3)", values)
}

fn shaped(version: u8, dtype: &str, fortran: &str, shape: &str, values: &[u8]) -> Vec<u8> {
    let header =
        format!("{{'descr': '{dtype}', 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
    let length = (header.len() as u32).to_le_bytes();
    let length = &length[..if version == 1 { 2 } else { 4 }];
    [
        b"\x93NUMPY",
        &[version, 0][..],
        length,
        header.as_bytes(),
        values,
    ]
    .concat()
}

fn with_file(trial: Trial, bytes: &[u8]) -> Trial {
    fs::write(trial.input_file("arg0.npy"), bytes).unwrap();
    trial
}

#[test]
fn arrays_come_in_any_order_version_and_exact_dtype() {
    let (rows, columns) = ([1i8, 2, 3, 4, 5, -6], [1i8, 4, 2, 5, 3, -6]);
    let halves = [0x3c00u16, 0x4000, 0x4200, 0x4400, 0x4500, 0xc600];
    let files = [
        npy(
            1,
            "<f8",
            "False",
            &rows.map(|n| f64::from(n).to_le_bytes()).concat(),
        ),
        npy(
            2,
            ">f8",
            "True",
            &columns.map(|n| f64::from(n).to_be_bytes()).concat(),
        ),
        npy(
            3,
            ">f4",
            "False",
            &rows.map(|n| f32::from(n).to_be_bytes()).concat(),
        ),
        npy(1, "<f2", "False", &halves.map(u16::to_le_bytes).concat()),
        npy(
            1,
            "<i8",
            "True",
            &columns.map(|n| i64::from(n).to_le_bytes()).concat(),
        ),
        npy(1, "|i1", "False", &rows.map(|n| n as u8)),
    ];
    for file in files {
        let trial = with_file(copy("f64"), &file);
        trial.attempt("interp").success();
        // `arg1` has no input file, so it starts as zeros, and its row j = 0 stays so.
        let expected = [0.0, 0.0, 2.0, 5.0, 3.0, -6.0];
        assert_eq!(trial.output::<f64>("interp", "arg1").values, expected);
        assert!(!trial.outputs("interp").join("arg0.npy").exists());
    }
}

#[test]
fn floats_are_rounded_only_on_request() {
    let tenths = Field::from_fn([2, 3], |_| 0.1f64);
    let trial = copy("f32").input("arg0", &tenths);
    let phrases = ["arg0.npy holds float64", "but float32", "`--precision f32`"];
    trial.attempt("interp").refusal(1, &phrases);
    let expected = Field::from_fn([2, 3], |[_, j]| if j == 0 { 0.0 } else { 0.1f32 });
    trial
        .flags(&["--precision", "f32"])
        .run()
        .expect("arg1", &expected);
}

#[test]
fn an_unfit_array_is_refused_by_name_and_nothing_is_written() {
    let refused = |trial: Trial, phrase| {
        trial.attempt("interp").refusal(1, &["arg0.npy", phrase]);
        assert!(!trial.outputs("interp").exists());
    };
    let turned = copy("f64").input("arg0", &Field::from_fn([3, 2], |_| 0.0));
    refused(
        turned,
        "of shape (3, 2), but float64 of shape (2, 3) is needed",
    );
    let large = copy("i8").input("arg0", &Field::from_fn([2, 3], |[i, _]| 300 * i as i64));
    refused(large, "its value 300 does not convert exactly");
    let floats = copy("i32").input("arg0", &Field::from_fn([2, 3], |_| 0.0));
    refused(floats, "but int32");
    let absent = copy("f64").input("arg1", &Field::from_fn([2, 3], |_| 0.0));
    refused(absent, "the input `arg0` is missing");
    refused(
        with_file(copy("f64"), &npy(1, "<c16", "False", &[0; 96])),
        "<c16",
    );
    refused(
        with_file(copy("f64"), &npy(1, "<f8", "False", &[0; 47])),
        "cut short",
    );
    refused(with_file(copy("f64"), b"1, 2, 3"), "not a valid .npy file");
}

#[test]
fn scalars_must_be_there_and_fit_their_types() {
    let program = "func.func @fill(%out: !stencil.field<[0,1]xi8>, %n: i8) {
          stencil.apply(%m = %n : i8) outs (%out : !stencil.field<[0,1]xi8>) {
            stencil.return %m : i8
          } to <[0], [1]>
          return
        }";
    let attempt = |name, value: f64| Trial::new(program).scalar(name, value).attempt("interp");
    attempt("n", 1.0).refusal(1, &["`arg1` is missing from", "scalars.json"]);
    attempt("arg1", 1.5).refusal(1, &["the value 1.5", "type i8"]);
    attempt("arg1", 128.0).refusal(1, &["the value 128.0", "type i8"]);
    let trial = Trial::new(program).scalar("arg1", -3.0);
    trial.run().expect("arg0", &Field::line(&[-3i8]));
}

#[test]
fn random_inputs_vary_and_are_the_same_in_every_run() {
    let first = copy("f64").run().output::<f64>("interp", "arg1");
    assert!(first.values.windows(2).all(|pair| pair[0] != pair[1]));
    assert!(first.values.iter().all(|x| (0.25..1.0).contains(&x.abs())));
    copy("f64").run().expect("arg1", &first);
}

#[test]
fn a_stencil_file_takes_its_domain_from_the_arrays() {
    let squares = Field::from_fn([5, 2, 3], |[i, _, _]| (i * i) as f64);
    let odd_numbers = Field::from_fn([4, 2, 3], |[i, _, _]| (2 * i + 1) as f64);
    Trial::new("stencil slope(in u, out du) { du = u[i+1] - u }")
        .input("u", &squares)
        .run()
        .expect("du", &odd_numbers);
}

#[test]
fn scalars_may_be_infinite_or_nan() {
    let program = "stencil s(out u[i], a: f64, b: f64, c: f64) { u = if c != c then a - b else 0 }";
    let trial = Trial::new(program).flags(&["--domain", "1x1x1"]);
    let text = r#"{"a": "inf", "b": -Infinity, "c": NaN, "unused": [NaN]}"#;
    fs::write(trial.input_file("scalars.json"), text).unwrap();
    trial.run().expect("u", &Field::line(&[f64::INFINITY]));
}

#[test]
fn a_header_cannot_ask_for_too_much() {
    let endless = b"\x93NUMPY\x02\0\xff\xff\xff\xff";
    with_file(copy("f64"), endless)
        .attempt("interp")
        .refusal(1, &["header is longer"]);
    let huge = shaped(1, "<f8", "True", "(4294967296, 4294967296)", &[]);
    with_file(copy("f64"), &huge)
        .attempt("interp")
        .refusal(1, &["shape (2, 3) is needed"]);
}

#[test]
fn archives_are_read_and_written() {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["case.npz", "results.npz", "v.npy"].map(|name| folder.path().join(name));
    let [case, results, unpacked] = paths.each_ref().map(|path| path.to_str().unwrap());
    let run = || {
        let words = ["run", "-", "--inputs", case, "--outputs", results];
        halocline(
            &words,
            "stencil s(in u[i, j], out v[i, j], dt: f64) { v = u * dt }",
        )
    };
    for method in [CompressionMethod::Deflated, CompressionMethod::Stored] {
        let mut archive = ZipWriter::new(fs::File::create(case).unwrap());
        let u = npy(1, "|i1", "True", b"ABCDEF");
        let dt = shaped(1, "<f8", "False", "()", &0.5f64.to_le_bytes());
        for (name, bytes) in [("u.npy", u), ("dt.npy", dt)] {
            let options = SimpleFileOptions::default().compression_method(method);
            archive.start_file(name, options).unwrap();
            archive.write_all(&bytes).unwrap();
        }
        archive.finish().unwrap();
        run().success();
        let mut archive = ZipArchive::new(fs::File::open(results).unwrap()).unwrap();
        let mut file = fs::File::create(unpacked).unwrap();
        io::copy(&mut archive.by_name("v.npy").unwrap(), &mut file).unwrap();
        let halves = [32.5, 33.0, 33.5, 34.0, 34.5, 35.0];
        assert_eq!(Field::<f64>::read(&paths[2]).values, halves);
    }
    let mut damaged = fs::read(case).unwrap();
    let values = damaged.windows(6).position(|bytes| bytes == b"ABCDEF");
    damaged[values.unwrap()] = 0;
    fs::write(case, damaged).unwrap();
    run().refusal(1, &["case.npz/u.npy", "checksum"]);
}
