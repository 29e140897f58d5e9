//! The files of a series, which are found again after a rotation if there was no descriptor to hold them by.

use std::cell::Cell;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use crate::logs::index::file_in_series;
use crate::logs::paths::INDEX_FOLDER;
use crate::safe_path::{FileId, Place};
use crate::sys::descriptors;

pub struct Files {
    /// This file is being written.
    pub path: PathBuf,
    /// This user's daemon has named the file. The user is noted only if we are root and that user is not.
    named_by: Option<u32>,
    /// A file was deleted before all of it had been read.
    pub has_lost: Cell<bool>,
}

/// The part of a file that is yet to be read.
pub struct Unread {
    files: Rc<Files>,
    /// The time of birth tells a new file from the deleted one whose inode it has been given.
    identity: (FileId, Option<SystemTime>),
    /// Holding the file lets it be read after it has been deleted.
    held: Option<File>,
    pub range: Range<u64>,
    /// The file's first byte has this position in the index. It is known only when a run is being read.
    pub position: i128,
}

impl Files {
    pub fn new(path: PathBuf, state_dir: &Path) -> Rc<Self> {
        Rc::new(Self { path, named_by: other_user_of(state_dir), has_lost: Cell::new(false) })
    }

    /// Returns all that the files have now, newest first.
    pub fn open(self: &Rc<Self>) -> io::Result<Vec<Unread>> {
        let unread = |file: File| {
            let found = file.metadata()?;
            // Half of the descriptors are left for opening a series, however many logs are being read.
            let held = Some(file).filter(|file| (file.as_raw_fd() as u64) < descriptors::limit() / 2);
            Ok(Unread { files: self.clone(), identity: identity(&found), held, range: 0..found.len(), position: 0 })
        };
        open_series(&self.path, self.named_by)?.into_iter().map(unread).collect()
    }
}

impl Unread {
    pub fn is(&self, found: &Metadata) -> bool {
        self.identity == identity(found)
    }

    pub fn is_same_file(&self, other: &Self) -> bool {
        self.identity == other.identity
    }

    /// Returns `None` if the file is gone.
    pub fn file(&self) -> io::Result<Option<File>> {
        if let Some(file) = &self.held {
            return file.try_clone().map(Some);
        }
        let Files { path, named_by, has_lost } = &*self.files;
        let is_it = |file: &File| file.metadata().is_ok_and(|found| self.is(&found));
        let age = (0..).map_while(|age| fs::metadata(file_in_series(path, age)).ok()).position(|found| self.is(&found));
        let file = match age.and_then(|age| open_log(&file_in_series(path, age as u32), *named_by).ok()).filter(is_it) {
            // A rotation may be under way.
            None => open_series(path, *named_by)?.into_iter().find(is_it),
            found => found,
        };
        has_lost.set(has_lost.get() || file.is_none());
        Ok(file)
    }
}

impl Read for Unread {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.range.end.saturating_sub(self.range.start).min(buffer.len() as u64) as usize;
        let mut read = |file: &File| file.read_at(&mut buffer[..wanted], self.range.start);
        let count = match &self.held {
            _ if wanted == 0 => None,
            Some(file) => Some(read(file)),
            None => self.file()?.as_ref().map(read),
        };
        let count = count.unwrap_or(Ok(0))?;
        self.range.start += count as u64;
        Ok(count)
    }
}

fn identity(found: &Metadata) -> (FileId, Option<SystemTime>) {
    (FileId::from(found), found.created().ok())
}

/// Root may read the logs of another user's daemon, which could name any file as one.
fn other_user_of(state_dir: &Path) -> Option<u32> {
    let parts = [fs::metadata(state_dir), fs::symlink_metadata(state_dir.join(INDEX_FOLDER))];
    parts.into_iter().flatten().map(|found| found.uid()).find(|uid| *uid != 0 && rustix::process::geteuid().is_root())
}

fn open_log(path: &Path, named_by: Option<u32>) -> io::Result<File> {
    let file = Place::find(path)?.open_regular()?;
    match named_by {
        Some(uid) if file.metadata()?.uid() != uid => {
            let message = format!("the state directory is that of uid {uid}, and this file is not");
            Err(io::Error::new(io::ErrorKind::PermissionDenied, message))
        }
        Some(_) | None => Ok(file),
    }
}

/// Opens the files, newest first. A rotation that is under way leaves a gap in the names, which is waited out.
fn open_series(path: &Path, named_by: Option<u32>) -> io::Result<Vec<File>> {
    let open = |age| match open_log(&file_in_series(path, age), named_by) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    };
    let mut files = Vec::new();
    for _ in 0..50 {
        files.clear();
        while let Some(file) = open(files.len() as u32)? {
            files.push(file);
        }
        let at_age = |age: usize| fs::metadata(file_in_series(path, age as u32)).ok().as_ref().map(FileId::from);
        let unmoved = files.iter().enumerate().all(|(age, file)| FileId::of(file) == at_age(age));
        if unmoved && at_age(files.len() + 1).is_none() && at_age(files.len()).is_none() {
            break;
        }
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    Ok(files)
}
