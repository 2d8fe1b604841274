//! The processes that share a run. MPI is loaded only where a launcher has started several.

mod launcher;
mod library;

use std::{cell::Cell, env};

use halocline_core::{
    diagnostic::{Diagnostic, Result},
    os::host,
};
use itertools::Itertools;
use sha2::{Digest, Sha256};

use self::{launcher::Launcher, library::Mpi};
use crate::cpu::pool;

/// Names the library, or is `off`.
const SETTING: &str = "HALOCLINE_MPI";

thread_local! {
    /// Only the thread that has joined may call MPI.
    static JOINED: Cell<Option<&'static Mpi>> = const { Cell::new(None) };
}

/// This process among the others.
#[derive(Clone, Copy)]
pub struct World {
    /// Its number, from 0 on.
    pub rank: usize,
    /// The number of ranks.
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

    /// Joins the processes that were started with this one, and takes its share of the host. A task
    /// that cannot join them is refused, since each would do all the work and write all the outputs.
    pub fn join() -> Result<Self> {
        let named = env::var(SETTING).ok().filter(|name| !name.is_empty());
        let launcher = Launcher::find();
        let alone = Self {
            is_launched: launcher.is_some(),
            ..Self::ALONE
        };
        let libraries = match (named.as_deref(), &launcher) {
            (Some("off"), _) | (None, None) => return Ok(Self::ALONE),
            (Some(name), _) => vec![name],
            (None, Some(launcher)) if launcher.tasks() == Some(1) => return Ok(alone),
            (None, Some(launcher)) => launcher.libraries.to_vec(),
        };
        let mpi = Self::connect(&libraries, launcher.as_ref()).map_err(|error| {
            error.note(format!(
                "`{SETTING}=PATH` names the library of the launcher's own MPI, and \
                 `{SETTING}=off` runs each process alone"
            ))
        })?;
        let mut world = Self {
            rank: mpi.rank,
            size: mpi.size,
            is_launched: true,
            mpi: Some(mpi),
            ..alone
        };
        world.share_host().map(|()| world)
    }

    /// Initialises the first of `libraries` that is there, which must see all of the launcher's tasks.
    fn connect(libraries: &[&str], launcher: Option<&Launcher>) -> Result<&'static Mpi> {
        let tasks = launcher.and_then(Launcher::tasks);
        if libraries.is_empty() {
            let message = "Slurm has started several tasks, but has given them no way to join";
            return Err(Diagnostic::new(message).note("use `srun --mpi=pmix` or `srun --mpi=pmi2`"));
        }
        let mpi = &*Box::leak(Box::new(Mpi::open(libraries)?));
        JOINED.set(Some(mpi));
        match (launcher, tasks) {
            (_, Some(tasks)) if tasks != mpi.size => Err(Diagnostic::new(format!(
                "{tasks} processes were started, but MPI sees {}",
                mpi.size
            ))),
            (Some(Launcher { variable, .. }), None) if mpi.size == 1 => {
                Err(Diagnostic::new(format!(
                    "`{variable}` says that a launcher has started this process, but MPI sees no other"
                )))
            }
            _ => Ok(mpi),
        }
    }

    /// Divides the job's cores and memory on each host among the ranks there.
    fn share_host(&mut self) -> Result<()> {
        let name = Sha256::digest(host::name());
        let hosts = self.all_gather(&name)?;
        let here = hosts.iter().positions(|each| **each == *name).collect_vec();
        self.local_rank = here.partition_point(|&rank| rank < self.rank);
        host::share_memory_among(here.len());
        let masks = self.all_gather(&host::affinity())?;
        let neighbours = here.iter().map(|&rank| &masks[rank][..]).collect_vec();
        pool::limit_to(host::share_of_cores(
            &masks[self.rank],
            &neighbours,
            host::core_quota(),
        ));
        Ok(())
    }

    /// The first rank whose `own` bytes are not those of rank 0.
    pub fn first_to_differ(self, own: &[u8]) -> Result<Option<usize>> {
        let digests = self.all_gather(&Sha256::digest(own))?;
        Ok(digests.iter().position(|digest| *digest != digests[0]))
    }

    /// Refuses ranks that were not all given the same `what`, such as "arguments". They are the
    /// members of an ensemble, whose parts would be spliced into one result.
    pub fn require_same(self, what: &str, own: &[u8]) -> Result<()> {
        let Some(rank) = self.first_to_differ(own)? else {
            return Ok(());
        };
        let message =
            format!("the ranks share one run, but ranks 0 and {rank} differ in their {what}");
        let advice =
            format!("`{SETTING}=off` runs each process alone, as the members of an ensemble do");
        Err(Diagnostic::new(message).note(advice))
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

    /// Sends one message, and waits until it has gone.
    pub fn send(self, rank: usize, bytes: &[u8]) -> Result<()> {
        self.exchange(&[(rank, bytes)], &mut [], || Ok(()))
    }

    /// Waits for one message.
    pub fn receive(self, rank: usize, bytes: &mut [u8]) -> Result<()> {
        self.exchange(&[], &mut [(rank, bytes)], || Ok(()))
    }
}

/// The rank of this process, or 0 if it has joined no others.
pub fn rank() -> usize {
    JOINED.get().map_or(0, |mpi| mpi.rank)
}

/// Leaves the job, if it has joined one. A status other than 0 stops every rank.
pub fn leave(status: u8) {
    if let Some(mpi) = JOINED.take() {
        // SAFETY: the command has ended, and its `World` with it.
        unsafe { mpi.leave(status) };
    }
}
