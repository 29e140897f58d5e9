//! Writing one process's series of log files.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::index::{Index, file_in_series};
use crate::spec::{LogSpec, Name, is_device};
use crate::sys;

/// How often to make sure that the file has not been moved or deleted, as `logrotate` does.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct LogFile {
    name: Name,
    state_dir: Option<Arc<Path>>,
    max_size: u64,
    max_files: u32,
    index: Index,
    open: Option<OpenFile>,
    failing: bool,
}

struct OpenFile {
    file: File,
    inode: u64,
    size: u64,
    /// A device, a pipe or a link is not rotated.
    rotates: bool,
    checked: Instant,
}

impl LogFile {
    pub fn new(name: Name, spec: &LogSpec, path: PathBuf, state_dir: Option<Arc<Path>>) -> Self {
        let earlier = state_dir.as_ref().and_then(|dir| Index::load(dir, &name)).filter(|index| index.path == path);
        let (rotated, marks) = earlier.map(|index| (index.rotated, index.marks)).unwrap_or_default();
        let index = Index { path, format: spec.format, rotated, marks };
        Self { name, state_dir, max_size: spec.max_size, max_files: spec.max_files, index, open: None, failing: false }
    }

    /// Appends, rotating between lines where it can. Returns how many bytes could not be written.
    pub fn write(&mut self, run: u64, mut lines: &[u8]) -> usize {
        let result = self.append(run, &mut lines);
        let path = self.index.path.display();
        match &result {
            Err(error) if !self.failing => {
                tracing::warn!(
                    process = &*self.name,
                    "cannot write {path}: {}; dropping output until it can be",
                    sys::describe(error)
                );
            }
            Ok(()) if self.failing => tracing::info!(process = &*self.name, "{path} can be written again"),
            Ok(()) | Err(_) => {}
        }
        self.failing = result.is_err();
        lines.len()
    }

    /// Writes `lines`, and leaves in it what was not written.
    fn append(&mut self, run: u64, lines: &mut &[u8]) -> io::Result<()> {
        while !lines.is_empty() {
            let mut open = match self.open.take().and_then(|open| open.verified(&self.index.path)) {
                Some(open) => open,
                None => self.open_file()?,
            };
            let room = if open.rotates { self.max_size.saturating_sub(open.size) } else { u64::MAX };
            let fitting = match lines.get(..room as usize).filter(|head| head.len() < lines.len()) {
                None => lines.len(),
                Some(head) => match memchr::memrchr(b'\n', head) {
                    Some(newline) => newline + 1,
                    // One line is larger than a whole file may be.
                    None if open.size == 0 => memchr::memchr(b'\n', lines).map_or(lines.len(), |newline| newline + 1),
                    None => {
                        self.rotate(open.size)?;
                        continue;
                    }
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
            *lines = &lines[fitting..];
            self.open = Some(open);
        }
        Ok(())
    }

    fn open_file(&mut self) -> io::Result<OpenFile> {
        let path = &self.index.path;
        // Without `O_NONBLOCK`, a FIFO that nobody reads would hang us.
        let open = || {
            File::options()
                .append(true)
                .create(true)
                .mode(0o640)
                .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
                .open(path)
        };
        let file = open().or_else(|error| match (error.kind(), path.parent()) {
            (io::ErrorKind::NotFound, Some(folder)) => {
                DirBuilder::new().recursive(true).mode(0o750).create(folder).and_then(|()| open())
            }
            _ => Err(error),
        })?;
        let found = file.metadata()?;
        let rotates = !is_device(path) && fs::symlink_metadata(path)?.is_file();
        // Positions only rise, even if someone has emptied or moved the file.
        if let Some(last) = self.index.marks.last().filter(|last| last.start > self.index.rotated + found.len()) {
            self.index.rotated = last.start;
        }
        Ok(OpenFile { file, inode: found.ino(), size: found.len(), rotates, checked: Instant::now() })
    }

    fn rotate(&mut self, size: u64) -> io::Result<()> {
        let file = |age| file_in_series(&self.index.path, age);
        let existing = (1..).find(|age| !file(*age).exists()).unwrap_or(1);
        for age in (0..existing).rev() {
            if age + 1 >= self.max_files { fs::remove_file(file(age))? } else { fs::rename(file(age), file(age + 1))? }
        }
        self.index.rotated += size;
        self.save_index();
        Ok(())
    }

    fn save_index(&self) {
        if let Some(dir) = &self.state_dir {
            // A failure is ignored, because only `logs --previous` needs the index.
            let _ = self.index.save(dir, &self.name);
        }
    }

    /// Frees the descriptor until there is more to write.
    pub fn close(&mut self) {
        self.open = None;
    }
}

impl OpenFile {
    fn verified(mut self, path: &Path) -> Option<Self> {
        if self.rotates && self.checked.elapsed() >= RECHECK_INTERVAL {
            self.size = fs::metadata(path).ok().filter(|found| found.ino() == self.inode)?.len();
            self.checked = Instant::now();
        }
        Some(self)
    }
}
