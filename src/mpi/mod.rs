//! The processes that share a run. MPI is loaded only where a launcher has started several.

mod library;

use std::{cell::Cell, env, fs, thread};

use halocline_dialects::diagnostic::{Diagnostic, Result};
use sha2::{Digest, Sha256};

use self::library::Mpi;

/// Names the library, or is `off`.
const SETTING: &str = "HALOCLINE_MPI";

/// Where a launcher tells the number of processes, and the libraries that go with it.
const LAUNCHERS: [(&str, &[&str]); 2] = [
    ("OMPI_COMM_WORLD_SIZE", &["libmpi.so.40", "libmpi.so"]),
    ("PMI_SIZE", &["libmpi.so.12", "libmpich.so.12", "libmpi.so"]),
];

/// The same for Slurm, where it also sets `PMIX_RANK`.
const SLURM: (&str, &[&str]) = ("SLURM_NTASKS", &["libmpi.so", "libmpi.so.40"]);

thread_local! {
    /// Only the thread that has joined may call MPI.
    static JOINED: Cell<Option<&'static Mpi>> = const { Cell::new(None) };
}

/// This process among the others.
#[derive(Clone, Copy)]
pub(crate) struct World {
    pub rank: usize,
    pub size: usize,
    /// Its number among the ranks on its host.
    pub local_rank: usize,
    /// Whether a launcher has started it, be it alone.
    pub is_launched: bool,
    mpi: Option<&'static Mpi>,
}

impl World {
    /// A process that shares with no other.
    pub const ALONE: Self = Self {
        rank: 0,
        size: 1,
        local_rank: 0,
        is_launched: false,
        mpi: None,
    };

    /// Joins the processes that were started with this one, and takes its share of the cores.
    pub fn join() -> Result<Self> {
        let named = env::var(SETTING).ok().filter(|name| !name.is_empty());
        let slurm = env::var_os("PMIX_RANK").map(|_| SLURM);
        let launched = (LAUNCHERS.into_iter().chain(slurm))
            .find_map(|(key, names)| Some((env::var(key).ok()?.parse::<usize>().ok()?, names)));
        let Some((size, names)) = launched.filter(|_| named.as_deref() != Some("off")) else {
            return Ok(Self::ALONE);
        };
        let mut world = Self {
            is_launched: true,
            ..Self::ALONE
        };
        if size > 1 {
            let mpi = match &named {
                Some(name) => Mpi::open(&[name])?,
                None => Mpi::open(names)?,
            };
            let mpi = &*Box::leak(Box::new(mpi));
            JOINED.set(Some(mpi));
            if mpi.size != size {
                let message = format!("{size} processes were started, but MPI sees {}", mpi.size);
                let advice =
                    format!("`{SETTING}=PATH` names the library of the launcher's own MPI");
                return Err(Diagnostic::new(message).note(advice));
            }
            (world.rank, world.size, world.mpi) = (mpi.rank, size, Some(mpi));
            world.share_host()?;
        }
        Ok(world)
    }

    fn share_host(&mut self) -> Result<()> {
        let host = Sha256::digest(fs::read("/proc/sys/kernel/hostname").unwrap_or_default());
        let hosts = self.all_gather(&host)?;
        let here = |ranks: &[Vec<u8>]| ranks.iter().filter(|each| **each == *host).count();
        self.local_rank = here(&hosts[..self.rank]);
        if env::var_os("RAYON_NUM_THREADS").is_none() {
            // SAFETY: it only asks.
            let cores = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as usize;
            let allowed = thread::available_parallelism().map_or(1, usize::from);
            let threads = (cores / here(&hosts)).clamp(1, allowed);
            // A program that calls us may have made the pool, and then knows best.
            let _ = rayon::ThreadPoolBuilder::new()
                .num_threads(threads)
                .build_global();
        }
        Ok(())
    }

    /// What each rank gives. All must give equally many values, and at least one.
    pub fn all_gather<T: bytemuck::Pod>(self, own: &[T]) -> Result<Vec<Vec<T>>> {
        let Some(mpi) = self.mpi else {
            return Ok(vec![own.to_vec()]);
        };
        let all = mpi.all_gather(bytemuck::cast_slice(own))?;
        let each = all.chunks(size_of_val(own));
        Ok(each.map(bytemuck::pod_collect_to_vec).collect())
    }

    /// Sends and receives, each to or from another rank, while `work` runs.
    pub fn exchange(
        self,
        sent: &[(usize, &[u8])],
        received: &mut [(usize, &mut [u8])],
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        match self.mpi {
            Some(mpi) => mpi.exchange(sent, received, work),
            None => work(),
        }
    }

    pub fn send(self, rank: usize, bytes: &[u8]) -> Result<()> {
        self.exchange(&[(rank, bytes)], &mut [], || Ok(()))
    }

    pub fn receive(self, rank: usize, bytes: &mut [u8]) -> Result<()> {
        self.exchange(&[], &mut [(rank, bytes)], || Ok(()))
    }
}

/// The rank of this process, or 0 if it has joined no others.
pub(crate) fn rank() -> usize {
    JOINED.get().map_or(0, |mpi| mpi.rank)
}

/// Leaves the job, if it has joined one. A status other than 0 stops every rank.
pub(crate) fn leave(status: u8) {
    if let Some(mpi) = JOINED.take() {
        // SAFETY: the command has ended, and its `World` with it.
        unsafe { mpi.leave(status) };
    }
}
