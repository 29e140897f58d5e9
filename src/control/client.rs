//! A command's end of the control socket.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use super::failure::Failure;
use super::protocol::{Reply, Request};
use super::socket::with_socket_path;
use crate::sys::journald::{self, Priority};
use crate::sys::{self, lock};

/// This is long enough for the keeper to replace a controller that hangs.
const QUERY_TIMEOUT: Duration = Duration::from_secs(45);
const SOCKET_PATIENCE: Duration = Duration::from_secs(5);
const RETRIES: usize = 20;

pub struct Client {
    pub state_dir: PathBuf,
    /// The client gives up at this time. Without one, a request that changes something may take any time.
    pub deadline: Option<Instant>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach the daemon: none is running on {}\nhelp: start one with `dacapo daemon --config FILE`, or name its directory with --state-dir", .0.display())]
    NoDaemon(PathBuf),
    #[error("cannot reach the daemon on {}: it is running, but has no control socket\nhelp: see its log, and do not start another", .0.display())]
    NoSocket(PathBuf),
    #[error("cannot reach the daemon on {}: permission denied\nhelp: run this as the daemon's user or as root, or set daemon.control_group", .0.display())]
    Forbidden(PathBuf),
    #[error("the daemon's controller ended before it answered\nhelp: see `dacapo status`, and try again")]
    Interrupted,
    #[error("the daemon did not answer in time")]
    TimedOut,
    #[error("cannot talk to the daemon: {}", sys::describe(.0))]
    Io(io::Error),
    #[error(transparent)]
    Refused(#[from] Failure),
    /// The caller's own handling of an item failed.
    #[error(transparent)]
    Output(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::ConnectionReset | ErrorKind::BrokenPipe | ErrorKind::UnexpectedEof => Error::Interrupted,
            ErrorKind::WouldBlock | ErrorKind::TimedOut => Error::TimedOut,
            _ => Error::Io(error),
        }
    }
}

impl Client {
    /// Asks something that changes nothing, and so can be asked again if the controller is replaced meanwhile.
    pub fn query<T: DeserializeOwned>(&self, request: &Request) -> Result<Vec<T>, Error> {
        let is_wait = matches!(request, Request::Wait { .. });
        let client = Client {
            state_dir: self.state_dir.clone(),
            deadline: self.deadline.or((!is_wait).then(|| Instant::now() + QUERY_TIMEOUT)),
        };
        let mut attempts = 0;
        loop {
            let mut items = Vec::new();
            let collect = |item| {
                items.push(item);
                Ok(())
            };
            match client.stream(request, collect) {
                Err(Error::Interrupted) if is_wait || attempts < RETRIES => attempts += 1,
                result => return result.map(|()| items),
            }
        }
    }

    /// Sends a request once, and passes on each item as it comes. Warnings go to stderr.
    pub fn stream<T: DeserializeOwned>(
        &self,
        request: &Request,
        each: impl FnMut(T) -> io::Result<()>,
    ) -> Result<(), Error> {
        self.exchange(request, each, |warning| {
            let lines = journald::with_priority(Priority::Warning, &format!("{}\n", warning.trim_end()));
            let _ = io::stderr().write_all(lines.as_bytes());
        })
    }

    /// A daemon that has no socket is starting, or is making again what somebody has deleted, so it is waited for.
    fn connect(&self) -> Result<UnixStream, Error> {
        let give_up = Instant::now() + SOCKET_PATIENCE;
        loop {
            let error = match with_socket_path(&self.state_dir, UnixStream::connect) {
                Ok(socket) => return Ok(socket),
                Err(error) => error,
            };
            match error.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused | ErrorKind::NotADirectory => {}
                ErrorKind::PermissionDenied => return Err(Error::Forbidden(self.state_dir.clone())),
                _ => return Err(error.into()),
            }
            if !lock::has_daemon(&self.state_dir) {
                // It may have changed its lock between our looks.
                let socket = with_socket_path(&self.state_dir, UnixStream::connect);
                return socket.map_err(|_| Error::NoDaemon(self.state_dir.clone()));
            }
            if Instant::now() > give_up {
                return Err(Error::NoSocket(self.state_dir.clone()));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Does the same as [`Self::stream`], but passes warnings to `warn`.
    pub fn exchange<T: DeserializeOwned>(
        &self,
        request: &Request,
        mut each: impl FnMut(T) -> io::Result<()>,
        mut warn: impl FnMut(String),
    ) -> Result<(), Error> {
        let mut socket = self.connect()?;
        let mut line = serde_json::to_vec(request).map_err(io::Error::from)?;
        line.push(b'\n');
        socket.write_all(&line)?;

        let mut socket = BufReader::new(socket);
        loop {
            // Even with no time left, an answer that is ready at once is waited for.
            let left = self
                .deadline
                .map(|deadline| deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(200)));
            socket.get_ref().set_read_timeout(left)?;
            line.clear();
            socket.read_until(b'\n', &mut line)?;
            if !line.ends_with(b"\n") {
                return Err(Error::Interrupted);
            }
            match serde_json::from_slice(&line).map_err(io::Error::from)? {
                Reply::Item(item) => each(item).map_err(Error::Output)?,
                Reply::Warning(warning) => warn(warning),
                Reply::Failed(failure) => return Err(failure.into()),
                Reply::Done if matches!(request, Request::Shutdown) => {
                    // The connection closes when the daemon has exited.
                    let _ = socket.read_until(b'\n', &mut line);
                    return Ok(());
                }
                Reply::Done => return Ok(()),
            }
        }
    }
}
