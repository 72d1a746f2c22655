//! The console events of Windows.

use std::io;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use gpu_test_process::Signal;
use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close};

/// Each cancelling event, with a future that ends when it arrives.
pub(super) fn listen() -> io::Result<[(Signal, BoxFuture<'static, ()>); 3]> {
    // Tokio lets an event that nobody listens for end the process. GitHub's runner follows Ctrl-C
    // with Ctrl-Break, and people press keys twice, so each listener stays for good.
    macro_rules! arrival {
        ($listener:expr) => {{
            let listener = Box::leak(Box::new($listener));
            listener.recv().map(drop).boxed()
        }};
    }
    Ok([
        (Signal::INTERRUPT, arrival!(ctrl_c()?)),
        (Signal::TERMINATE, arrival!(ctrl_break()?)),
        (Signal::HANGUP, arrival!(ctrl_close()?)),
    ])
}
