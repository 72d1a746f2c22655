//! The connection to a Python process, which carries a line of JSON for each message.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::os::socket::Socket;
use crate::protocol::encode_line;

pub(crate) struct Connection {
    pub(super) socket: Socket,
    /// Whether more messages may come.
    pub(super) is_open: bool,
    /// The start of a line whose end has not arrived.
    partial: Vec<u8>,
}

impl Connection {
    pub(super) fn new(socket: Socket) -> Self {
        Self { socket, is_open: true, partial: Vec::new() }
    }

    /// Returns every message sent so far, without waiting. A line that cannot be parsed gives the
    /// reason, and a last line that its sender did not live to finish gives nothing.
    pub(super) fn receive<M: DeserializeOwned>(&mut self) -> Vec<Result<M, String>> {
        let seen = self.partial.len();
        self.is_open = self.socket.read_now(&mut self.partial);
        let last_break = self.partial[seen..].iter().rposition(|&byte| byte == b'\n');
        let lines = self.partial.drain(..last_break.map_or(0, |at| seen + at + 1));
        let parse = |line| serde_json::from_slice(line).map_err(|error| error.to_string());
        lines.as_slice().split_inclusive(|&byte| byte == b'\n').map(parse).collect()
    }

    /// Waits for messages. Returns none once the other side has hung up. Safe to cancel.
    pub(crate) async fn next<M: DeserializeOwned>(&mut self) -> Vec<Result<M, String>> {
        loop {
            let messages = self.receive();
            if !messages.is_empty() || !self.is_open {
                return messages;
            }
            self.socket.readable().await;
        }
    }

    pub(super) async fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.socket.write(encode_line(message)?).await
    }

    /// Sends a short message without waiting for the other side to read.
    pub(super) fn send_now(&self, message: &impl Serialize) -> io::Result<()> {
        self.socket.write_now(&encode_line(message)?)
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixStream;

    use super::*;
    use crate::os::files;
    use crate::os::socket::Listener;

    #[tokio::test]
    async fn a_message_arrives_once_its_line_is_whole_and_a_bad_line_spoils_no_other() {
        let folder = files::private_folder("gpu-test-").unwrap();
        let (mut listener, address) = Listener::open(folder.path(), "test").unwrap();
        let mut python = UnixStream::connect(address).unwrap();
        let mut connection = Connection::new(listener.accept().await.unwrap().0);
        let mut receive = || connection.receive().into_iter().map(Result::ok).collect::<Vec<_>>();

        python.write_all(b"1\n2").unwrap();
        assert_eq!(receive(), [Some(1_u32)]);
        python.write_all(b"3\nnonsense\n4\n5").unwrap();
        drop(python);
        assert_eq!(receive(), [Some(23), None, Some(4)]);
        assert!(!connection.is_open);
    }
}
