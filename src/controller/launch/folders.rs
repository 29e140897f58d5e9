//! The daemon's temporary folders. Everything that is made or removed in them goes through here.

use std::fs::{self, DirBuilder, Permissions};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, RandomState};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, lchown};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, RawDir};

use super::error::StartError;
use super::lookups::Owner;
use crate::controller::keeper::KeeperClient;
use crate::controller::thread::off_thread;
use crate::keeper::protocol::Held;
use crate::sys::clock::monotonic;
use crate::sys::lock;
use crate::sys::runtime_paths::{RuntimePaths, ensure_folder, remove_tree};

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
    root: PathBuf,
    own_uid: u32,
    keeper: KeeperClient,
}

impl Folders {
    pub fn new(paths: &RuntimePaths, state_dir: Option<&Path>, keeper: &KeeperClient) -> Self {
        let folder = |root: &Option<PathBuf>| root.clone().map(|root| Folder::new(root, keeper.clone()));
        let containers = folder(&paths.containers.disk).zip(folder(&paths.containers.memory));
        // With no state directory, images last as long as the daemon.
        let image_store = state_dir.map(Path::to_owned).or_else(|| Some(paths.scratch.as_ref()?.join(".state")));
        Self {
            scratch: folder(&paths.scratch),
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
    fn new(root: PathBuf, keeper: KeeperClient) -> Self {
        let folder = Self { root, own_uid: rustix::process::geteuid().as_raw(), keeper };
        folder.lock();
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Makes an empty folder of mode 0700. One that the last run left so is used again, which is far cheaper.
    pub fn make_fresh(&self, name: &str, owner: Option<Owner>) -> io::Result<PathBuf> {
        let path = self.path(name);
        match is_fresh(&path, owner.map_or(self.own_uid, |owner| owner.uid)) {
            Ok(true) => return Ok(path),
            Err(rustix::io::Errno::NOENT) => {}
            Ok(false) | Err(_) => self.discard(name),
        }
        self.ensure_root()?;
        DirBuilder::new().mode(0o700).create(&path)?;
        hand_over(&path, 0o700, owner)?;
        Ok(path)
    }

    /// Finds or makes the only folder in `parent`, whose name begins with `prefix`. The rest of the name is random, and
    /// it is open to whoever knows that, because those who share it may be different users.
    pub fn shared(&self, parent: &str, prefix: &str) -> io::Result<PathBuf> {
        let mut entries = fs::read_dir(self.path(parent)).into_iter().flatten().flatten();
        if let Some(entry) = entries.find(|entry| entry.file_name().to_string_lossy().starts_with(prefix)) {
            return Ok(entry.path());
        }
        self.ensure_root()?;
        self.discard(parent);
        ensure_folder(&self.path(parent))?;
        let path = self.path(parent).join(format!("{prefix}{:016x}", RandomState::new().hash_one(parent)));
        fs::create_dir(&path)?;
        hand_over(&path, 0o777, None)?;
        Ok(path)
    }

    pub fn bind_socket(&self, name: &str, owner: Option<Owner>) -> io::Result<(PathBuf, OwnedFd)> {
        // A process's name may be longer than a socket's address.
        let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one(name);
        let path = self.path(&format!(".notify-{digest:016x}"));
        self.ensure_root()?;
        let _ = fs::remove_file(&path);
        let socket = UnixDatagram::bind(&path)?;
        socket.set_nonblocking(true)?;
        hand_over(&path, 0o600, owner)?;
        Ok((path, socket.into()))
    }

    /// Takes a folder away at once, and deletes what is in it in the background.
    pub fn discard(&self, name: &str) {
        let path = self.path(name);
        if fs::remove_dir(&path).is_err_and(|error| error.kind() != io::ErrorKind::NotFound) {
            let trash = self.root.join(format!(".trash-{}", monotonic().as_nanos()));
            if fs::rename(&path, &trash).is_ok() {
                tokio::task::spawn_local(off_thread(move || remove_tree(&trash)));
            } else {
                // A full disk may have no room for the new name, and this is how to make some.
                remove_tree(&path);
            }
        }
    }

    fn ensure_root(&self) -> io::Result<()> {
        let is_new = !self.root.exists();
        ensure_folder(&self.root)?;
        if is_new {
            self.lock();
        }
        Ok(())
    }

    /// The keeper holds the lock, so that it lasts while there is no controller.
    fn lock(&self) {
        if let Ok(lock) = lock::against_cleaners(&self.root) {
            self.keeper.hold(Held::Other(format!("lock on {}", self.root.display())), Some(lock));
        }
    }
}

/// The mode is set by itself because the daemon's umask may have narrowed it.
fn hand_over(path: &Path, mode: u32, owner: Option<Owner>) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    owner.map_or(Ok(()), |owner| lchown(path, Some(owner.uid), Some(owner.gid)))
}

fn is_fresh(path: &Path, uid: u32) -> rustix::io::Result<bool> {
    let dir = rustix::fs::open(path, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
    let found = rustix::fs::fstat(&dir)?;
    let mut buffer = [MaybeUninit::uninit(); 1024];
    let mut entries = RawDir::new(&dir, &mut buffer);
    while let Some(entry) = entries.next() {
        if !matches!(entry?.file_name().to_bytes(), b"." | b"..") {
            return Ok(false);
        }
    }
    Ok(found.st_uid == uid && found.st_mode & 0o7777 == 0o700)
}
