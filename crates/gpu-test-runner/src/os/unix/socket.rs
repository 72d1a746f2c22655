//! The socket to a Python process, in the run's private folder.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::UnixListener;

/// How long to wait before trying again, when out of descriptors.
const PAUSE: Duration = Duration::from_millis(5);

pub(crate) struct Listener(UnixListener);

impl Listener {
    /// Also returns the address for Python to connect to.
    pub(crate) fn open(folder: &Path, name: &str) -> io::Result<(Self, PathBuf)> {
        let address = folder.join(format!("{name}.sock"));
        Ok((Self(UnixListener::bind(&address)?), address))
    }

    /// Also returns the id of the process at the other end. Safe to cancel.
    pub(crate) async fn accept(&mut self) -> io::Result<(Socket, Option<i32>)> {
        let (socket, _) = self.0.accept().await?;
        let pid = socket.peer_cred().ok().and_then(|peer| peer.pid());
        Ok((Socket(socket.into_std()?), pid))
    }
}

/// Registered with Tokio only while a task waits on it, so that a message wakes nothing else.
pub(crate) struct Socket(UnixStream);

impl Socket {
    /// Appends all that has been sent so far, and tells whether more may come.
    pub(crate) fn read_now(&mut self, bytes: &mut Vec<u8>) -> bool {
        // What was read before an error is kept.
        self.0.read_to_end(bytes).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    /// Waits until there may be something to read. Safe to cancel.
    pub(crate) async fn readable(&self) {
        match self.registered() {
            Ok(socket) => drop(socket.readable().await),
            Err(_) => tokio::time::sleep(PAUSE).await,
        }
    }

    pub(crate) async fn write(&self, bytes: Vec<u8>) -> io::Result<()> {
        self.registered()?.write_all(&bytes).await
    }

    /// Writes a few bytes without waiting for the other side to read.
    pub(crate) fn write_now(&self, bytes: &[u8]) -> io::Result<()> {
        (&self.0).write_all(bytes)
    }

    /// A copy of the socket that is registered with Tokio.
    pub(crate) fn registered(&self) -> io::Result<tokio::net::UnixStream> {
        tokio::net::UnixStream::from_std(self.0.try_clone()?)
    }
}
