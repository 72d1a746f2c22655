//! Tells from a launcher's variables which attached sessions belong together.

/// A session's part in a pytest or unittest call that spans several processes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Role {
    /// Every rank of a launch runs every test. `size` ranks are on this machine.
    Rank { launch: String, rank: u32, size: usize },
    /// Each worker of an xdist run takes a share of the tests.
    XdistWorker { run: String },
}

/// The names of the variables that one kind of launcher sets.
struct Launcher {
    rank: &'static str,
    /// The first of these variables that is set gives the number of ranks.
    size: &'static [&'static str],
    /// Together, these variables tell one launch from another.
    launch: &'static [&'static str],
}

/// Innermost first: torchrun may itself have been started by one of the others.
const LAUNCHERS: [Launcher; 4] = [
    Launcher {
        rank: "RANK",
        size: &["LOCAL_WORLD_SIZE", "WORLD_SIZE"],
        launch: &["TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_PORT"],
    },
    Launcher {
        rank: "OMPI_COMM_WORLD_RANK",
        size: &["OMPI_COMM_WORLD_LOCAL_SIZE"],
        launch: &["PMIX_NAMESPACE"],
    },
    Launcher { rank: "PMI_RANK", size: &["MPI_LOCALNRANKS", "PMI_SIZE"], launch: &["PMI_KVSNAME"] },
    Launcher {
        rank: "SLURM_PROCID",
        size: &["SLURM_STEP_NUM_TASKS"],
        launch: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
    },
];

impl Role {
    /// The variables that [`Self::from_variables`] reads.
    pub(crate) fn variables() -> Vec<&'static str> {
        LAUNCHERS.map(|names| [&[names.rank], names.size, names.launch].concat()).concat()
    }

    /// The variables that hold a rank's number.
    pub(crate) fn rank_variables() -> impl Iterator<Item = &'static str> {
        LAUNCHERS.iter().map(|launcher| launcher.rank)
    }

    pub(crate) fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        LAUNCHERS.iter().find_map(|launcher| {
            let rank = variable(launcher.rank)?.parse().ok()?;
            let size = launcher.size.iter().find_map(|name| variable(name)?.parse().ok())?;
            let launch: Vec<_> = launcher.launch.iter().filter_map(|name| variable(name)).collect();
            if size > 1 { Some(Self::Rank { launch: launch.join(" "), rank, size }) } else { None }
        })
    }
}
