//! Opening and closing sockets until they are the ones that the core wants, and handing them to runs.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio::task::{JoinSet, spawn_local};
use tokio::time::{Instant, sleep, timeout};

use super::bind::{self, ListenError};
use super::file::{self, Permissions};
use crate::controller::keeper::KeeperClient;
use crate::controller::thread::JobQueues;
use crate::keeper::protocol::{Descriptor, Descriptors, Held};
use crate::policy::Core;
use crate::safe_path::FileId;
use crate::spec::{Address, Socket};
use crate::sys::{clock, describe, descriptors, user};

/// A folder or a directory server is given this long to answer.
const PATIENCE: Duration = Duration::from_secs(20);
/// A daemon that is ending waits this long for the files of its sockets to be removed.
const LAST_WAIT: Duration = Duration::from_secs(3);
/// A child of the keeper has a copy of each socket for a moment, so one that we have closed may linger for this long.
const LINGER: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct Sockets(Rc<Table>);

struct Table {
    keeper: KeeperClient,
    queues: JobQueues,
    entries: RefCell<BTreeMap<Address, Rc<Entry>>>,
    last_closed: Cell<Option<Instant>>,
}

/// One address, which may not be bound yet.
#[derive(Default)]
pub(super) struct Entry {
    /// Whatever has to wait while it opens or closes the socket takes this turn.
    turn: Mutex<()>,
    open: RefCell<Option<Open>>,
    is_wanted: Cell<bool>,
    /// A reload that is under way needs the socket.
    pub is_reserved: Cell<bool>,
    /// A run that is ending has the address, and should have let go of it by then.
    pub free_by: Cell<Option<Instant>>,
    /// When a spoilt socket was last given up, in clock ticks since the boot. A run that is older still has that one.
    replaced_at: Cell<Option<u64>>,
}

struct Open {
    fd: OwnedFd,
    file: Option<FileId>,
    key: Held,
}

/// What a later controller must know of a socket. The keeper holds the socket under this JSON, across releases too.
#[derive(Serialize, Deserialize)]
struct Label {
    address: Address,
    file: Option<FileId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    replaced_at: Option<u64>,
}

impl Label {
    fn key(&self) -> Held {
        Held::Socket(serde_json::to_string(self).expect("a label has only text and numbers"))
    }
}

impl Entry {
    fn is_needed(&self) -> bool {
        self.is_wanted.get() || self.is_reserved.get()
    }

    fn file(&self) -> Option<FileId> {
        self.open.borrow().as_ref()?.file
    }
}

impl Sockets {
    pub fn new(keeper: KeeperClient) -> Self {
        let (queues, entries, last_closed) = Default::default();
        Self(Rc::new(Table { keeper, queues, entries, last_closed }))
    }

    /// Takes this controller's copies of the sockets that the keeper holds.
    pub fn inherit(&self, held: &mut BTreeMap<Held, OwnedFd>, core: &Core) {
        for (key, fd) in held.extract_if(.., |key, _| matches!(key, Held::Socket(_))) {
            let label = if let Held::Socket(json) = &key { serde_json::from_str::<Label>(json).ok() } else { None };
            let Some(label) = label else {
                self.0.keeper.hold(key, None);
                continue;
            };
            let entry = self.entry(&label.address);
            entry.is_wanted.set(true);
            entry.replaced_at.set(label.replaced_at);
            entry.open.replace(Some(Open { fd, file: label.file, key }));
        }
        self.sync_all(core);
    }

    pub fn sync_all(&self, core: &Core) {
        let known: Vec<Address> = self.0.entries.borrow().keys().cloned().collect();
        for address in known.iter().filter(|address| core.sockets().get(address).is_none()) {
            self.sync(address, core);
        }
        for address in core.sockets().addresses() {
            self.sync(address, core);
        }
    }

    /// Closes the socket or begins to open it, as the core wants now.
    pub fn sync(&self, address: &Address, core: &Core) {
        let (entry, wanted) = (self.entry(address), core.sockets().get(address));
        let was_wanted = entry.is_wanted.replace(wanted.is_some());
        let Some(wanted) = wanted else { return self.close_if_unneeded(address, entry) };
        // A socket that was not wanted may be on its way to being closed.
        let is_seen_to = was_wanted && (entry.open.borrow().is_some() || entry.turn.try_lock().is_err());
        if let Some(settings) = wanted.settings.clone().filter(|_| !is_seen_to) {
            let sockets = self.clone();
            // A failure is met again, and reported, when the process starts.
            spawn_local(async move { sockets.open(&settings).await });
        }
    }

    /// Takes note of the sockets of a start, which may have overtaken the actions that ask for them.
    pub fn expect(&self, sockets: &[Socket], core: &Core) {
        for Socket { address, .. } in sockets.iter().filter(|socket| core.sockets().get(&socket.address).is_some()) {
            self.entry(address).is_wanted.set(true);
        }
    }

    /// Makes sure that a socket which is wanted or reserved is open, can be reached, and has these settings.
    pub async fn open(&self, settings: &Socket) -> Result<(), ListenError> {
        let failed = |cause| ListenError { address: settings.address.clone(), cause };
        let Some(entry) = self.0.entries.borrow().get(&settings.address).cloned() else { return Ok(()) };
        let _turn = entry.turn.lock().await;
        let (began, mut has_waited) = (Instant::now(), false);
        while entry.is_needed() {
            let result = self.open_in_turn(&entry, settings).await;
            // Other sockets may close without end, so only those that had closed by the first try are waited for.
            let lingers_until = self.0.last_closed.get().map(|closed| closed.min(began) + LINGER);
            match result {
                Err(error) if bind::is_in_use(&error) && !has_waited => {
                    // The keeper may not have closed its copy of a socket that was in the way.
                    self.0.keeper.ping().await;
                    has_waited = true;
                }
                Err(error)
                    if bind::is_in_use(&error) && Some(Instant::now()) < lingers_until.max(entry.free_by.get()) =>
                {
                    sleep(RETRY).await
                }
                result => return result.map_err(failed),
            }
        }
        Ok(())
    }

    async fn open_in_turn(&self, entry: &Entry, settings: &Socket) -> io::Result<()> {
        let permissions = self.permissions(settings).await?;
        // A workload can shut its socket down, or delete the file, and the next run must not be left unreachable.
        let is_sound = |open: &Open| bind::listen(&open.fd, settings).is_ok() && !bind::is_shut_down(&open.fd);
        let mut is_usable = entry.open.borrow().as_ref().is_some_and(is_sound);
        if let (Address::Path(path), Some(id), true) = (&settings.address, entry.file(), is_usable) {
            is_usable = self.at_path(path, move |path| file::update(path, id, permissions)).await?;
        }
        if is_usable {
            return Ok(());
        }
        if entry.open.borrow().is_some() {
            entry.replaced_at.set(Some(clock::ticks()));
        }
        self.close(entry);
        let (fd, file) = match &settings.address {
            Address::Ip { protocol, port, host } => (bind::ip(*protocol, *host, *port)?, None),
            Address::Abstract(name) => (bind::abstract_name(name)?, None),
            Address::Path(path) => {
                let (fd, id) = self.at_path(path, move |path| file::create(path, permissions)).await?;
                (fd, Some(id))
            }
        };
        bind::listen(&fd, settings)?;
        self.hold(&settings.address, entry, fd, file)
    }

    fn hold(&self, address: &Address, entry: &Entry, fd: OwnedFd, file: Option<FileId>) -> io::Result<()> {
        let key = Label { address: address.clone(), file, replaced_at: entry.replaced_at.get() }.key();
        self.0.keeper.hold(key.clone(), Some(fd.try_clone()?));
        entry.free_by.set(None);
        *entry.open.borrow_mut() = Some(Open { fd, file, key });
        Ok(())
    }

    /// Fails as [`Self::open`] would, as far as that can be told with nothing changed and no client let in.
    pub(super) async fn try_out(&self, address: &Address) -> Result<(), ListenError> {
        let result = match address {
            Address::Ip { protocol, port, host } => bind::ip(*protocol, *host, *port).map(drop),
            Address::Abstract(name) => bind::abstract_name(name).map(drop),
            Address::Path(path) => self.at_path(path, file::try_out).await,
        };
        result.map_err(|cause| ListenError { address: address.clone(), cause })
    }

    /// Fails if the socket's file could not be given its owner and mode. `held_as` is the address that has that file.
    pub(super) async fn try_permissions(&self, settings: &Socket, held_as: &Address) -> Result<(), ListenError> {
        let Address::Path(path) = &settings.address else { return Ok(()) };
        let failed = |cause| ListenError { address: settings.address.clone(), cause };
        let permissions = self.permissions(settings).await.map_err(failed)?;
        let id = self.0.entries.borrow().get(held_as).and_then(|entry| entry.file());
        self.at_path(path, move |path| file::try_permissions(path, id, permissions)).await.map_err(failed)
    }

    /// Returns the other addresses by which we hold the file that this one leads to.
    pub(super) async fn other_spellings(&self, address: &Address) -> Result<Vec<Address>, ListenError> {
        let Address::Path(path) = address else { return Ok(Vec::new()) };
        let id = self.at_path(path, |path| Ok(file::id_at(path))).await;
        Ok(self.others_with_file(address, id.map_err(|cause| ListenError { address: address.clone(), cause })?))
    }

    fn others_with_file(&self, address: &Address, id: Option<FileId>) -> Vec<Address> {
        let entries = self.0.entries.borrow();
        let others = entries.iter().filter(|(other, entry)| id.is_some() && entry.file() == id && *other != address);
        others.map(|(other, _)| other.clone()).collect()
    }

    /// Holds the socket of `old` under the address `new` too. Returns false if it has closed meanwhile.
    pub(super) async fn respell(&self, old: &Address, new: &Address) -> Result<bool, ListenError> {
        let Some(from) = self.0.entries.borrow().get(old).cloned() else { return Ok(false) };
        let to = self.entry(new);
        let _turns = (from.turn.lock().await, to.turn.lock().await);
        let open = from.open.borrow();
        let Some(open) = open.as_ref() else { return Ok(false) };
        self.close(&to);
        let held = open.fd.try_clone().and_then(|fd| self.hold(new, &to, fd, open.file));
        held.map(|()| true).map_err(|cause| ListenError { address: new.clone(), cause })
    }

    /// Returns each address whose socket has been given up as spoilt, and when.
    pub(super) fn replaced(&self) -> Vec<(Address, u64)> {
        let entries = self.0.entries.borrow();
        entries.iter().filter_map(|(address, entry)| Some((address.clone(), entry.replaced_at.get()?))).collect()
    }

    /// Returns the descriptors for a run whose sockets have been opened.
    pub fn for_run(&self, sockets: &[Socket], core: &Core) -> Result<Descriptors, ListenError> {
        let copy = |address: &Address| -> io::Result<OwnedFd> {
            let entries = self.0.entries.borrow();
            let open = entries.get(address).ok_or(Errno::NOTCONN)?.open.borrow();
            let fd = open.as_ref().ok_or(Errno::NOTCONN)?.fd.try_clone()?;
            descriptors::check_outside_reserve(&fd)?;
            // All who have the socket share this flag, and a replica that relies on it would hang without it.
            if core.sockets().get(address).is_some_and(|wanted| wanted.processes == 1) {
                rustix::io::ioctl_fionbio(&fd, false)?;
            }
            Ok(fd)
        };
        let numbered = (0..).zip(sockets).map(|(index, Socket { address, .. })| match copy(address) {
            Ok(fd) => Ok((Descriptor::Socket(index), fd)),
            Err(cause) => Err(ListenError { address: address.clone(), cause }),
        });
        numbered.collect()
    }

    /// Returns the inode of each socket that is open.
    pub(super) fn inodes(&self) -> BTreeMap<Address, u64> {
        let inode = |entry: &Entry| Some(rustix::fs::fstat(&entry.open.borrow().as_ref()?.fd).ok()?.st_ino);
        self.0.entries.borrow().iter().filter_map(|(address, entry)| Some((address.clone(), inode(entry)?))).collect()
    }

    pub(super) fn entry(&self, address: &Address) -> Rc<Entry> {
        self.0.entries.borrow_mut().entry(address.clone()).or_default().clone()
    }

    pub(super) fn close_if_unneeded(&self, address: &Address, entry: Rc<Entry>) {
        if entry.is_needed() {
            return;
        }
        if entry.file().is_none() {
            self.close(&entry);
        }
        let (sockets, address) = (self.clone(), address.clone());
        spawn_local(async move {
            let _turn = entry.turn.lock().await;
            if !entry.is_needed() {
                // The keeper has the socket until the file is gone, so that the next controller would finish this.
                sockets.remove_file(&address, &entry).await;
                sockets.close(&entry);
            }
            // The table and this task are the only two that know the entry.
            if !entry.is_needed() && Rc::strong_count(&entry) == 2 {
                sockets.0.entries.borrow_mut().remove(&address);
            }
        });
    }

    fn close(&self, entry: &Entry) {
        if let Some(Open { key, .. }) = entry.open.take() {
            self.0.keeper.hold(key, None);
            self.0.last_closed.set(Some(Instant::now()));
        }
    }

    /// Removes the files of a daemon that is ending. The sockets themselves close when the keeper exits.
    pub fn remove_files(&self) -> impl Future<Output = ()> + use<> {
        let mut removals = JoinSet::new();
        for (address, entry) in self.0.entries.borrow().clone() {
            let sockets = self.clone();
            entry.is_wanted.set(false);
            removals.spawn_local(async move { sockets.remove_file(&address, &entry).await });
        }
        async { _ = timeout(LAST_WAIT, removals.join_all()).await }
    }

    /// Closes this controller's copies when its keeper is dead, so that the next daemon finds the addresses free.
    pub fn abandon(&self) {
        for entry in self.0.entries.take().into_values() {
            entry.is_wanted.set(false);
            entry.open.take();
        }
    }

    async fn remove_file(&self, address: &Address, entry: &Entry) {
        // The file stays for as long as it is needed under another spelling of its path.
        if let (Address::Path(path), Some(id)) = (address, entry.file())
            && !self.others_with_file(address, Some(id)).iter().any(|other| self.entry(other).is_needed())
            && let Err(error) = self.at_path(path, move |path| file::remove(path, id)).await
        {
            tracing::warn!("cannot remove the socket {address}: {}", describe(&error));
        }
    }

    async fn permissions(&self, settings: &Socket) -> io::Result<Permissions> {
        let mode = settings.file_mode();
        let Some(owner) = &settings.owner else { return Ok(Permissions { mode, uid: None, gid: None }) };
        let settings = settings.clone();
        let look_up = move || {
            let (name, group) = settings.user_and_group();
            let (uid, gid) = user::owner(name, group).map_err(io::Error::other)?;
            Ok(Permissions { mode, uid, gid })
        };
        self.off_thread(format!("the account of {owner}"), look_up).await
    }

    async fn at_path<T: Send + 'static>(
        &self,
        path: &Path,
        job: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (folder, path) = (format!("the folder {}", path.parent().unwrap_or(path).display()), path.to_owned());
        self.off_thread(folder, move || job(&path)).await
    }

    /// `what` is the thing that the job may hang on.
    pub(super) async fn off_thread<T: Send + 'static>(
        &self,
        what: String,
        job: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let answer = self.0.queues.of(what.clone()).run(PATIENCE, job).await;
        answer.map_err(|cause| io::Error::other(format!("cannot read {what}: {cause}")))?
    }
}
