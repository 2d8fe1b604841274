//! Detects from environment variables whether an MPI launcher, such as `mpirun` or `srun`, started
//! this process.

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

/// The variable that identifies a task of Slurm's `srun`. `SLURM_NTASKS` would not do, since it is
/// also set in a batch script.
const SLURM_STEP: &str = "SLURM_STEP_NUM_TASKS";

/// An MPI launcher, such as Open MPI's `mpirun` or Slurm's `srun`.
pub struct Launcher {
    /// The environment variable that identifies the launcher.
    pub variable: &'static str,
    /// The variables that may hold the number of tasks.
    counts: &'static [&'static str],
    /// The MPI libraries that work with this launcher, the most likely first.
    pub libraries: &'static [&'static str],
}

/// The known launchers, in order of detection. Slurm comes last, since another launcher may run
/// inside a Slurm job step.
const LAUNCHERS: [Launcher; 6] = [
    Launcher::new("OMPI_COMM_WORLD_SIZE", &["OMPI_COMM_WORLD_SIZE"], OPEN_MPI),
    Launcher::new("PMI_SIZE", &["PMI_SIZE"], MPICH),
    Launcher::new("PMI_PORT", &[], MPICH),
    Launcher::new("PALS_RANKID", &[SLURM_STEP], MPICH),
    Launcher::new("PMIX_RANK", &[SLURM_STEP, "SLURM_NTASKS"], EITHER),
    // Plain `srun`, with no process-management interface (PMI): no MPI library can find the other
    // tasks.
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
        // Treat a Slurm step of one task, such as the shell of `salloc`, as an ordinary process.
        let is_lone = |each: &Self| each.variable == SLURM_STEP && each.tasks() == Some(1);
        LAUNCHERS
            .into_iter()
            .find(is_set)
            .filter(|each| !is_lone(each))
    }

    /// The number of tasks that the launcher started, if its environment variables say.
    pub fn tasks(&self) -> Option<usize> {
        (self.counts.iter()).find_map(|variable| env::var(variable).ok()?.parse().ok())
    }
}
