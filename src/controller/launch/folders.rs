//! The daemon's temporary folders. Everything that is made or removed in them goes through here, by descriptor.
//!
//! The folder in the state directory is used only through a queue, since its disk may hang. The others are on the path
//! of every start, so they are used on the controller's thread, for a fixed number of calls: no tree is walked there.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, RandomState};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::fchown;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use rustix::fs::{AtFlags, Gid, Mode, Uid, chownat, fchmod, fstat, unlinkat};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::spawn_local;

use super::error::StartError;
use super::lookups::Owner;
use crate::controller::keeper::KeeperClient;
use crate::controller::thread::JobQueue;
use crate::keeper::protocol::Held;
use crate::sys::clock::monotonic;
use crate::sys::files::folder::OwnFolder;
use crate::sys::files::{acl, lock};
use crate::sys::runtime_paths::{RuntimePaths, SCRATCH_MODE};

/// Nobody but the runtime, which is root, has to reach what containers use.
const PRIVATE: u32 = 0o700;
/// What cannot be deleted in the background within this long is deleted when the daemon ends.
const DELETE_PATIENCE: Duration = Duration::from_secs(3600);
const DISK_PATIENCE: Duration = Duration::from_secs(30);

pub struct Folders {
    /// The scratch folder has each run's `TMPDIR`, the pods' directories and the sockets for sd_notify.
    scratch: Option<Folder>,
    containers: Option<ContainerFolders>,
    /// The folder that `dacapo image` is given as its state directory.
    image_store: PathBuf,
    state_dir: Option<PathBuf>,
    /// Jobs run in the order in which they were queued, so a run's folder is removed before the next one's is made.
    disk_jobs: JobQueue,
}

pub struct ContainerFolders {
    /// The folder for what containers write, which only a job in [`Folders::on_disk`] may use.
    pub disk: Arc<Folder>,
    /// The folder for containers' bundles, and so for their secrets.
    pub memory: Folder,
}

/// A temporary folder, which is made when it is needed, and again if a cleaner has removed it.
pub struct Folder {
    path: PathBuf,
    mode: u32,
    used_on: UsedOn,
    open: Mutex<Option<Arc<OwnFolder>>>,
    deletions: UnboundedSender<Deletion>,
    /// These entries could not be renamed, so their names cannot be used until their deletions have ended.
    being_deleted: Mutex<Vec<Weak<str>>>,
    keeper: KeeperClient,
}

#[derive(Clone, Copy)]
enum UsedOn {
    ControllerThread,
    JobQueue,
}

struct Deletion {
    root: Arc<OwnFolder>,
    name: Arc<str>,
}

/// Who may reach a folder that a pod's members share.
#[derive(Clone, Copy)]
pub enum Audience {
    /// The folder's name is a secret that only the members have.
    WhoeverKnowsItsName,
    /// Any user can read the name in a container's `mountinfo`, so each member that is not root is let in by its uid.
    Members(Option<Owner>),
}

impl Folders {
    pub fn new(paths: &RuntimePaths, state_dir: Option<&Path>, keeper: &KeeperClient) -> Self {
        let folder = |path: &Option<PathBuf>, mode, used_on| {
            path.clone().map(|path| Folder::new(path, mode, used_on, keeper.clone()))
        };
        let disk = folder(&paths.containers.disk, PRIVATE, UsedOn::JobQueue).map(Arc::new);
        let containers = disk.zip(folder(&paths.containers.memory, PRIVATE, UsedOn::ControllerThread));
        // With no state directory, images last as long as the daemon.
        let image_store = state_dir.map(Path::to_owned).or_else(|| Some(paths.scratch.as_ref()?.join(".state")));
        Self {
            scratch: folder(&paths.scratch, SCRATCH_MODE, UsedOn::ControllerThread),
            containers: containers.map(|(disk, memory)| ContainerFolders { disk, memory }),
            image_store: image_store.unwrap_or_default(),
            state_dir: state_dir.map(Path::to_owned),
            disk_jobs: JobQueue::default(),
        }
    }

    pub fn scratch(&self) -> io::Result<&Folder> {
        self.scratch.as_ref().ok_or_else(|| io::Error::other(StartError::NoTemporaryDirectory))
    }

    pub fn containers(&self) -> Result<&ContainerFolders, StartError> {
        self.containers.as_ref().ok_or(StartError::NoTemporaryDirectory)
    }

    pub fn temporary_paths(&self) -> Vec<PathBuf> {
        let of_containers = self.containers.iter().flat_map(|folders| [&*folders.disk, &folders.memory]);
        self.scratch.iter().chain(of_containers).map(|folder| folder.path.clone()).collect()
    }

    pub fn image_store(&self) -> &Path {
        &self.image_store
    }

    pub fn state_dir(&self) -> Option<&Path> {
        self.state_dir.as_deref()
    }

    /// Runs a job that uses the image store or the containers' folder on disk.
    pub async fn on_disk<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> Result<T, StartError> {
        let done = self.disk_jobs.run(DISK_PATIENCE, job).await;
        done.map_err(|cause| StartError::NoAnswer("the image store".to_owned(), cause))
    }

    /// Discards an entry from both of the containers' folders.
    pub fn discard_for_containers(&self, name: &str) {
        let Some(ContainerFolders { disk, memory }) = &self.containers else { return };
        memory.discard(name);
        let (jobs, disk, name) = (self.disk_jobs.clone(), disk.clone(), name.to_owned());
        spawn_local(async move { jobs.run(DELETE_PATIENCE, move || disk.discard(&name)).await });
    }
}

impl Folder {
    fn new(path: PathBuf, mode: u32, used_on: UsedOn, keeper: KeeperClient) -> Self {
        let (deletions, asked_for) = unbounded_channel();
        spawn_local(delete_in_turn(asked_for));
        let (open, being_deleted) = Default::default();
        let folder = Self { path, mode, used_on, open, deletions, being_deleted, keeper };
        // An earlier release may have left the folder more open.
        if let Ok(found) = OwnFolder::open_temporary(&folder.path).and_then(|it| it.set_mode(mode).map(|()| it)) {
            folder.hold(found);
        }
        folder
    }

    /// The path of an entry of this folder, if the entry is still there.
    pub fn existing(&self, name: &str) -> Option<PathBuf> {
        let root = locked(&self.open).clone()?;
        (root.stat(name).is_ok() && root.is_in_place()).then(|| self.path.join(name))
    }

    pub fn is_local(&self) -> bool {
        locked(&self.open).as_ref().is_some_and(|root| root.is_local())
    }

    /// Makes an empty folder of mode 0700. One that the last run left so is used again, which is far cheaper.
    pub fn make_fresh(&self, name: &str, owner: Option<Owner>) -> io::Result<PathBuf> {
        let root = self.ensure_root()?;
        self.check_is_free(name)?;
        match root.folder(name).and_then(|found| found.is_fresh(owner.map(|Owner { uid, gid }| (uid, gid)))) {
            Ok(true) => return Ok(self.path.join(name)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Ok(false) | Err(_) => self.discard(name),
        }
        self.check_is_free(name)?;
        let folder = root.make_folder(name, 0o700)?;
        if let Some(Owner { uid, gid }) = owner {
            fchown(&folder, Some(uid), Some(gid))?;
        }
        Ok(folder.path().to_owned())
    }

    /// Finds or makes the only folder in `parent`, whose name begins with `prefix`. The rest of the name is random, and
    /// anyone who reaches it may write in it, because those who share it may be different users.
    pub fn shared(&self, parent: &str, prefix: &str, audience: Audience) -> io::Result<PathBuf> {
        let root = self.ensure_root()?;
        self.check_is_free(parent)?;
        let find = |parent: OwnFolder| {
            let name =
                parent.names().ok()?.flat_map(|name| name.into_string()).find(|name| name.starts_with(prefix))?;
            Some((parent, name))
        };
        let existing = match root.folder(parent) {
            Ok(found) => find(found),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        let (parent, name) = match existing {
            Some(found) => found,
            None => self.make_shared(&root, parent, prefix)?,
        };
        let is_closed = fstat(&parent)?.st_mode & 0o001 == 0;
        match audience {
            Audience::WhoeverKnowsItsName if is_closed => parent.set_mode(SCRATCH_MODE)?,
            // On a file system with no ACLs, only the folder's name can guard it.
            Audience::Members(Some(Owner { uid, .. })) if is_closed => {
                acl::let_pass(parent.as_fd(), uid).or_else(|_| parent.set_mode(SCRATCH_MODE))?;
            }
            Audience::WhoeverKnowsItsName | Audience::Members(_) => {}
        }
        Ok(parent.path().join(name))
    }

    fn make_shared(&self, root: &OwnFolder, parent: &str, prefix: &str) -> io::Result<(OwnFolder, String)> {
        self.discard(parent);
        self.check_is_free(parent)?;
        let name = format!("{prefix}{:016x}", RandomState::new().hash_one(parent));
        let parent = root.make_folder(parent, PRIVATE)?;
        parent.make_folder(&name, 0o777)?;
        Ok((parent, name))
    }

    /// Finds or makes, in `parent`, a run's own `/tmp` and `/var/tmp`. Those of an earlier run are discarded, and those
    /// of a later one are used, so that a probe which comes late takes nothing from it.
    pub fn private_tmp(&self, parent: &str, run: u64) -> io::Result<[PathBuf; 2]> {
        let root = self.ensure_root()?;
        self.check_is_free(parent)?;
        let latest = |found: OwnFolder| found.names().ok()?.find_map(|name| name.to_str().ok()?.parse::<u64>().ok());
        let names = |run: u64| [run.to_string(), format!("{run}-var")];
        let existing = match root.folder(parent) {
            Ok(found) => latest(found).filter(|latest| *latest >= run),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        if existing.is_none() {
            self.discard(parent);
            self.check_is_free(parent)?;
            let parent = root.make_folder(parent, PRIVATE)?;
            // The one that is looked for is made last, so that half of a pair is never found.
            for name in names(run).iter().rev() {
                parent.make_folder(name, PRIVATE)?.set_mode(0o1777)?;
            }
        }
        Ok(names(existing.unwrap_or(run)).map(|name| self.path.join(parent).join(name)))
    }

    pub fn bind_socket(&self, name: &str, owner: Option<Owner>) -> io::Result<(PathBuf, OwnedFd)> {
        // A process's name may be longer than a socket's address.
        let name = format!(".notify-{:016x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(name));
        let (root, path) = (self.ensure_root()?, self.path.join(&name));
        root.remove(&name);
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, flags, None)?;
        // The file takes its mode from the socket, so it is never open to others.
        fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
        rustix::net::bind(&socket, &SocketAddrUnix::new(&path)?)?;
        if let Some(Owner { uid, gid }) = owner {
            chownat(&root, &name, Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)), AtFlags::SYMLINK_NOFOLLOW)?;
        }
        Ok((path, socket))
    }

    /// Takes a folder away at once, and deletes what is in it in the background.
    pub fn discard(&self, name: &str) {
        let Some(root) = locked(&self.open).clone() else { return };
        if let Ok(()) | Err(Errno::NOENT) = unlinkat(&root, name, AtFlags::REMOVEDIR) {
            return;
        }
        let trash = format!(".trash-{}", monotonic().as_nanos());
        // A full disk may have no room for the new name, and deleting is how to make some.
        let name: Arc<str> = match (root.rename(name, &trash), self.used_on) {
            (Ok(()), _) => trash.into(),
            (Err(_), UsedOn::JobQueue) => return root.remove_tree(name),
            (Err(_), UsedOn::ControllerThread) => {
                let name = name.into();
                locked(&self.being_deleted).push(Arc::downgrade(&name));
                name
            }
        };
        // The task that deletes lives for as long as this folder does.
        let _ = self.deletions.send(Deletion { root, name });
    }

    fn check_is_free(&self, name: &str) -> io::Result<()> {
        let mut being_deleted = locked(&self.being_deleted);
        being_deleted.retain(|entry| entry.strong_count() > 0);
        if being_deleted.iter().filter_map(Weak::upgrade).any(|entry| &*entry == name) {
            return Err(io::Error::other("the last one is still being deleted"));
        }
        Ok(())
    }

    fn ensure_root(&self) -> io::Result<Arc<OwnFolder>> {
        let open = locked(&self.open).clone();
        match open.filter(|root| root.is_in_place()) {
            Some(root) => Ok(root),
            None => Ok(self.hold(OwnFolder::make_temporary(&self.path, self.mode)?)),
        }
    }

    /// The keeper holds the lock, so that it lasts while there is no controller.
    fn hold(&self, root: OwnFolder) -> Arc<OwnFolder> {
        if let Ok(lock) = lock::against_cleaners(&root) {
            self.keeper.hold(Held::Other(format!("lock on {}", self.path.display())), Some(lock));
        }
        locked(&self.open).insert(Arc::new(root)).clone()
    }
}

async fn delete_in_turn(mut deletions: UnboundedReceiver<Deletion>) {
    let queue = JobQueue::default();
    while let Some(Deletion { root, name }) = deletions.recv().await {
        let _ = queue.run(DELETE_PATIENCE, move || root.remove_tree(&name)).await;
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
