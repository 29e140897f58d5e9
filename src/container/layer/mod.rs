//! Unpacking one layer.
//!
//! A layer is applied to an overlay of those below it, by a thread whose root is that overlay. So links mean what they
//! will mean in the container, none leads outside, and the kernel writes the whiteouts in its own form.

mod pax;
mod sparse;

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::hash::BuildHasher;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, chroot, lchown, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps, XattrFlags};
use tar::{Entry, EntryType};

use self::pax::Records;
use super::headers::HeaderLimit;
use crate::sys::describe;
use crate::sys::files::folder::remove_tree_in;
use crate::sys::files::mount;

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..opq";
/// A layer may make this many files and folders.
const MOST_PATHS: usize = 5_000_000;
/// Each call on an overlay costs more the deeper its path is, and links can nest folders far beyond a path's length.
const DEEPEST_FOLDER: usize = 512;
/// Before a file of this size is written, the disk is asked whether it has the room.
const LARGE_FILE: u64 = 64 << 20;
/// After an entry has been refused, this much more is read in the hope of reaching the end, where damage shows.
const MOST_READ_AFTER_ERROR: u64 = 64 << 20;

/// The paths that this layer has made, with the folders above them. Only hashes are kept, since paths can be long.
#[derive(Default)]
struct Made(HashSet<u64>);

impl Made {
    fn add(&mut self, path: &Path) -> io::Result<()> {
        for path in path.ancestors() {
            if !self.0.insert(self.0.hasher().hash_one(path)) {
                break;
            }
        }
        if self.0.len() > MOST_PATHS {
            return Err(io::Error::other(format!("the layer has more than {MOST_PATHS} files")));
        }
        Ok(())
    }

    fn contains(&self, path: &Path) -> bool {
        self.0.contains(&self.0.hasher().hash_one(path))
    }
}

pub fn decompress<'a>(bytes: impl Read + Send + 'a) -> io::Result<Box<dyn Read + Send + 'a>> {
    let mut bytes = BufReader::with_capacity(64 << 10, bytes);
    Ok(match bytes.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(bytes)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(bytes)?),
        _ => Box::new(bytes),
    })
}

/// Unpacks a layer into `dir/upper`, and reads `tar` to its end.
pub fn apply(layers: &Path, below: &[String], dir: &Path, tar: &mut (impl Read + Send)) -> io::Result<()> {
    let work = || {
        mount::go_private()?;
        let shown = layers.canonicalize()?;
        let folders = (mount::find_again(layers)?, mount::find_again(dir)?);
        let (layers, dir) = (&mount::path_of(&folders.0), &mount::path_of(&folders.1));
        fs::create_dir(dir.join("empty"))?;
        let (base, below) = if below.is_empty() { (dir, &["empty".to_owned()][..]) } else { (layers, below) };
        mount::overlay(base, below, dir).map_err(|error| {
            io::Error::other(format!("cannot mount an overlay in {}: {}", shown.display(), describe(&error)))
        })?;
        chroot(dir.join("root"))?;
        std::env::set_current_dir("/")?;
        rustix::process::umask(Mode::from_raw_mode(0o022));
        // Damage is the likelier cause of a tar that cannot be read, so a wrong digest is reported first.
        let unpacked = unpack(tar);
        let rest = if unpacked.is_ok() { u64::MAX } else { MOST_READ_AFTER_ERROR };
        io::copy(&mut tar.take(rest), &mut io::sink()).and(unpacked)
    };
    std::thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn unpack(tar: &mut impl Read) -> io::Result<()> {
    let (mut made, limit) = (Made::default(), HeaderLimit::default());
    let mut archive = tar::Archive::new(limit.on(tar));
    let mut entries = archive.entries()?;
    while let Some(entry) = limit.next(&mut entries) {
        let mut entry = entry?;
        let headers = limit.take_bytes();
        let records = Records::among(&headers)?;
        let name = records.get("GNU.sparse.name").or(records.get("path"));
        let name = name.map_or_else(|| entry.path_bytes().into_owned(), <[u8]>::to_vec);
        let name = OsStr::from_bytes(&name);
        if name.len() > libc::PATH_MAX as usize {
            return Err(io::Error::other(format!("an entry's path is longer than {} bytes", libc::PATH_MAX)));
        }
        if entry.size() > LARGE_FILE && entry.size() > free_space()? {
            return Err(io::Error::other(format!("{name:?}: it is larger than the disk's free space")));
        }
        // The `tar` crate misses a size that comes after a value with a newline, and would take data for headers.
        if !entry.header().entry_type().is_gnu_sparse() && records.number("size").is_some_and(|it| it != entry.size()) {
            return Err(io::Error::other(format!("{name:?}: its size cannot be read from its PAX header")));
        }
        let path: PathBuf = Path::new("/").join(name).components().collect();
        let parent = path.parent().unwrap_or(&path);
        let result = keeping_time(path.parent(), || {
            match path.file_name().and_then(|name| name.as_bytes().strip_prefix(WHITEOUT)) {
                Some(OPAQUE) => make_folders(parent).and_then(|()| remove_older(parent, &made)),
                Some(b"" | b"." | b"..") => Err(io::Error::other("it is a whiteout of no file")),
                Some(name) => match parent.join(OsStr::from_bytes(name)) {
                    hidden if made.contains(&hidden) => Ok(()),
                    hidden => remove(&hidden),
                },
                None => {
                    made.add(&path)?;
                    make_folders(parent).and_then(|()| make(&mut entry, &records, &path))
                }
            }
        });
        result.map_err(|error| io::Error::other(format!("{path:?}: {}", describe(&error))))?;
        io::copy(&mut entry, &mut io::sink())?;
    }
    Ok(())
}

/// Changes what is in a folder, or in the nearest one above it that exists, and leaves that folder's time as it was.
fn keeping_time(folder: Option<&Path>, change: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let open = |path| File::options().read(true).custom_flags(libc::O_DIRECTORY).open(path).ok();
    let Some(folder) = folder.and_then(|folder| folder.ancestors().find_map(open)) else { return change() };
    let before = folder.metadata()?.modified()?;
    change()?;
    // The change may have removed the folder itself, by way of a link.
    folder.set_modified(before).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Makes a folder and those above it, unless it lies too deep: by its path, or where the links in that path lead.
fn make_folders(path: &Path) -> io::Result<()> {
    check_depth(path)?;
    fs::create_dir_all(path)?;
    // The kernel knows the true path of the working directory, which this thread has to itself.
    std::env::set_current_dir(path)?;
    check_depth(OsStr::from_bytes(rustix::process::getcwd(Vec::new())?.as_bytes()).as_ref())
}

fn check_depth(folder: &Path) -> io::Result<()> {
    if folder.components().skip(1).count() > DEEPEST_FOLDER {
        return Err(io::Error::other(format!("its folders are nested more than {DEEPEST_FOLDER} deep")));
    }
    Ok(())
}

fn free_space() -> io::Result<u64> {
    let disk = rustix::fs::statvfs("/")?;
    // A file system that has no limit reports no blocks.
    Ok(if disk.f_blocks == 0 { u64::MAX } else { disk.f_bfree.saturating_mul(disk.f_frsize) })
}

/// Empties a directory of all that came from lower layers.
fn remove_older(dir: &Path, made: &Made) -> io::Result<()> {
    let mut left = vec![dir.to_owned()];
    while let Some(dir) = left.pop() {
        for entry in fs::read_dir(&dir)?.collect::<io::Result<Vec<_>>>()? {
            if !made.contains(&entry.path()) {
                keeping_time(Some(&dir), || remove(&entry.path()))?;
            } else if entry.file_type()?.is_dir() {
                left.push(entry.path());
            }
        }
    }
    Ok(())
}

fn remove_folder(path: &Path) -> io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(rustix::io::Errno::INVAL)?;
    remove_tree_in(File::open(parent)?.as_fd(), name)?;
    // If anything has been left, the error of this call gives the reason.
    fs::remove_dir(path).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => remove_folder(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(()),
        Err(error) => Err(error),
    }
}

fn make(entry: &mut Entry<'_, impl Read>, records: &Records<'_>, path: &Path) -> io::Result<()> {
    let header = entry.header().clone();
    let kind = header.entry_type();
    if kind == EntryType::XGlobalHeader {
        return Ok(());
    }
    if !(kind.is_dir() && fs::symlink_metadata(path).is_ok_and(|found| found.is_dir())) {
        remove(path)?;
        let target = match records.get("linkpath") {
            Some(target) => PathBuf::from(OsStr::from_bytes(target)),
            None => entry.link_name()?.unwrap_or_default().into_owned(),
        };
        let node = |kind, device| rustix::fs::mknodat(CWD, path, kind, Mode::empty(), device);
        let device = || {
            io::Result::Ok(rustix::fs::makedev(
                header.device_major()?.unwrap_or(0),
                header.device_minor()?.unwrap_or(0),
            ))
        };
        match kind {
            EntryType::Directory => fs::create_dir(path)?,
            EntryType::Symlink => symlink(target, path)?,
            EntryType::Link => return fs::hard_link(Path::new("/").join(target), path),
            EntryType::Fifo => node(FileType::Fifo, 0)?,
            // To an overlay this device is a whiteout, so none can hold it.
            EntryType::Char if device()? == 0 => return Ok(()),
            EntryType::Char => node(FileType::CharacterDevice, device()?)?,
            EntryType::Block => node(FileType::BlockDevice, device()?)?,
            _ => match sparse::size(records) {
                Some(size) => sparse::write(entry, records, size, File::create_new(path)?)?,
                None => io::copy(entry, &mut File::create_new(path)?).map(drop)?,
            },
        }
    }

    // The owner is set first, because a change of owner clears set-user-id bits and capabilities.
    let id = |key, id: io::Result<u64>| records.number(key).or(id.ok()).and_then(|id| u32::try_from(id).ok());
    lchown(path, id("uid", header.uid()), id("gid", header.gid()))?;
    if !kind.is_symlink() {
        fs::set_permissions(path, Permissions::from_mode(header.mode()? & 0o7777))?;
    }
    for (key, value) in &records.0 {
        let name = key.strip_prefix(b"SCHILY.xattr.");
        if let Some(name) = name.filter(|name| name.starts_with(b"user.") || *name == b"security.capability") {
            match rustix::fs::lsetxattr(path, name, value, XattrFlags::empty()) {
                Err(rustix::io::Errno::NOTSUP | rustix::io::Errno::PERM) => {}
                result => result?,
            }
        }
    }
    let time = records.modified().unwrap_or(Timespec { tv_sec: header.mtime().unwrap_or(0) as _, tv_nsec: 0 });
    let times = Timestamps { last_access: time, last_modification: time };
    Ok(rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}
