//! The few functions of MPI that we call, from a library that is loaded at run time.

use std::{
    ffi::{c_int, c_void},
    ptr,
};

use halocline_dialects::diagnostic::{Diagnostic, Result};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

/// A pointer in Open MPI. MPICH has an `int`, which travels in the low bits of the same word.
type Handle = usize;

const THREAD_FUNNELED: c_int = 1;

/// MPICH's `MPI_COMM_WORLD`, `MPI_BYTE` and `MPI_STATUS_IGNORE`, which all who share its ABI have.
const MPICH: [Handle; 3] = [0x4400_0000, 0x4c00_010d, 1];

type Transfer =
    unsafe extern "C" fn(*mut u8, c_int, Handle, c_int, c_int, Handle, *mut Handle) -> c_int;
type Gather =
    unsafe extern "C" fn(*const u8, c_int, Handle, *mut u8, c_int, Handle, Handle) -> c_int;

/// A library that has been initialised. Its errors end the job, so its statuses tell nothing.
pub struct Mpi {
    pub rank: usize,
    pub size: usize,
    world: Handle,
    byte: Handle,
    no_status: Handle,
    send: Transfer,
    receive: Transfer,
    wait: unsafe extern "C" fn(*mut Handle, Handle) -> c_int,
    all_gather: Gather,
    abort: unsafe extern "C" fn(Handle, c_int) -> c_int,
    finalize: unsafe extern "C" fn() -> c_int,
}

/// Transfers that have begun. It waits for them when it goes.
struct Pending<'m>(&'m Mpi, Vec<Handle>);

impl Mpi {
    /// Loads the first of these libraries that is there, and joins the job.
    pub fn open(names: &[&str]) -> Result<Self> {
        // SAFETY: we must trust its initialisers. Open MPI's plugins look for its symbols globally.
        let open = |name: &&str| unsafe { Library::open(Some(name), RTLD_NOW | RTLD_GLOBAL) };
        let library = names.iter().find_map(|name| open(name).ok()).ok_or_else(|| {
            let why = open(&names[0]).err().map(|why| why.to_string());
            Diagnostic::new(format!("cannot load MPI: {}", why.unwrap_or_default()))
                .note("`HALOCLINE_MPI=PATH` names the library, and `HALOCLINE_MPI=off` runs each process alone")
        })?;
        // SAFETY: it is an MPI library, and is never unloaded.
        unsafe { Self::join(Box::leak(Box::new(library))) }
            .map_err(|why| Diagnostic::new(format!("this library is not MPI: {why}")))
    }

    /// # Safety
    /// The library must have the ABI of Open MPI or of MPICH.
    unsafe fn join(library: &'static Library) -> std::result::Result<Self, libloading::Error> {
        type Start = unsafe extern "C" fn(*mut c_int, *mut c_void, c_int, *mut c_int) -> c_int;
        type Ask = unsafe extern "C" fn(Handle, *mut c_int) -> c_int;
        // SAFETY: the caller's promise; these are the standard's names and types.
        unsafe {
            let address = |name: &[u8]| library.get::<*mut c_void>(name).map(|at| *at as Handle);
            let [world, byte, no_status] = match address(b"ompi_mpi_comm_world") {
                Ok(world) => [world, address(b"ompi_mpi_byte")?, 0],
                Err(_) => MPICH,
            };
            let start = *library.get::<Start>(b"MPI_Init_thread")?;
            start(ptr::null_mut(), ptr::null_mut(), THREAD_FUNNELED, &mut 0);
            let ask = |name: &[u8]| {
                let mut answer = 0;
                library.get::<Ask>(name)?(world, &mut answer);
                Ok(answer as usize)
            };
            Ok(Self {
                rank: ask(b"MPI_Comm_rank")?,
                size: ask(b"MPI_Comm_size")?,
                world,
                byte,
                no_status,
                send: *library.get(b"MPI_Isend")?,
                receive: *library.get(b"MPI_Irecv")?,
                wait: *library.get(b"MPI_Wait")?,
                all_gather: *library.get(b"MPI_Allgather")?,
                abort: *library.get(b"MPI_Abort")?,
                finalize: *library.get(b"MPI_Finalize")?,
            })
        }
    }

    /// The bytes of every rank, one after the other. All must give equally many.
    pub fn all_gather(&self, own: &[u8]) -> Result<Vec<u8>> {
        let (mut all, count) = (vec![0; own.len() * self.size], count(own)?);
        let (from, to) = (own.as_ptr(), all.as_mut_ptr());
        // SAFETY: the buffers have these sizes.
        unsafe { (self.all_gather)(from, count, self.byte, to, count, self.byte, self.world) };
        Ok(all)
    }

    /// Sends and receives, each to or from a rank, while `work` runs.
    pub fn exchange(
        &self,
        sent: &[(usize, &[u8])],
        received: &mut [(usize, &mut [u8])],
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let mut pending = Pending(self, Vec::new());
        let mut begin = |transfer: Transfer, rank: usize, bytes: *mut u8, count| {
            let (mut request, rank) = (0, rank as c_int);
            // SAFETY: the bytes are borrowed until `pending` has waited, and a send only reads them.
            unsafe { transfer(bytes, count, self.byte, rank, 0, self.world, &mut request) };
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

    /// Leaves the job; unless `status` is 0, by stopping all of it.
    ///
    /// # Safety
    /// Nothing may be called afterwards.
    pub unsafe fn leave(&self, status: u8) {
        // SAFETY: the caller's promise.
        unsafe {
            match status {
                0 => (self.finalize)(),
                _ => (self.abort)(self.world, status.into()),
            }
        };
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        for request in &mut self.1 {
            // SAFETY: it is a request that nobody has waited for.
            unsafe { (self.0.wait)(request, self.0.no_status) };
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
