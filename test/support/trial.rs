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

/// A program in any syntax, with its inputs and flags. Without inputs, they are random.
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

    /// The path of a file in the folder of inputs.
    pub fn input_file(&self, name: &str) -> PathBuf {
        let inputs = self.folder.path().join("inputs");
        fs::create_dir_all(&inputs).unwrap();
        inputs.join(name)
    }

    /// The folder that a target's outputs go to.
    pub fn outputs(&self, target: &str) -> PathBuf {
        self.folder.path().join(target)
    }

    /// Runs it on one target, however that ends.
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

    /// Runs it on every target. Panics unless each succeeds.
    #[track_caller]
    pub fn run(self) -> Self {
        for target in targets() {
            self.attempt(target).success();
        }
        self
    }

    /// A field that the run on `target` stored to.
    pub fn output<T: Element>(&self, target: &str, name: &str) -> Field<T> {
        Field::read(&self.outputs(target).join(format!("{name}.npy")))
    }

    /// Panics unless every target left these very bits in the field.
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
