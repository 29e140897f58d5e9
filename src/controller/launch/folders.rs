//! The daemon's temporary folders. Everything that is made or removed in them goes through here, by descriptor.

use std::cell::RefCell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, RandomState};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::fchown;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{AtFlags, Gid, Mode, Uid, chownat, fchmod, fstat, unlinkat};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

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

pub struct Folders {
    /// This has each run's `TMPDIR`, the pods' directories and the sockets for sd_notify.
    scratch: Option<Folder>,
    containers: Option<ContainerFolders>,
    /// This stands for the state directory in `dacapo image`.
    image_store: PathBuf,
}

pub struct ContainerFolders {
    /// This has what containers write.
    pub disk: Folder,
    /// This has their bundles, and so their secrets.
    pub memory: Folder,
}

/// It is made when it is needed, and again if a cleaner has removed it.
pub struct Folder {
    path: PathBuf,
    mode: u32,
    open: RefCell<Option<Arc<OwnFolder>>>,
    deletions: JobQueue,
    keeper: KeeperClient,
}

/// Who may reach a folder that a pod's members share.
#[derive(Clone, Copy)]
pub enum Audience {
    /// Its name is a secret that only the members have.
    WhoeverKnowsItsName,
    /// Any user can read its name in a container's `mountinfo`. Each member that is not root is let in by its uid.
    Members(Option<Owner>),
}

impl Folders {
    pub fn new(paths: &RuntimePaths, state_dir: Option<&Path>, keeper: &KeeperClient) -> Self {
        let folder = |path: &Option<PathBuf>, mode| path.clone().map(|path| Folder::new(path, mode, keeper.clone()));
        let containers = folder(&paths.containers.disk, PRIVATE).zip(folder(&paths.containers.memory, PRIVATE));
        // With no state directory, images last as long as the daemon.
        let image_store = state_dir.map(Path::to_owned).or_else(|| Some(paths.scratch.as_ref()?.join(".state")));
        Self {
            scratch: folder(&paths.scratch, SCRATCH_MODE),
            containers: containers.map(|(disk, memory)| ContainerFolders { disk, memory }),
            image_store: image_store.unwrap_or_default(),
        }
    }

    pub fn scratch(&self) -> io::Result<&Folder> {
        self.scratch.as_ref().ok_or_else(|| io::Error::other(StartError::NoTemporaryDirectory))
    }

    pub fn containers(&self) -> Result<&ContainerFolders, StartError> {
        self.containers.as_ref().ok_or(StartError::NoTemporaryDirectory)
    }

    pub fn image_store(&self) -> &Path {
        &self.image_store
    }

    pub fn all(&self) -> impl Iterator<Item = &Folder> {
        self.scratch.iter().chain(self.containers.iter().flat_map(|folders| [&folders.disk, &folders.memory]))
    }
}

impl Folder {
    fn new(path: PathBuf, mode: u32, keeper: KeeperClient) -> Self {
        let folder = Self { path, mode, open: RefCell::default(), deletions: JobQueue::default(), keeper };
        // An earlier release may have left it more open.
        if let Ok(found) = OwnFolder::open_temporary(&folder.path).and_then(|it| it.set_mode(mode).map(|()| it)) {
            folder.hold(found);
        }
        folder
    }

    /// The path of something that has been made in it, if that is still there.
    pub fn existing(&self, name: &str) -> Option<PathBuf> {
        let root = self.open.borrow().clone()?;
        (root.stat(name).is_ok() && root.is_in_place()).then(|| self.path.join(name))
    }

    /// Makes an empty folder of mode 0700. One that the last run left so is used again, which is far cheaper.
    pub fn make_fresh(&self, name: &str, owner: Option<Owner>) -> io::Result<PathBuf> {
        let root = self.ensure_root()?;
        match root.folder(name).and_then(|found| is_fresh(&found, owner)) {
            Ok(true) => return Ok(self.path.join(name)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Ok(false) | Err(_) => self.discard(name),
        }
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
            // On a file system with no ACLs, only its name can guard it.
            Audience::Members(Some(Owner { uid, .. })) if is_closed => {
                acl::let_pass(parent.as_fd(), uid).or_else(|_| parent.set_mode(SCRATCH_MODE))?;
            }
            Audience::WhoeverKnowsItsName | Audience::Members(_) => {}
        }
        Ok(parent.path().join(name))
    }

    fn make_shared(&self, root: &OwnFolder, parent: &str, prefix: &str) -> io::Result<(OwnFolder, String)> {
        self.discard(parent);
        let name = format!("{prefix}{:016x}", RandomState::new().hash_one(parent));
        let parent = root.make_folder(parent, PRIVATE)?;
        parent.make_folder(&name, 0o777)?;
        Ok((parent, name))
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
        let Some(root) = self.open.borrow().clone() else { return };
        if let Ok(()) | Err(Errno::NOENT) = unlinkat(&root, name, AtFlags::REMOVEDIR) {
            return;
        }
        let trash = format!(".trash-{}", monotonic().as_nanos());
        if root.rename(name, &trash).is_err() {
            // A full disk may have no room for the new name, and this is how to make some.
            return root.remove_tree(name);
        }
        let deletions = self.deletions.clone();
        tokio::task::spawn_local(async move { deletions.run(DELETE_PATIENCE, move || root.remove_tree(&trash)).await });
    }

    fn ensure_root(&self) -> io::Result<Arc<OwnFolder>> {
        let open = self.open.borrow().clone();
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
        self.open.borrow_mut().insert(Arc::new(root)).clone()
    }
}

fn is_fresh(folder: &OwnFolder, owner: Option<Owner>) -> io::Result<bool> {
    let (found, uid) = (fstat(folder)?, owner.map_or(rustix::process::geteuid().as_raw(), |owner| owner.uid));
    Ok(found.st_uid == uid && found.st_mode & 0o7777 == 0o700 && folder.names()?.next().is_none())
}
