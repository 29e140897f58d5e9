//! A command's end of the control socket.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use serde::de::DeserializeOwned;

use super::failure::Failure;
use super::protocol::{Progress, Reply, Request};
use super::socket::with_socket_path;
use crate::escape;
use crate::sys::files::lock;
use crate::sys::stdio::journald::{self, Priority};
use crate::sys::{self};

/// A command waits long enough for the keeper to replace a controller that hangs.
const QUERY_TIMEOUT: Duration = Duration::from_secs(45);
const SOCKET_PATIENCE: Duration = Duration::from_secs(5);
/// After this long with no reply, a command makes sure that the daemon still answers at all.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);
/// Even with no time left, an answer that is ready at once is waited for.
const SHORTEST_WAIT: Duration = Duration::from_millis(200);
const RETRIES: usize = 20;

pub struct Client {
    pub state_dir: PathBuf,
    /// The client gives up at this time. Without one, a request that changes something may take any time, for as long as
    /// the daemon answers others.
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
        self.exchange(request, each, print_warning)
    }

    /// Does the same as [`Self::stream`], and passes on its progress. A rollout is followed from controller to controller.
    pub fn follow<T: DeserializeOwned>(
        &self,
        request: &Request,
        mut each: impl FnMut(T) -> io::Result<()>,
        mut progress: impl FnMut(Progress),
    ) -> Result<(), Error> {
        let mut request = request.clone();
        loop {
            let mut rollout = if let Request::Follow { rollout } = request { Some(rollout) } else { None };
            let note = |news| if let Progress::Rollout(id) = news { rollout = Some(id) } else { progress(news) };
            match (self.converse(&request, &mut each, print_warning, note), rollout) {
                (Err(Error::Interrupted), Some(rollout)) => request = Request::Follow { rollout },
                (result, _) => return result,
            }
        }
    }

    /// A daemon that has no socket is starting, or is making again what somebody has deleted, so it is waited for.
    fn connect(&self) -> Result<UnixStream, Error> {
        let give_up = Instant::now() + SOCKET_PATIENCE;
        loop {
            let error = match self.connect_once() {
                Ok(socket) => return Ok(socket),
                Err(error) => error,
            };
            match error.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused | ErrorKind::NotADirectory => {}
                ErrorKind::PermissionDenied => return Err(Error::Forbidden(self.state_dir.clone())),
                _ => return Err(error.into()),
            }
            if !lock::has_daemon(&self.state_dir) {
                // The daemon may have changed its lock between our looks.
                return self.connect_once().map_err(|_| Error::NoDaemon(self.state_dir.clone()));
            }
            if Instant::now() > give_up {
                return Err(Error::NoSocket(self.state_dir.clone()));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// A daemon that accepts nothing ends up with a full queue, and a plain `connect` would then wait for ever.
    fn connect_once(&self) -> io::Result<UnixStream> {
        let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        set_socket_timeout(&socket, Timeout::Send, Some(self.time_left().unwrap_or(QUERY_TIMEOUT)))?;
        with_socket_path(&self.state_dir, |path| {
            let address = SocketAddrUnix::new(path)?;
            Ok(rustix::io::retry_on_intr(|| rustix::net::connect(&socket, &address))?)
        })?;
        Ok(socket.into())
    }

    fn time_left(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()).max(SHORTEST_WAIT))
    }

    /// Reads up to a newline or the end.
    fn read_line(
        &self,
        request: &Request,
        socket: &mut BufReader<UnixStream>,
        line: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let waits_by_design = matches!(request, Request::Wait { .. }) || request.follows_events();
        loop {
            socket.get_ref().set_read_timeout(self.time_left().or((!waits_by_design).then_some(LONGEST_SILENCE)))?;
            match socket.read_until(b'\n', line).map_err(Error::from) {
                Err(Error::TimedOut) if self.deadline.is_none() && !self.is_daemon_silent() => {}
                result => return result.map(drop),
            }
        }
    }

    fn is_daemon_silent(&self) -> bool {
        let client = Client { state_dir: self.state_dir.clone(), deadline: Some(Instant::now() + QUERY_TIMEOUT) };
        matches!(client.exchange(&Request::Images, (|_| Ok(())) as fn(String) -> _, drop), Err(Error::TimedOut))
    }

    /// Does the same as [`Self::stream`], but passes warnings to `warn`.
    pub fn exchange<T: DeserializeOwned>(
        &self,
        request: &Request,
        each: impl FnMut(T) -> io::Result<()>,
        warn: impl FnMut(String),
    ) -> Result<(), Error> {
        self.converse(request, each, warn, drop)
    }

    /// Sends a request, and returns the connection for the caller to read.
    pub fn open(&self, request: &Request) -> Result<UnixStream, Error> {
        let mut socket = self.connect()?;
        socket.set_read_timeout(Some(QUERY_TIMEOUT))?;
        let mut line = serde_json::to_vec(request).map_err(io::Error::from)?;
        line.push(b'\n');
        match socket.write_all(&line).map_err(Error::from) {
            // A daemon that has closed the connection may have said why.
            Ok(()) | Err(Error::Interrupted) => Ok(socket),
            Err(error) => Err(error),
        }
    }

    fn converse<T: DeserializeOwned>(
        &self,
        request: &Request,
        mut each: impl FnMut(T) -> io::Result<()>,
        mut warn: impl FnMut(String),
        mut progress: impl FnMut(Progress),
    ) -> Result<(), Error> {
        let (mut socket, mut line) = (BufReader::new(self.open(request)?), Vec::new());
        loop {
            line.clear();
            self.read_line(request, &mut socket, &mut line)?;
            if !line.ends_with(b"\n") {
                return Err(Error::Interrupted);
            }
            match serde_json::from_slice(&line).map_err(io::Error::from)? {
                Reply::Item(item) => each(item).map_err(Error::Output)?,
                Reply::Progress(news) => progress(news),
                Reply::Warning(warning) => warn(warning),
                Reply::Failed(failure) => return Err(failure.into()),
                Reply::Done if matches!(request, Request::Shutdown) => {
                    // The connection closes when the daemon has exited.
                    let closed = self.read_line(request, &mut socket, &mut line);
                    return if matches!(closed, Err(Error::TimedOut)) { closed } else { Ok(()) };
                }
                Reply::Done => return Ok(()),
            }
        }
    }
}

fn print_warning(warning: String) {
    let lines = journald::with_priority(Priority::Warning, &format!("{}\n", escape::message(warning.trim_end(), "")));
    let _ = io::stderr().write_all(lines.as_bytes());
}
