//! Which guests belong together, as their launcher's variables tell.

/// A guest's place among others.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Seat {
    /// Every rank runs every test. `size` of them are on this machine.
    Rank { launch: String, rank: u32, size: usize },
    /// An xdist worker, which runs its share of the team's tests.
    Teammate(String),
}

struct Launcher {
    rank: &'static str,
    /// The first that is set counts.
    size: &'static [&'static str],
    /// Together they tell one launch from another.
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

impl Seat {
    pub(crate) fn variables() -> Vec<&'static str> {
        LAUNCHERS.iter().flat_map(|it| [&[it.rank], it.size, it.launch].concat()).collect()
    }

    pub(crate) fn of(variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        LAUNCHERS.iter().find_map(|launcher| {
            let rank = variable(launcher.rank)?.parse().ok()?;
            let size = launcher.size.iter().find_map(|name| variable(name)?.parse().ok())?;
            let launch: Vec<_> = launcher.launch.iter().filter_map(|name| variable(name)).collect();
            (size > 1).then(|| Self::Rank { launch: launch.join(" "), rank, size })
        })
    }
}
