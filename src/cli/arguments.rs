//! The options that several commands share.

use clap::{Args, ValueEnum};
use halocline_dialects::{geometry::Point, ir::Scalar};
use itertools::Itertools;

use crate::read::{MAX_EXTENT, ReadOptions};

/// Which program to read, and for what domain.
#[derive(Args)]
pub struct Reading {
    /// The number of points along i, j and k
    #[arg(long, value_name = "IxJxK", value_parser = domain)]
    domain: Option<Point>,
    /// The type of every float, in place of the program's own
    #[arg(long)]
    precision: Option<Precision>,
    /// The program to take, if the file holds several
    #[arg(long, value_name = "NAME")]
    entry: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Precision {
    F32,
    F64,
}

impl Reading {
    pub fn options(&self) -> ReadOptions {
        ReadOptions {
            entry: self.entry.clone(),
            domain: self.domain,
            precision: self.precision.map(|precision| match precision {
                Precision::F32 => Scalar::F32,
                Precision::F64 => Scalar::F64,
            }),
        }
    }
}

fn domain(text: &str) -> Result<Point, String> {
    let sizes = text.split(['x', 'X', ',']).map(|size| {
        let size = size.trim().parse().ok();
        size.filter(|size| (1..=MAX_EXTENT).contains(size))
    });
    match sizes.collect_array() {
        Some([Some(i), Some(j), Some(k)]) => Ok([i, j, k]),
        _ => Err(format!(
            "expected three whole numbers from 1 to {MAX_EXTENT}, as in 512x512x80"
        )),
    }
}
