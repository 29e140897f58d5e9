//! Which thread writes a process's output. What shares a thread hangs together.

use std::path::{Path, PathBuf};

use crate::spec::{LogSpec, LogTo};

/// This many of the folders that `log.path` names have a thread to themselves.
const FOLDER_THREADS: u8 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    files: Files,
    stderr_files: Files,
    has_stdout: bool,
    has_journal: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Files {
    None,
    StateDir,
    Folder(u8),
}

#[derive(Default)]
pub struct Router {
    folders: Vec<PathBuf>,
}

impl Router {
    pub fn route(&mut self, spec: &LogSpec) -> Route {
        let files = match &spec.path {
            _ if !spec.to.has_file() => Files::None,
            None => Files::StateDir,
            Some(path) => Files::Folder(self.number_of(path.parent().unwrap_or(path))),
        };
        let stderr_path = spec.stderr_path.as_ref().filter(|_| spec.to.has_file());
        let stderr_files =
            stderr_path.map_or(files, |path| Files::Folder(self.number_of(path.parent().unwrap_or(path))));
        Route { files, stderr_files, has_stdout: spec.to.has_stdout(), has_journal: spec.to == LogTo::Journal }
    }

    /// A folder for which no thread is left joins its nearest relative, which is the likeliest to be on the same mount.
    fn number_of(&mut self, folder: &Path) -> u8 {
        if self.folders.len() < FOLDER_THREADS.into() && !self.folders.iter().any(|known| known == folder) {
            self.folders.push(folder.to_owned());
        }
        let nearness = |(_, known): &(u8, &PathBuf)| {
            (*known == folder, known.iter().zip(folder).take_while(|(one, other)| one == other).count())
        };
        (0..).zip(&self.folders).max_by_key(nearness).map_or(0, |(number, _)| number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folders_share_a_thread_only_when_they_must_and_then_with_a_relative() {
        let mut router = Router::default();
        let mut number_of = |folder: &str| router.number_of(Path::new(folder));
        assert_eq!((number_of("/nfs/a"), number_of("/nfs")), (0, 1));
        for number in 2..FOLDER_THREADS {
            assert_eq!(number_of(&format!("/var/log/{number}")), number);
        }
        assert_eq!((number_of("/nfs/a"), number_of("/nfs/a/b"), number_of("/nfs")), (0, 0, 1));
        assert!(number_of("/var/log/more") >= 2);
    }
}
