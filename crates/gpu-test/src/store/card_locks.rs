//! Makes the jobs of one machine that wait for GPUs take turns, by a locked file for each card.
//!
//! Free memory alone cannot tell: two jobs that start together both find the cards idle.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::io;
use std::path::PathBuf;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use gpu_test_report::elapsed;

use crate::base::error::{Fault, OrFail, Result};
use crate::console::Console;
use crate::host;

pub(crate) const OTHERS_TURN: &str = "it is another job's turn on the GPUs";
const PAUSE: Duration = Duration::from_millis(250);

/// Names another folder for the files, such as one that a machine's containers share.
const FOLDER_VARIABLE: &str = "GPU_TEST_LOCK_DIR";

/// The system frees the card as the last of these is dropped, or as this process dies.
pub(crate) type CardLock = Rc<File>;

/// The suites of one run share their locks.
#[derive(Default)]
pub(crate) struct CardLocks(RefCell<HashMap<String, Weak<File>>>);

impl CardLocks {
    /// Waits up to `limit` until `count` of `cards` are no other job's, and locks the first so many.
    /// Returns those with their locks, or `None` if the time has run out.
    pub(crate) async fn wait_for(
        &self,
        cards: &[String],
        count: usize,
        limit: Duration,
        console: &Console,
    ) -> Result<Option<Vec<(String, CardLock)>>> {
        let start = Instant::now();
        let mut has_waited = false;
        loop {
            let locks = self.take(cards, count).or_fail(Fault::Infrastructure)?;
            if locks.is_some() || start.elapsed() >= limit {
                return Ok(locks);
            }
            if !std::mem::replace(&mut has_waited, true) {
                console.notice(&format!(
                    "Waiting up to {}: {OTHERS_TURN}",
                    elapsed(limit.as_secs_f64())
                ));
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    fn take(&self, cards: &[String], count: usize) -> io::Result<Option<Vec<(String, CardLock)>>> {
        // One job chooses at a time, so that two do not keep each other from getting enough.
        let Some(_choosing) = lock("choosing")? else { return Ok(None) };
        let mut own = self.0.borrow_mut();
        let mut locks = Vec::new();
        for card in cards {
            if locks.len() == count {
                break;
            }
            let held = own.get(card).and_then(Weak::upgrade);
            if let Some(file) = held.map_or_else(|| lock(card), |file| Ok(Some(file)))? {
                own.insert(card.clone(), Rc::downgrade(&file));
                locks.push((card.clone(), file));
            }
        }
        Ok(Some(locks).filter(|locks| locks.len() == count))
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
