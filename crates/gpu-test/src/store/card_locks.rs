//! Makes the jobs of one machine that wait for GPUs take turns, by a locked file for each card.
//!
//! Free memory alone cannot tell: two jobs that start together both find the cards idle.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::io;
use std::path::PathBuf;
use std::rc::{Rc, Weak};

use crate::host;

/// Names another folder for the files, such as one that a machine's containers share.
const FOLDER_VARIABLE: &str = "GPU_TEST_LOCK_DIR";

/// The system frees the card as the last of these is dropped, or as this process dies.
pub(crate) type CardLock = Rc<File>;

/// The suites of one run share their locks.
#[derive(Default)]
pub(crate) struct CardLocks(RefCell<HashMap<String, Weak<File>>>);

/// The outcome of [`CardLocks::take`].
#[derive(Default)]
pub(crate) struct Turn {
    /// The cards that no other job has.
    pub(crate) cards: Vec<String>,
    /// Their locks, unless the cards are too few.
    pub(crate) locks: Vec<CardLock>,
}

impl CardLocks {
    /// Locks up to `most` of `cards`, in their order, or none if other jobs leave fewer than `least`.
    pub(crate) fn take(&self, cards: &[String], least: usize, most: usize) -> io::Result<Turn> {
        let mut turn = Turn::default();
        // One job chooses at a time, so that two do not end up with a part each.
        let Some(_choosing) = lock("choosing")? else { return Ok(turn) };
        let mut own = self.0.borrow_mut();
        for card in cards {
            if turn.cards.len() == most {
                break;
            }
            let held = own.get(card).and_then(Weak::upgrade);
            let Some(file) = held.map_or_else(|| lock(card), |file| Ok(Some(file)))? else {
                continue;
            };
            own.insert(card.clone(), Rc::downgrade(&file));
            turn.cards.push(card.clone());
            turn.locks.push(file);
        }
        if turn.cards.len() < least {
            turn.locks.clear();
        }
        Ok(turn)
    }
}

/// Returns `None` if another job has the lock. The file stays, since that job may have opened it.
fn lock(name: &str) -> io::Result<Option<CardLock>> {
    // `TMPDIR` will not do, as many hosts give each job its own.
    let default = || if cfg!(unix) { "/tmp".into() } else { std::env::temp_dir() };
    let folder = host::variable(FOLDER_VARIABLE).map_or_else(default, PathBuf::from);
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let path = folder.join(format!("gpu-test-{name}.lock"));
    // Another user's file can be locked by whoever may read it.
    let opened = File::create_new(&path).or_else(|_| File::open(&path));
    let named =
        |error: io::Error| io::Error::other(format!("cannot lock {}: {error}", path.display()));
    let file = opened.map_err(named)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file.into())),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(named(error)),
    }
}
