//! Tells from the environment whether a launcher has started this process as one of its tasks.

use std::env;

const OPEN_MPI: &[&str] = &["libmpi.so.40", "libmpi.so"];
const MPICH: &[&str] = &[
    "libmpi.so.12",
    "libmpich.so.12",
    "libmpi_cray.so.12",
    "libmpi.so",
];
const EITHER: &[&str] = &[
    "libmpi.so",
    "libmpi.so.40",
    "libmpi.so.12",
    "libmpich.so.12",
];

/// Slurm sets this in the tasks of `srun` alone. `SLURM_NTASKS` is set in a batch script too.
const SLURM_STEP: &str = "SLURM_STEP_NUM_TASKS";

/// A way of starting the tasks of a job.
pub struct Launcher {
    /// The variable by which it is recognised.
    pub variable: &'static str,
    /// The variables that may hold the number of tasks.
    counts: &'static [&'static str],
    /// The libraries that can join its jobs, the likeliest first.
    pub libraries: &'static [&'static str],
}

/// Slurm comes last, since another launcher may run inside one of its steps.
const LAUNCHERS: [Launcher; 6] = [
    Launcher::new("OMPI_COMM_WORLD_SIZE", &["OMPI_COMM_WORLD_SIZE"], OPEN_MPI),
    Launcher::new("PMI_SIZE", &["PMI_SIZE"], MPICH),
    Launcher::new("PMI_PORT", &[], MPICH),
    Launcher::new("PALS_RANKID", &[SLURM_STEP], MPICH),
    Launcher::new("PMIX_RANK", &[SLURM_STEP, "SLURM_NTASKS"], EITHER),
    // Without a process-management interface, no library can find the other tasks.
    Launcher::new(SLURM_STEP, &[SLURM_STEP], &[]),
];

impl Launcher {
    const fn new(
        variable: &'static str,
        counts: &'static [&'static str],
        libraries: &'static [&'static str],
    ) -> Self {
        Self {
            variable,
            counts,
            libraries,
        }
    }

    /// The launcher of this process, if it has one.
    pub fn find() -> Option<Self> {
        let is_set = |each: &Self| env::var_os(each.variable).is_some_and(|text| !text.is_empty());
        // A lone task of Slurm's is an ordinary process, such as the shell of `salloc`.
        let is_lone = |each: &Self| each.variable == SLURM_STEP && each.tasks() == Some(1);
        LAUNCHERS
            .into_iter()
            .find(is_set)
            .filter(|each| !is_lone(each))
    }

    /// The number of tasks that it has started, if it tells.
    pub fn tasks(&self) -> Option<usize> {
        (self.counts.iter()).find_map(|variable| env::var(variable).ok()?.parse().ok())
    }
}
