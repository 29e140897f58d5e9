//! The file of a Unix socket. Everything here can hang on a mount, and another user may be able to change the folder.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{
    AtFlags, CWD, FileType, Gid, Mode, OFlags, Uid, chmod, chownat, fchmod, fstat, linkat, openat, unlinkat,
};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with, sockopt};
use rustix::process::{getegid, geteuid};

use super::bind;
use crate::safe_path::{Access, FileId, Place};
use crate::sys::{Pid, describe};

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
    clear(&place)?;
    let (folder, name) = place.entry();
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
    let id = FileId::from(&fstat(&file)?);
    // Not every file system has hard links, and the socket works without one.
    _ = make_second_link(&place, &file, id);
    Ok((socket, id))
}

/// Fails as [`create`] would for what is at the path, and changes nothing.
pub fn try_out(path: &Path) -> io::Result<()> {
    find(path)?.map_or(Ok(()), |place| check_free(&place))
}

/// Fails if we have no right to give these permissions to the file `id`, or to a new one, and changes nothing.
pub fn try_permissions(path: &Path, id: Option<FileId>, mut permissions: Permissions) -> io::Result<()> {
    if let Some(place) = find(path)? {
        let folder = fstat(place.entry().0)?;
        let group = match id.and_then(|id| file_with_id(&place, id)) {
            Some(file) => Some(fstat(file)?.st_gid),
            None => Mode::from_raw_mode(folder.st_mode).contains(Mode::SGID).then_some(folder.st_gid),
        };
        // It takes no right to keep a group, or to get it from the folder.
        permissions.gid = permissions.gid.filter(|gid| Some(*gid) != group);
    }
    // The kernel holds a socket that has no file to the same rules, capabilities and user namespaces included.
    set_permissions(bind::unbound(AddressFamily::UNIX, SocketType::STREAM)?, permissions)
}

/// Gives the file its permissions, and links it back if it was deleted. Returns false if the file is lost.
pub fn update(path: &Path, id: FileId, permissions: Permissions) -> io::Result<bool> {
    let Some(place) = find(path)? else { return Ok(false) };
    if let Some(file) = file_with_id(&place, id) {
        set_permissions(file, permissions)?;
        _ = make_second_link(&place, file, id);
        return Ok(true);
    }
    let Some(file) = second_link(&place).filter(|file| FileId::of(file) == Some(id)) else { return Ok(false) };
    clear(&place)?;
    set_permissions(&file, permissions)?;
    let (folder, name) = place.entry();
    Ok(linkat(CWD, in_proc(&file), folder, name, AtFlags::SYMLINK_FOLLOW).is_ok())
}

/// The socket must still be open, so that no other file can have its id.
pub fn remove(path: &Path, id: FileId) -> io::Result<()> {
    let Some(place) = find(path)? else { return Ok(()) };
    let (folder, name) = place.entry();
    let second = (second_link(&place).and_then(FileId::of) == Some(id)).then(|| second_name(&place));
    for name in second.as_deref().into_iter().chain(file_with_id(&place, id).map(|_| name)) {
        place.check_may_create()?;
        match unlinkat(folder, name, AtFlags::empty()) {
            // Two spellings of one path may close together.
            Err(Errno::NOENT) => {}
            result => result?,
        }
    }
    Ok(())
}

/// Returns the file that the path leads to, or led to before it was deleted.
pub fn id_at(path: &Path) -> Option<FileId> {
    let place = Place::find(path).ok()?;
    if place.exists() { FileId::of(place.pin(Access::Write).ok()?) } else { second_link(&place).and_then(FileId::of) }
}

/// Returns the process that began to listen at the path.
pub fn server(path: &Path) -> Option<Pid> {
    let connection = connect_to(Place::find(path).ok()?.pin(Access::Write).ok()?).ok()?;
    Some(sockopt::socket_peercred(connection).ok()?.pid.as_raw_pid())
}

fn find(path: &Path) -> io::Result<Option<Place>> {
    match Place::find(path) {
        Ok(place) => Ok(Some(place)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

fn file_with_id(place: &Place, id: FileId) -> Option<BorrowedFd<'_>> {
    place.pin(Access::Write).ok().filter(|file| FileId::of(file) == Some(id))
}

/// A socket cannot be bound twice, so only a second link can bring back a deleted file for the runs that have it.
fn make_second_link(place: &Place, file: impl AsFd, id: FileId) -> io::Result<()> {
    place.check_may_create()?;
    let (folder, name) = (place.entry().0, second_name(place));
    match second_link(place).and_then(FileId::of) {
        Some(found) if found == id => return Ok(()),
        Some(_) => unlinkat(folder, &name, AtFlags::empty())?,
        None => {}
    }
    Ok(linkat(CWD, in_proc(&file), folder, &name, AtFlags::SYMLINK_FOLLOW)?)
}

/// Returns what has the second link's name, if that is a socket.
fn second_link(place: &Place) -> Option<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = openat(place.entry().0, second_name(place), flags, Mode::empty()).ok()?;
    (FileType::from_raw_mode(fstat(&file).ok()?.st_mode) == FileType::Socket).then_some(file)
}

fn second_name(place: &Place) -> OsString {
    OsString::from_iter([".".as_ref(), place.entry().1, ".dacapo".as_ref()])
}

/// Removes a stale socket. Anything else that is there is an error.
fn clear(place: &Place) -> io::Result<()> {
    check_free(place)?;
    if place.exists() {
        let (folder, name) = place.entry();
        unlinkat(folder, name, AtFlags::empty())?;
    }
    Ok(())
}

fn check_free(place: &Place) -> io::Result<()> {
    place.check_may_create()?;
    if !place.exists() {
        return Ok(());
    }
    if place.kind()? != FileType::Socket {
        return Err(io::Error::other("there is a file there that is not a socket"));
    }
    match connect_to(place.pin(Access::Write)?) {
        Err(Errno::CONNREFUSED) => Ok(()),
        // The server's backlog may be full, or it may take datagrams.
        Ok(_) | Err(Errno::AGAIN | Errno::PROTOTYPE) => Err(Errno::ADDRINUSE.into()),
        Err(error) => Err(error.into()),
    }
}

fn connect_to(file: impl AsFd) -> rustix::io::Result<OwnedFd> {
    let client =
        socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?;
    let (stat, address) = (fstat(&file)?, SocketAddrUnix::new(in_proc(&file))?);
    match connect(&client, &address) {
        // The mode shuts out the file's owner. That is us, so nobody gains a right while we are let in.
        Err(Errno::ACCESS) if stat.st_uid == geteuid().as_raw() => {
            let mode = Mode::from_raw_mode(stat.st_mode);
            chmod(in_proc(&file), mode | Mode::WUSR)?;
            let result = connect(&client, &address);
            chmod(in_proc(&file), mode)?;
            result
        }
        result => result,
    }
    .map(|()| client)
}

fn is_newborn(file: impl AsFd) -> io::Result<bool> {
    let stat = fstat(file)?;
    Ok(stat.st_mode == FileType::Socket.as_raw_mode() && stat.st_uid == geteuid().as_raw() && stat.st_nlink == 1)
}

fn set_permissions(file: impl AsFd, Permissions { mode, uid, gid }: Permissions) -> io::Result<()> {
    let (stat, uid) = (fstat(&file)?, uid.unwrap_or(geteuid().as_raw()));
    let gid = gid.unwrap_or(getegid().as_raw());
    if (stat.st_uid, stat.st_gid) != (uid, gid) {
        chownat(&file, c"", Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)), AtFlags::EMPTY_PATH).map_err(
            |errno| {
                io::Error::other(format!(
                    "cannot give its file to uid {uid} and gid {gid}: {}",
                    describe(&errno.into())
                ))
            },
        )?;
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
