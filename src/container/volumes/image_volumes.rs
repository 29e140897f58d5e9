//! Keeping the folders of an image's `VOLUME`s writable in a read-only root.
//!
//! The root is a throw-away overlay, and only its mount is made read-only. So a second mount of one of its folders is
//! writable, has the image's files and owners with no copying, and ends with the run.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags, fstat, mkdirat, openat2};
use rustix::io::Errno;

use crate::container::plan::ContainerPlan;
use crate::sys::files::mount;

/// The runtime mounts file systems of its own on these.
const OF_RUNTIME: [&str; 3] = ["/dev", "/proc", "/sys"];

/// Returns the source and the target of each mount.
pub fn prepare(plan: &ContainerPlan, bundle: &Path, root: &Path) -> io::Result<Vec<(PathBuf, String)>> {
    let mut binds = Vec::new();
    if !plan.container.read_only {
        return Ok(binds);
    }
    let root = OwnedFd::from(File::open(root)?);
    for (number, path) in plan.image.volumes().enumerate() {
        let target = Path::new("/").join(path);
        if plan.is_in_mount(&target) || OF_RUNTIME.iter().any(|own| target.starts_with(own)) {
            continue;
        }
        let folder = match make_folder(&root, &target) {
            // The image has a file or a broken link there.
            Err(Errno::NOTDIR | Errno::NOENT | Errno::LOOP) => continue,
            folder => folder?,
        };
        // An image must not be able to make all of its root writable.
        let (found, top) = (fstat(&folder)?, fstat(&root)?);
        if (found.st_dev, found.st_ino) != (top.st_dev, top.st_ino) {
            let source = bundle.join(format!("image-volume-{number}"));
            mount::bind(folder, &source)?;
            binds.push((source, target.to_string_lossy().into_owned()));
        }
    }
    Ok(binds)
}

/// Opens a folder of the image, and makes what is missing. A link in the image must not lead to the host's files.
fn make_folder(root: &OwnedFd, path: &Path) -> Result<OwnedFd, Errno> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let open = |path: &Path| openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT);
    let (mut folder, mut so_far) = (open(Path::new("/"))?, PathBuf::from("/"));
    for name in path.iter().skip(1) {
        match mkdirat(&folder, name, Mode::from_raw_mode(0o755)) {
            Ok(()) | Err(Errno::EXIST) => so_far.push(name),
            Err(error) => return Err(error),
        }
        folder = open(&so_far)?;
    }
    Ok(folder)
}
