//! The header of a `.npy` file.
//!
//! The header is a Python literal, but this parser accepts only the form that numeric arrays use. A
//! general parser would let a malformed file drive unbounded recursion, backtracking and unchecked
//! size arithmetic.

use std::io::{self, Read};

const MAGIC: &[u8] = b"\x93NUMPY";

/// The longest header accepted. NumPy's own limit is 10,000 bytes.
const MAX_BYTES: u32 = u16::MAX as u32;

/// A written header is padded so that the values start at a multiple of this many bytes.
const ALIGNMENT: usize = 64;

pub struct Header {
    /// NumPy's dtype string, such as `<f8`.
    pub dtype: String,
    pub fortran: bool,
    pub shape: Vec<usize>,
}

impl Header {
    pub fn read(file: &mut impl Read) -> io::Result<Self> {
        let mut fill = |bytes: &mut [u8]| {
            file.read_exact(bytes).map_err(|why| match why.kind() {
                io::ErrorKind::UnexpectedEof => io::Error::other("it ends within its header"),
                _ => why,
            })
        };
        let (mut start, mut length) = ([0; 8], [0; 4]);
        fill(&mut start)?;
        match start.strip_prefix(MAGIC) {
            Some([1, 0]) => fill(&mut length[..2]),
            Some([2 | 3, 0]) => fill(&mut length),
            Some(_) => Err(io::Error::other("its version is none of 1, 2 and 3")),
            None => Err(io::Error::other("it does not start as one")),
        }?;
        let length = u32::from_le_bytes(length);
        if length > MAX_BYTES {
            let excess = format!("its header is longer than {MAX_BYTES} bytes");
            return Err(io::Error::other(excess));
        }
        let mut text = vec![0; length as usize];
        fill(&mut text)?;
        Self::parse(&String::from_utf8_lossy(&text).replace('"', "'")).ok_or_else(|| {
            io::Error::other("its header does not state a dtype, an order and a shape")
        })
    }

    fn parse(text: &str) -> Option<Self> {
        let value = |key: &str| {
            let (_, rest) = text.split_once(&format!("'{key}'"))?;
            rest.trim_start().strip_prefix(':').map(str::trim_start)
        };
        let dtype = match value("descr")?.split_at_checked(1)? {
            ("'", code) => code.split_once('\'')?.0,
            ("[", _) => "of a record",
            _ => return None,
        };
        let fortran = match value("fortran_order")?.split([',', '}']).next()?.trim() {
            "True" => true,
            "False" => false,
            _ => return None,
        };
        let (sizes, _) = value("shape")?.strip_prefix('(')?.split_once(')')?;
        // Python 2 wrote an `L` after a size.
        let size = |text: &str| text.trim().trim_end_matches('L').parse().ok();
        let shape = sizes.trim().split_terminator(',').map(size);
        Some(Self {
            dtype: dtype.to_owned(),
            fortran,
            shape: shape.collect::<Option<_>>()?,
        })
    }

    /// Serialises the header in version 1.0 of the `.npy` format.
    pub fn to_bytes(&self) -> Vec<u8> {
        let (dtype, order) = (&self.dtype, if self.fortran { "True" } else { "False" });
        let sizes: String = self.shape.iter().map(|size| format!("{size}, ")).collect();
        let text =
            format!("{{'descr': '{dtype}', 'fortran_order': {order}, 'shape': ({sizes}), }}");
        let before = MAGIC.len() + 4;
        let length = (before + text.len() + 1).next_multiple_of(ALIGNMENT) - before;
        let text = format!("{text:0$}\n", length - 1);
        [
            MAGIC,
            &[1, 0],
            &(length as u16).to_le_bytes(),
            text.as_bytes(),
        ]
        .concat()
    }
}
