//! The state's files in their folder: trusting them, putting them in place, and telling when commits have been lost.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rusqlite::Connection;
use rustix::fs::{Mode, OFlags, openat};

use super::batch::{Batch, Stored};
use super::database::{self, Database, Error, Verify, WhenBusy};
use crate::policy::Exit;
use crate::sys::files::folder::OwnFolder;

pub const FILE: &str = "state.db";
const WAL_FILES: [&str; 2] = ["state.db-wal", "state.db-shm"];
/// We make no journal, but SQLite would play back one that it found.
const JOURNAL: &str = "state.db-journal";
/// SQLite passes over a damaged end of its WAL in silence, so the number of commits is kept outside it too. It is not
/// synced, and so may be behind, which does no harm.
const COMMITS_FILE: &str = "state.db-commits";
/// A draft is made in a folder of its own, where nobody can put a journal beside it.
const DRAFT_FOLDER: &str = "state.db-draft.new";
/// A file that takes the state's place under a live daemon is given this name.
const FOUND: &str = "state.db-found";

/// The state, open for writing.
pub struct Files {
    database: Database,
    folder: OwnFolder,
    /// Each file is held by an `O_PATH` descriptor, since closing any other kind would drop SQLite's locks.
    in_use: BTreeMap<&'static str, OwnedFd>,
    commits: Option<File>,
}

/// Reads the state, and never changes it.
pub fn load(state_dir: &Path, verify: Verify) -> Result<Stored, Error> {
    let folder = match open_folder(state_dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Stored::default()),
        result => result?,
    };
    let counted = folder.read(COMMITS_FILE).ok().and_then(|text| String::from_utf8(text).ok()?.trim().parse().ok());
    if folder.stat(FILE).is_err() {
        return Ok(Stored { lost_commits: counted.unwrap_or(0), ..Stored::default() });
    }
    let (stored, commits) = database::load(&state_dir.join(FILE), verify)?;
    let lost_commits = counted.map_or(0, |counted: u64| counted.saturating_sub(commits));
    if lost_commits > 0 && stored.keeper.is_none() {
        return Err(Error::Corrupt("its WAL is damaged or missing, and had all of its commits".to_owned()));
    }
    Ok(Stored { lost_commits, ..stored })
}

/// Reads from a state that cannot be opened for writing. There is nothing to read if it has never been written.
pub fn read_only<T: Default>(state_dir: &Path, read: impl Fn(&Connection) -> Result<T, Error>) -> Result<T, Error> {
    if open_folder(state_dir)?.stat(FILE).is_err() {
        return Ok(T::default());
    }
    database::read_only(&state_dir.join(FILE), read)
}

/// Deletes the state. The order leaves nothing that would be taken for damage if we died half-way.
pub fn remove(folder: &OwnFolder) {
    for name in [COMMITS_FILE, FILE, JOURNAL].into_iter().chain(WAL_FILES) {
        folder.remove(name);
    }
}

fn open_folder(state_dir: &Path) -> io::Result<OwnFolder> {
    let folder = OwnFolder::open(state_dir)?;
    folder.check_entry(FILE)?;
    for name in WAL_FILES.into_iter().chain([JOURNAL]) {
        // An empty file means nothing to SQLite, and keeps others from taking the name after it has been checked.
        if folder.is_shared()? {
            let _ = folder.open_file(name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, 0o600);
        }
        folder.check_entry(name)?;
    }
    Ok(folder)
}

impl Files {
    /// Opens a state that [`load`] has accepted, or makes one.
    pub fn open(state_dir: &Path, when_busy: WhenBusy) -> Result<Self, Error> {
        let mut folder = open_folder(state_dir)?;
        if folder.stat(FILE).is_err() {
            // The file comes into being with its tables, so an empty file is always a damaged one.
            make_draft(&folder, Database::create)?;
            put_draft_in_place(&folder)?;
            folder = open_folder(state_dir)?;
        }
        let database = Database::open(&state_dir.join(FILE), when_busy)?;
        let pin = |name| openat(&folder, name, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        let in_use = WAL_FILES.into_iter().chain([FILE]).filter_map(|name| Some((name, pin(name).ok()?))).collect();
        Ok(Self { database, in_use, commits: None, folder })
    }

    /// Whether the next daemon would find what is committed to these files.
    pub fn are_in_place(&self) -> bool {
        self.folder.is_in_place() && self.in_use.iter().all(|(name, file)| self.folder.has(name, file))
    }

    /// Copies the whole state, which is still open, back to where it belongs. It then has to be opened again.
    pub fn restore(files: &mut Option<Self>, state_dir: &Path) -> Result<(), Error> {
        let folder = OwnFolder::open(state_dir)?;
        let Some(old) = files else { return Ok(()) };
        make_draft(&folder, |draft| old.database.copy_to(draft))?;
        let is_ours = old.in_use.get(FILE).is_some_and(|file| folder.has(FILE, file));
        if !is_ours && folder.rename(FILE, FOUND).is_ok() {
            tracing::warn!("Another file had taken the place of {FILE}; it is now {FOUND}");
        }
        *files = None;
        Ok(put_draft_in_place(&folder)?)
    }

    pub fn commit(&mut self, batch: &Batch) -> Result<(), Error> {
        let commits = self.database.commit(batch)?;
        if !self.commits.as_ref().is_some_and(|file| self.folder.has(COMMITS_FILE, file)) && self.are_in_place() {
            self.commits = self.folder.open_file(COMMITS_FILE, OFlags::WRONLY | OFlags::CREATE, 0o600).ok();
        }
        if let Some(file) = &self.commits {
            let _ = file.write_all_at(format!("{commits:<20}\n").as_bytes(), 0);
        }
        Ok(())
    }

    pub fn database(&self) -> &Database {
        &self.database
    }

    pub fn history(&self, name: &str) -> Result<Vec<Exit>, Error> {
        self.database.history(name)
    }
}

fn make_draft(folder: &OwnFolder, fill: impl FnOnce(&Path) -> Result<(), Error>) -> Result<(), Error> {
    let make = || {
        let drafts = folder.make_folder(DRAFT_FOLDER, 0o700)?;
        // SQLite gives its other files this one's mode.
        let draft = drafts.open_file(FILE, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, 0o600)?;
        let path = drafts.path().join(FILE);
        fill(&path)?;
        // Opening the draft puts it in WAL mode, which takes a journal.
        Database::open(&path, WhenBusy::Fail)?;
        Ok(draft.sync_all()?)
    };
    folder.remove_tree(DRAFT_FOLDER);
    make().inspect_err(|_| folder.remove_tree(DRAFT_FOLDER))
}

fn put_draft_in_place(folder: &OwnFolder) -> io::Result<()> {
    for stale in WAL_FILES.into_iter().chain([JOURNAL, COMMITS_FILE]) {
        folder.remove(stale);
    }
    folder.rename(&format!("{DRAFT_FOLDER}/{FILE}"), FILE)?;
    folder.remove_tree(DRAFT_FOLDER);
    folder.sync()
}
