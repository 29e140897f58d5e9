//! The temporary files that runs are given: a private `TMPDIR`, their pod's directory and a socket for sd_notify.

use std::cell::Cell;
use std::fs::{self, DirBuilder, Permissions};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, RandomState};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, lchown};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, RawDir};

use super::thread::off_thread;
use crate::sys::clock::monotonic;
use crate::sys::footprint::{ensure_scratch, remove_tree};
use crate::sys::lock;

pub struct Scratch {
    root: PathBuf,
    own_uid: u32,
    /// The root may have been made since it was last locked.
    is_new: Cell<bool>,
}

impl Scratch {
    pub fn new(root: PathBuf) -> Self {
        Self { root, own_uid: rustix::process::geteuid().as_raw(), is_new: Cell::new(true) }
    }

    /// Returns a lock against cleaners, if the root is there and may have none.
    pub fn lock_if_new(&self) -> Option<(&Path, OwnedFd)> {
        self.is_new.take().then(|| Some((&*self.root, lock::against_cleaners(&self.root).ok()?)))?
    }

    fn ensure_root(&self) -> io::Result<()> {
        self.is_new.set(self.is_new.get() || !self.root.exists());
        ensure_scratch(&self.root)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// One that the last run left empty is used again, which is far cheaper than a new one. `owner` is a user and a
    /// group, if those are not ours.
    pub fn make_fresh(&self, name: &str, owner: Option<(u32, u32)>) -> io::Result<()> {
        let path = self.path(name);
        match is_fresh(&path, owner.map_or(self.own_uid, |(uid, _)| uid)) {
            Ok(true) => return Ok(()),
            Err(rustix::io::Errno::NOENT) => {}
            Ok(false) | Err(_) => self.discard(name),
        }
        self.ensure_root()?;
        DirBuilder::new().mode(0o700).create(&path)?;
        fs::set_permissions(&path, Permissions::from_mode(0o700))?;
        owner.map_or(Ok(()), |(uid, gid)| lchown(&path, Some(uid), Some(gid)))
    }

    /// The directory of one launch of a pod. Its members may be different users, so it is open to whoever knows its name.
    pub fn pod_dir(&self, pod: &str, launch: u64) -> io::Result<PathBuf> {
        let (folder, prefix) = (self.path(&pod_folder(pod)), format!("{launch}-"));
        let mut found = fs::read_dir(&folder).into_iter().flatten().flatten();
        if let Some(entry) = found.find(|entry| entry.file_name().to_string_lossy().starts_with(&prefix)) {
            return Ok(entry.path());
        }
        self.ensure_root()?;
        self.discard(&pod_folder(pod));
        ensure_scratch(&folder)?;
        let path = folder.join(format!("{prefix}{:016x}", RandomState::new().hash_one(pod)));
        fs::create_dir(&path)?;
        fs::set_permissions(&path, Permissions::from_mode(0o777))?;
        Ok(path)
    }

    pub fn bind_socket(&self, name: &str, owner: Option<(u32, u32)>) -> io::Result<(PathBuf, OwnedFd)> {
        // A process's name may be longer than a socket's address.
        let path =
            self.path(&format!(".notify-{:016x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(name)));
        self.ensure_root()?;
        let _ = fs::remove_file(&path);
        let socket = UnixDatagram::bind(&path)?;
        socket.set_nonblocking(true)?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        owner.map_or(Ok(()), |(uid, gid)| lchown(&path, Some(uid), Some(gid)))?;
        Ok((path, socket.into()))
    }

    /// Takes the directory away at once, and deletes what is in it in the background.
    pub fn discard(&self, name: &str) {
        let path = self.path(name);
        if fs::remove_dir(&path).is_err_and(|error| error.kind() != io::ErrorKind::NotFound) {
            let trash = self.root.join(format!(".trash-{}", monotonic().as_nanos()));
            match fs::rename(&path, &trash) {
                Ok(()) => drop(tokio::task::spawn_local(off_thread(move || remove_tree(&trash)))),
                // A full disk may have no room for the new name, and this is how to make some.
                Err(_) => remove_tree(&path),
            }
        }
    }
}

/// No process's name begins with a dot.
pub fn pod_folder(pod: &str) -> String {
    format!(".pod-{pod}")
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
