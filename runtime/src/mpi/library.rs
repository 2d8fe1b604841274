//! The few functions of MPI that we call, from a library that is loaded at run time.

use std::{
    ffi::{c_int, c_void},
    ptr,
};

use halocline_core::{
    diagnostic::{Diagnostic, Result},
    os::library::{Visibility, load_first},
};
use libloading::Library;

/// An MPI handle. It is a pointer in Open MPI and in the standard ABI. In MPICH it is an `int`,
/// which is passed in the low bits of the same word.
type Handle = usize;

/// The values of the constants that we use, which differ from one ABI to another.
#[derive(Clone, Copy)]
struct Abi {
    world: Handle,
    byte: Handle,
    no_status: Handle,
    thread_funneled: c_int,
}

type Transfer =
    unsafe extern "C" fn(*mut u8, c_int, Handle, c_int, c_int, Handle, *mut Handle) -> c_int;
type Gather =
    unsafe extern "C" fn(*const u8, c_int, Handle, *mut u8, c_int, Handle, Handle) -> c_int;

/// An initialised MPI library. MPI's default error handler aborts the job, so return codes are not
/// checked.
pub struct Mpi {
    pub rank: usize,
    pub size: usize,
    abi: Abi,
    send: Transfer,
    receive: Transfer,
    wait: unsafe extern "C" fn(*mut Handle, Handle) -> c_int,
    all_gather: Gather,
    abort: unsafe extern "C" fn(Handle, c_int) -> c_int,
    finalize: unsafe extern "C" fn() -> c_int,
}

/// The requests of non-blocking transfers that are in progress. Dropping this waits for them.
struct Pending<'m>(&'m Mpi, Vec<Handle>);

impl Abi {
    /// The ABI of MPICH, Intel MPI, MVAPICH and Cray MPICH.
    const MPICH: Self = Self {
        world: 0x4400_0000,
        byte: 0x4c00_010d,
        no_status: 1,
        thread_funneled: 1,
    };

    /// Version 1 of the ABI that MPI 5.0 defines.
    const STANDARD: Self = Self {
        world: 0x101,
        byte: 0x247,
        no_status: 0,
        thread_funneled: 1024,
    };

    /// Detects a library's ABI, or returns `None` if it is unknown. Guessing is not safe: a call
    /// with the handles of another ABI would crash.
    fn of(library: &Library) -> Option<Self> {
        type Version = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
        // SAFETY: nothing is read at the address.
        let address =
            |name: &[u8]| Some(*unsafe { library.get::<*mut c_void>(name) }.ok()? as Handle);
        // A library with a non-standard ABI may also export `MPI_Abi_get_version`, and reports -1.
        let mut major = -1;
        // SAFETY: `Version` is the function's type, and the standard allows the call before
        // `MPI_Init`.
        let _ = unsafe {
            library
                .get::<Version>(b"MPI_Abi_get_version")
                .map(|ask| ask(&mut major, &mut 0))
        };
        if major >= 0 {
            return (major == 1).then_some(Self::STANDARD);
        }
        if let Some(world) = address(b"ompi_mpi_comm_world") {
            let byte = address(b"ompi_mpi_byte")?;
            return Some(Self {
                world,
                byte,
                no_status: 0,
                thread_funneled: 1,
            });
        }
        // These two symbols, which MPICH's `mpi.h` refers to, identify its ABI. MPICH's drafts of
        // the standard ABI use constants in their place.
        address(b"MPIR_Dup_fn")
            .and(address(b"MPI_UNWEIGHTED"))
            .and(Some(Self::MPICH))
    }
}

impl Mpi {
    /// Loads the first of these libraries that can be found, and initialises MPI.
    pub fn open(names: &[&str]) -> Result<Self> {
        // Open MPI's plugins look for its symbols globally.
        let (name, library) = load_first(names, Visibility::Global)
            .map_err(|why| Diagnostic::new(format!("cannot load MPI: {why}")))?;
        let abi = Abi::of(&library).ok_or_else(|| {
            Diagnostic::new(format!("{name} is no MPI library of a known ABI"))
                .note("those are Open MPI's, MPICH's, and the standard ABI of MPI 5.0")
        })?;
        // SAFETY: `abi` was detected from this library, which is never unloaded.
        unsafe { Self::join(Box::leak(Box::new(library)), abi) }
            .map_err(|why| Diagnostic::new(format!("{name} is not MPI: {why}")))
    }

    /// Calls `MPI_Init_thread`, and looks up the other functions.
    ///
    /// # Safety
    /// The library must have this ABI.
    unsafe fn join(
        library: &'static Library,
        abi: Abi,
    ) -> std::result::Result<Self, libloading::Error> {
        type Start = unsafe extern "C" fn(*mut c_int, *mut c_void, c_int, *mut c_int) -> c_int;
        type Ask = unsafe extern "C" fn(Handle, *mut c_int) -> c_int;
        // SAFETY: guaranteed by the caller; these are the standard's names and types.
        unsafe {
            let start = *library.get::<Start>(b"MPI_Init_thread")?;
            start(
                ptr::null_mut(),
                ptr::null_mut(),
                abi.thread_funneled,
                &mut 0,
            );
            let ask = |name: &[u8]| {
                let mut answer = 0;
                library.get::<Ask>(name)?(abi.world, &mut answer);
                Ok(answer as usize)
            };
            Ok(Self {
                rank: ask(b"MPI_Comm_rank")?,
                size: ask(b"MPI_Comm_size")?,
                abi,
                send: *library.get(b"MPI_Isend")?,
                receive: *library.get(b"MPI_Irecv")?,
                wait: *library.get(b"MPI_Wait")?,
                all_gather: *library.get(b"MPI_Allgather")?,
                abort: *library.get(b"MPI_Abort")?,
                finalize: *library.get(b"MPI_Finalize")?,
            })
        }
    }

    /// `MPI_Allgather`: concatenates the bytes of all ranks, which must each pass the same number.
    pub fn all_gather(&self, own: &[u8]) -> Result<Vec<u8>> {
        let (mut all, count) = (vec![0; own.len() * self.size], count(own)?);
        let (from, to) = (own.as_ptr(), all.as_mut_ptr());
        // SAFETY: the buffers have these sizes.
        unsafe {
            (self.all_gather)(
                from,
                count,
                self.abi.byte,
                to,
                count,
                self.abi.byte,
                self.abi.world,
            )
        };
        Ok(all)
    }

    /// Starts non-blocking sends and receives, runs `work`, and then waits for the transfers. Each
    /// message is a pair of the other rank and a buffer.
    pub fn exchange(
        &self,
        sent: &[(usize, &[u8])],
        received: &mut [(usize, &mut [u8])],
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let mut pending = Pending(self, Vec::new());
        let mut begin = |transfer: Transfer, rank: usize, bytes: *mut u8, count| {
            let (mut request, rank) = (0, rank as c_int);
            // SAFETY: the bytes are borrowed until `pending` has waited, and a send only reads
            // them.
            unsafe {
                transfer(
                    bytes,
                    count,
                    self.abi.byte,
                    rank,
                    0,
                    self.abi.world,
                    &mut request,
                )
            };
            pending.1.push(request);
        };
        for (rank, bytes) in received {
            let count = count(bytes)?;
            begin(self.receive, *rank, bytes.as_mut_ptr(), count);
        }
        for &(rank, bytes) in sent {
            begin(self.send, rank, bytes.as_ptr().cast_mut(), count(bytes)?);
        }
        work()
    }

    /// Calls `MPI_Finalize` if `status` is 0, and otherwise `MPI_Abort`, which stops every rank.
    ///
    /// # Safety
    /// Nothing may be called afterwards.
    pub unsafe fn leave(&self, status: u8) {
        // SAFETY: guaranteed by this function's caller.
        unsafe {
            match status {
                0 => (self.finalize)(),
                _ => (self.abort)(self.abi.world, status.into()),
            }
        };
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        for request in &mut self.1 {
            // SAFETY: the request is active, and is waited for only here.
            unsafe { (self.0.wait)(request, self.0.abi.no_status) };
        }
    }
}

fn count(bytes: &[u8]) -> Result<c_int> {
    let too_long = |_| {
        Diagnostic::new(format!(
            "a message of {} bytes is too long for MPI",
            bytes.len()
        ))
        .note("use more ranks, or fewer steps in a pass")
    };
    bytes.len().try_into().map_err(too_long)
}
