//! The file of a Unix socket. Everything here can hang on a mount, and another user may be able to change the folder.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Gid, Mode, OFlags, Uid, chmod, chownat, fchmod, fstat, openat, unlinkat};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with, sockopt};
use rustix::process::{getegid, geteuid};

use super::bind;
use crate::safe_path::{Access, FileId, Place};
use crate::sys::Pid;

const FOLDER_MODE: u32 = 0o755;

#[derive(Clone, Copy)]
pub struct Permissions {
    pub mode: u32,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
}

/// Makes the file, in place of any stale socket. Nobody can connect yet, since the socket does not listen.
pub fn create(path: &Path, permissions: Permissions) -> io::Result<(OwnedFd, FileId)> {
    let place = Place::find_making_folders(path, FOLDER_MODE)?;
    check_free(&place)?;
    let (folder, name) = place.entry();
    if place.exists() {
        unlinkat(folder, name, AtFlags::empty())?;
    }
    let socket = bind::unbound(AddressFamily::UNIX, SocketType::STREAM)?;
    // The file is born with this mode, which tells it from any other that is moved into its place.
    fchmod(&socket, Mode::empty())?;
    // Some programs compare the name that a socket was bound by with their own settings.
    let by_name = !place.ends_in_link() && !can_be_redirected(path);
    rustix::net::bind(&socket, &SocketAddrUnix::new(if by_name { path.into() } else { in_proc(folder).join(name) })?)?;
    let file = openat(folder, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
    if !is_newborn(&file)? {
        return Err(io::Error::other("its file was replaced while it was being made"));
    }
    set_permissions(&file, permissions).inspect_err(|_| _ = unlinkat(folder, name, AtFlags::empty()))?;
    Ok((socket, FileId::from(&fstat(&file)?)))
}

/// Fails as [`create`] would for what is at the path, and changes nothing.
pub fn try_out(path: &Path) -> io::Result<()> {
    match Place::find(path) {
        Ok(place) => check_free(&place),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

/// Returns false if the path no longer leads to this file. Otherwise the file is given the permissions.
pub fn update(path: &Path, id: FileId, permissions: Permissions) -> io::Result<bool> {
    let Some(place) = find(path, id)? else { return Ok(false) };
    set_permissions(place.pin(Access::Write)?, permissions).map(|()| true)
}

/// The socket must still be open, so that no other file can have its id.
pub fn remove(path: &Path, id: FileId) -> io::Result<()> {
    let Some(place) = find(path, id)? else { return Ok(()) };
    place.check_may_create()?;
    let (folder, name) = place.entry();
    Ok(unlinkat(folder, name, AtFlags::empty())?)
}

/// Returns the process that began to listen at the path.
pub fn server(path: &Path) -> Option<Pid> {
    let connection = connect_to(Place::find(path).ok()?.pin(Access::Write).ok()?).ok()?;
    Some(sockopt::socket_peercred(connection).ok()?.pid.as_raw_pid())
}

fn find(path: &Path, id: FileId) -> io::Result<Option<Place>> {
    match Place::find(path) {
        Ok(place) => Ok(Some(place).filter(|place| place.pin(Access::Write).ok().and_then(FileId::of) == Some(id))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

fn check_free(place: &Place) -> io::Result<()> {
    place.check_may_create()?;
    if !place.exists() {
        return Ok(());
    }
    if place.kind()? != FileType::Socket {
        return Err(io::Error::other("there is a file there that is not a socket"));
    }
    let file = place.pin(Access::Write)?;
    match connect_to(file) {
        Err(Errno::CONNREFUSED) => Ok(()),
        // A controller has died before it could give the file its mode.
        Err(Errno::ACCESS) if is_newborn(file)? => Ok(()),
        // The server's backlog may be full, or it may take datagrams.
        Ok(_) | Err(Errno::AGAIN | Errno::PROTOTYPE) => Err(Errno::ADDRINUSE.into()),
        Err(error) => Err(error.into()),
    }
}

fn connect_to(file: impl AsFd) -> rustix::io::Result<OwnedFd> {
    let client =
        socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?;
    connect(&client, &SocketAddrUnix::new(in_proc(file))?).map(|()| client)
}

fn is_newborn(file: impl AsFd) -> io::Result<bool> {
    let stat = fstat(file)?;
    Ok(stat.st_mode == FileType::Socket.as_raw_mode() && stat.st_uid == geteuid().as_raw() && stat.st_nlink == 1)
}

fn set_permissions(file: impl AsFd, Permissions { mode, uid, gid }: Permissions) -> io::Result<()> {
    let (stat, uid) = (fstat(&file)?, uid.unwrap_or(geteuid().as_raw()));
    let gid = gid.unwrap_or(getegid().as_raw());
    if (stat.st_uid, stat.st_gid) != (uid, gid) {
        chownat(&file, c"", Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)), AtFlags::EMPTY_PATH)?;
    }
    if stat.st_mode & 0o7777 != mode {
        chmod(in_proc(&file), Mode::from_raw_mode(mode))?;
    }
    Ok(())
}

/// Whether another user could make the path lead to another folder, between our look at it and the `bind`.
fn can_be_redirected(path: &Path) -> bool {
    const STICKY: u32 = 0o1000;
    let stays_put = |folder: &Path| {
        let Some(above) = folder.parent() else { return true };
        let (Ok(folder), Ok(above)) = (folder.symlink_metadata(), above.symlink_metadata()) else { return false };
        let is_guarded = above.mode() & 0o022 == 0 || (above.mode() & STICKY != 0 && folder.uid() == 0);
        folder.is_dir() && above.uid() == 0 && is_guarded
    };
    // The folders are looked at from the top, so that each is known to stay put before it is looked into.
    geteuid().is_root() && !Vec::from_iter(path.ancestors().skip(1)).into_iter().rev().all(stays_put)
}

fn in_proc(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}
