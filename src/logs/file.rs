//! Writing one process's series of log files.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, OFlags, renameat, statat, statvfs, unlinkat};

use super::access::FileAccess;
use super::index::{Index, file_in_series};
use super::line::Stream;
use super::paths::{self, LOG_FOLDER};
use super::quote;
use crate::safe_path::{FileId, Place};
use crate::spec::{LogSpec, Name, is_device};
use crate::sys::{self, descriptors};

/// `logrotate` makes the new file just after it has moved the old one, and would put aside one that we had made first.
const SUCCESSOR_PATIENCE: Duration = Duration::from_millis(100);
/// A disk may refuse a write while it still has a few blocks free.
const ENOUGH_SPACE: u64 = 256 << 10;

pub struct LogFile {
    name: Name,
    /// Only the file of `log.stderr_path` counts as that of stderr.
    stream: Stream,
    access: FileAccess,
    state_dir: Option<Arc<Path>>,
    max_size: u64,
    max_files: u32,
    index: Index,
    open: Option<OpenFile>,
    failure: Option<Failure>,
    has_warned_of_access: bool,
}

/// Why the last write failed.
struct Failure {
    message: String,
    cure: Cure,
}

/// What would show that a log can be written again, besides a write that succeeds.
#[derive(Clone, Copy)]
enum Cure {
    Opening,
    FreeSpace,
    OnlyWriting,
}

struct OpenFile {
    file: File,
    identity: FileId,
    size: u64,
    /// A device, a pipe or a link is not rotated.
    rotates: bool,
    /// Another user's link has led to the daemon's stderr, where a bare line could pass for one of the daemon's.
    needs_quoting: bool,
}

impl LogFile {
    pub fn new(name: Name, stream: Stream, spec: &LogSpec, path: PathBuf, state_dir: Option<Arc<Path>>) -> Self {
        let earlier =
            state_dir.as_ref().and_then(|dir| Index::load(dir, &name, stream)).filter(|index| index.path == path);
        let (rotated, marks, older_marks) =
            earlier.map(|index| (index.rotated, index.marks, index.older_marks)).unwrap_or_default();
        let index = Index { path, format: spec.format, rotated, marks, older_marks };
        let max_size = if spec.max_size == 0 { u64::MAX } else { spec.max_size };
        Self {
            name,
            stream,
            access: FileAccess::new(spec),
            has_warned_of_access: false,
            state_dir,
            max_size,
            max_files: spec.max_files,
            index,
            open: None,
            failure: None,
        }
    }

    /// Appends, rotating between lines where it can. Returns how many bytes could not be written.
    pub fn write(&mut self, run: u64, mut lines: &[u8]) -> usize {
        let result = self.append(run, &mut lines);
        self.leave_reserve();
        match result {
            Ok(()) => self.clear_failure(),
            Err((error, cure)) => {
                let message = format!("cannot write {}: {}", self.index.path.display(), sys::describe(&error));
                if self.failure.is_none() {
                    tracing::warn!(process = &*self.name, "{message}; dropping output until it can be");
                }
                self.failure = Some(Failure { message, cure });
            }
        }
        lines.len()
    }

    /// Why the file cannot be written, if it cannot.
    pub fn error(&self) -> Option<&str> {
        self.failure.as_ref().map(|failure| &*failure.message)
    }

    /// Looks whether the cause of a failure is gone, since a quiet process may not write again for a long time.
    pub fn recheck(&mut self) {
        let is_cured = match self.failure.as_ref().map(|failure| failure.cure) {
            Some(Cure::Opening) => {
                self.open = self.open_file().ok();
                self.open.is_some()
            }
            Some(Cure::FreeSpace) => {
                fs::metadata(&self.index.path).is_ok_and(|found| found.is_file())
                    && statvfs(&self.index.path)
                        .is_ok_and(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) >= ENOUGH_SPACE)
            }
            Some(Cure::OnlyWriting) | None => false,
        };
        self.leave_reserve();
        if is_cured {
            self.clear_failure();
        }
    }

    fn clear_failure(&mut self) {
        if self.failure.take().is_some() {
            tracing::info!(process = &*self.name, "{} can be written again", self.index.path.display());
        }
    }

    /// Writes `lines`, and leaves in it what was not written.
    fn append(&mut self, run: u64, lines: &mut &[u8]) -> Result<(), (io::Error, Cure)> {
        let with_cure = |error: io::Error| {
            let cure = if error.kind() == io::ErrorKind::StorageFull { Cure::FreeSpace } else { Cure::OnlyWriting };
            (error, cure)
        };
        while !lines.is_empty() {
            let open = match self.take_if_in_place() {
                Some(open) => open,
                None => self.open_file().map_err(|error| (error, Cure::Opening))?,
            };
            if open.needs_quoting {
                return quote::write(&mut self.open.insert(open).file, &self.name, lines).map_err(with_cure);
            }
            self.append_to(open, run, lines).map_err(with_cure)?;
        }
        Ok(())
    }

    /// Writes as many of `lines` as one file has room for, or else rotates it.
    fn append_to(&mut self, mut open: OpenFile, run: u64, lines: &mut &[u8]) -> io::Result<()> {
        let room = if open.rotates { self.max_size.saturating_sub(open.size) } else { u64::MAX };
        let fitting =
            match lines.get(..usize::try_from(room).unwrap_or(usize::MAX)).filter(|head| head.len() < lines.len()) {
                None => lines.len(),
                Some(head) => match memchr::memrchr(b'\n', head) {
                    Some(newline) => newline + 1,
                    // One line is larger than a whole file may be.
                    None if open.size == 0 => memchr::memchr(b'\n', lines).map_or(lines.len(), |newline| newline + 1),
                    None => return self.rotate(open),
                },
            };
        if self.index.mark(run, self.index.rotated + open.size) {
            self.save_index();
        }
        if let Err(error) = open.file.write_all(&lines[..fitting]) {
            // A full disk must not leave half a line for the next one to be joined to.
            if open.rotates {
                let _ = open.file.set_len(open.size);
            }
            return Err(error);
        }
        open.size += fitting as u64;
        // `logrotate` may have compressed and deleted the file since it was found in place. Its copy may then lack these
        // lines, and to repeat them is better than to lose them.
        if !open.is_deleted_from(&self.index.path) {
            *lines = &lines[fitting..];
        }
        self.open = Some(open);
        Ok(())
    }

    /// The path is looked at before each write, because whoever has moved the file may read and delete it at once.
    fn take_if_in_place(&mut self) -> Option<OpenFile> {
        let mut open = self.open.take()?;
        match fs::metadata(&self.index.path) {
            Ok(found) if FileId::from(&found) == open.identity => {
                if open.rotates && found.len() < open.size {
                    self.begin_next_file(open.size);
                }
                open.size = found.len();
                return Some(open);
            }
            Ok(_) => {}
            Err(_) => open.await_successor(&self.index.path),
        }
        self.begin_next_file(open.file.metadata().map_or(open.size, |moved| moved.len()));
        None
    }

    fn open_file(&mut self) -> io::Result<OpenFile> {
        let path = &self.index.path;
        if let Some(dir) = self.state_dir.as_ref().filter(|dir| path.starts_with(dir.join(LOG_FOLDER))) {
            paths::make_folder(dir, LOG_FOLDER)?;
        }
        self.access.make_open_folders(path)?;
        let place = Place::find_making_folders(path, 0o750)?;
        let file = place.open_or_create(OFlags::WRONLY | OFlags::APPEND, self.access.mode_of_new_file())?;
        let found = file.metadata()?;
        let rotates = found.is_file() && !is_device(path) && !place.ends_in_link() && place.check_may_create().is_ok();
        // Positions only rise, even if someone has emptied or moved the file.
        if let Some(last) = self.index.marks.last().filter(|last| last.start > self.index.rotated + found.len()) {
            self.index.rotated = last.start;
        }
        let identity = FileId::from(&found);
        let needs_quoting = place.is_steered() && FileId::of(io::stderr()) == Some(identity);
        self.set_access(&place, &file, 0);
        Ok(OpenFile { file, identity, size: found.len(), rotates, needs_quoting })
    }

    /// Gives `log.mode` and `log.owner` to the files that are there already, without waiting for output.
    pub fn set_access_of_series(&mut self) {
        for age in 0..self.max_files {
            let Ok(place) = Place::find(&file_in_series(&self.index.path, age)) else { return };
            let Ok(file) = place.open_regular() else { return };
            self.set_access(&place, &file, age);
        }
    }

    /// A failure is no reason to lose output.
    fn set_access(&mut self, place: &Place, file: &File, age: u32) {
        if !is_device(&self.index.path)
            && let Err(error) = self.access.apply(place, file)
            && !std::mem::replace(&mut self.has_warned_of_access, true)
        {
            let path = file_in_series(&self.index.path, age);
            tracing::warn!(
                process = &*self.name,
                "cannot set the mode or owner of {}: {}",
                path.display(),
                sys::describe(&error)
            );
        }
    }

    /// Only names in the file's own folder are changed, and no link among them is followed.
    fn rotate(&mut self, OpenFile { file, size, identity, .. }: OpenFile) -> io::Result<()> {
        // Descriptors may be short, so each is closed before the next is needed.
        drop(file);
        let place = Place::find(&self.index.path)?;
        place.check_may_create()?;
        let (folder, name) = place.entry();
        let file = |age| file_in_series(Path::new(name), age);
        let look = |age| statat(folder, file(age), AtFlags::SYMLINK_NOFOLLOW);
        // Another process that shares the log may have rotated it just now.
        if !place.ends_in_link() && look(0).is_ok_and(|found| FileId::from(&found) == identity) {
            let existing = (1..).find(|age| look(*age).is_err()).unwrap_or(1);
            for age in (0..existing).rev() {
                if age + 1 >= self.max_files {
                    unlinkat(folder, file(age), AtFlags::empty())?;
                } else {
                    renameat(folder, file(age), folder, file(age + 1))?;
                }
            }
        }
        drop(place);
        self.begin_next_file(size);
        Ok(())
    }

    fn begin_next_file(&mut self, size_of_last: u64) {
        self.index.rotated += size_of_last;
        self.save_index();
    }

    /// When descriptors are short, the file is opened for each write.
    fn leave_reserve(&mut self) {
        self.open.take_if(|open| descriptors::check_outside_reserve(&open.file).is_err());
    }

    /// Lets go of a file that has been moved or deleted, and makes the new one.
    pub fn reopen(&mut self) {
        if self.open.is_some() {
            // A failure is reported at the next write.
            self.open = self.take_if_in_place().or_else(|| self.open_file().ok());
            self.leave_reserve();
        }
    }

    fn save_index(&self) {
        if let Some(dir) = &self.state_dir {
            // A failure is ignored, because the output itself does not need the index.
            let _ = self.index.save(dir, &self.name, self.stream);
        }
    }

    /// Frees the descriptor until there is more to write.
    pub fn close(&mut self) {
        self.open = None;
    }
}

impl OpenFile {
    /// The path is asked too, because some file systems count no links.
    fn is_deleted_from(&self, path: &Path) -> bool {
        self.rotates
            && self.file.metadata().is_ok_and(|found| found.nlink() == 0)
            && !fs::metadata(path).is_ok_and(|found| FileId::from(&found) == self.identity)
    }

    /// The wait is counted from the move, so files that were moved together share it.
    fn await_successor(&self, path: &Path) {
        let Some(moved) = self.file.metadata().ok().filter(|found| found.nlink() > 0) else { return };
        let moved_at = SystemTime::UNIX_EPOCH + Duration::new(moved.ctime().max(0) as u64, moved.ctime_nsec() as u32);
        while moved_at.elapsed().is_ok_and(|since| since < SUCCESSOR_PATIENCE) && !path.exists() {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_written_again_only_if_their_file_was_deleted_after_it_was_found_in_place() {
        for (is_deleted, expected) in [(true, "line\n"), (false, "")] {
            let dir = tempfile::tempdir().unwrap();
            let (path, moved) = (dir.path().join("log"), dir.path().join("log.1"));
            let mut log = LogFile::new("a".into(), Stream::Stdout, &LogSpec::default(), path.clone(), None);
            let open = log.open_file().unwrap();
            fs::rename(&path, &moved).unwrap();
            if is_deleted {
                fs::remove_file(&moved).unwrap();
            }
            let mut lines = &b"line\n"[..];
            log.append_to(open, 1, &mut lines).unwrap();
            assert_eq!(log.write(1, lines), 0);
            assert_eq!(fs::read_to_string(&path).unwrap_or_default(), expected);
        }
    }
}
