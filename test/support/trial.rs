//! End-to-end runs of a program on given arrays.
//!
//! ```ignore
//! Trial::new(PROGRAM)
//!     .input("arg0", &Field::line(&[1.0, 2.0]))
//!     .scalar("arg2", 0.5)
//!     .run()
//!     .expect("arg1", &Field::line(&[0.5, 1.0]));
//! ```

use std::{fs, path::PathBuf};

use serde_json::{Map, Value};
use tempfile::TempDir;

use super::{Element, Field, Finished, halocline, targets};

/// A test run of a program in any supported syntax, with its inputs and flags. If no input is
/// given, `halocline run` draws random ones.
pub struct Trial {
    text: String,
    folder: TempDir,
    scalars: Map<String, Value>,
    flags: Vec<String>,
}

impl Trial {
    pub fn new(text: &str) -> Self {
        Self {
            text: text.to_owned(),
            folder: tempfile::tempdir().unwrap(),
            scalars: Map::new(),
            flags: Vec::new(),
        }
    }

    pub fn input<T: Element>(self, name: &str, field: &Field<T>) -> Self {
        field.write(&self.input_file(&format!("{name}.npy")));
        self
    }

    pub fn scalar(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.scalars.insert(name.to_owned(), value.into());
        let text = serde_json::to_string(&self.scalars).unwrap();
        fs::write(self.input_file("scalars.json"), text).unwrap();
        self
    }

    /// Adds arguments of `halocline run`, such as `["--domain", "8x8x8"]`.
    pub fn flags(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(|&flag| flag.to_owned()));
        self
    }

    /// The path of the file `name` in the folder of inputs. Creates that folder, after which the
    /// run no longer uses random inputs.
    pub fn input_file(&self, name: &str) -> PathBuf {
        let inputs = self.folder.path().join("inputs");
        fs::create_dir_all(&inputs).unwrap();
        inputs.join(name)
    }

    /// The folder that a target's outputs go to.
    pub fn outputs(&self, target: &str) -> PathBuf {
        self.folder.path().join(target)
    }

    /// Runs the program on one target, and returns the outcome without checking it.
    pub fn attempt(&self, target: &str) -> Finished {
        let (inputs, outputs) = (self.folder.path().join("inputs"), self.outputs(target));
        let mut arguments = vec!["run", "-", "--target", target];
        arguments.extend(["--outputs", outputs.to_str().unwrap()]);
        if inputs.exists() {
            arguments.extend(["--inputs", inputs.to_str().unwrap()]);
        }
        arguments.extend(self.flags.iter().map(String::as_str));
        halocline(&arguments, &self.text)
    }

    /// Runs the program on every available target. Panics unless each run succeeds.
    #[track_caller]
    pub fn run(self) -> Self {
        for target in targets() {
            self.attempt(target).success();
        }
        self
    }

    /// Reads the output field `name` that the run on `target` wrote.
    pub fn output<T: Element>(&self, target: &str, name: &str) -> Field<T> {
        Field::read(&self.outputs(target).join(format!("{name}.npy")))
    }

    /// Panics unless the output field `name` has exactly the bits of `expected`, on every target.
    #[track_caller]
    pub fn expect<T>(self, name: &str, expected: &Field<T>) -> Self
    where
        T: Element + PartialEq + bytemuck::NoUninit,
    {
        for target in targets() {
            let context = format!("`{name}` on {target}");
            self.output(target, name).assert_same(expected, &context);
        }
        self
    }
}
