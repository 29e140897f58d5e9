//! Why manifests cannot be rewritten.

use std::path::PathBuf;

use super::documents::SyntaxError;

/// Each message is worded to follow "cannot rewrite FILE: ".
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
    #[error("{object}, from line {line}: {cause}")]
    Pod { object: String, line: usize, cause: PodError },
    #[error(
        "--container {name:?} names no container that can be wrapped\n\
        help: name a main container under restartPolicy: Always, outside Jobs and hooks"
    )]
    NoSuchContainer { name: String, warnings: Vec<String> },
}

impl Error {
    /// Whether the input may be right, so that another try can succeed.
    pub fn is_of_registry(&self) -> bool {
        matches!(self, Self::Pod { cause: PodError::UnreadableImage { .. }, .. })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum PodError {
    #[error("`{key}` must be {expected}")]
    WrongType { key: &'static str, expected: &'static str },
    #[error("it has more than {0} containers")]
    TooManyContainers(usize),
    #[error("a container has no name")]
    NoName,
    #[error("container {0:?} has no command, and no image")]
    NoImage(String),
    #[error(
        "container {container:?} has no command, and its image {image} cannot be read: {cause}\n\
        help: give it a `command`: the image's ENTRYPOINT, followed by its CMD unless the container has `args`\n\
        help: `docker image inspect` shows both; or log in to the registry, or name other containers with --container"
    )]
    UnreadableImage { container: String, image: String, cause: String },
    #[error("container {0:?} has no command, and its image has no ENTRYPOINT or CMD\nhelp: give it a `command`")]
    NoCommand(String),
    #[error(
        "it has hostNetwork, where the port of --listen may be taken on any node\n\
        help: leave out --listen, or name other containers with --container"
    )]
    ListenOnHost,
    #[error("container {container:?} cannot clean {folder}: {cause}")]
    Clean { container: String, folder: String, cause: Refusal },
    #[error("no port is free from that of --listen up")]
    NoFreePort,
}

/// Why a container cannot have a folder of `--clean`.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the path is relative, and the container has no workingDir\nhelp: give an absolute path")]
    Relative,
    #[error("the path has `..` in it\nhelp: name the folder that it leads to")]
    Climbs,
    #[error("it is a user's home")]
    Home,
    #[error("it would delete {what}, {}", path.display())]
    Holds { what: &'static str, path: PathBuf },
    #[error("{0} is read-only\nhelp: mount an emptyDir there, or name other containers with --container")]
    ReadOnly(String),
    #[error("the pod's containers share /dev/shm\nhelp: mount an emptyDir there, with `medium: Memory`")]
    SharedMemory,
    #[error(
        "container {0:?} would clean it too, and each would delete the files of the other's run\n\
        help: give each a subPath of its own, or name one with --container"
    )]
    CleanedTwice(String),
    #[error("{0}\nhelp: mount an emptyDir of its own there; or if those files may go, name it with --container")]
    Unconfirmed(String),
}
