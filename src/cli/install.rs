//! `install`: copying this binary.

use std::fs::{File, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags, openat, renameat, unlinkat};
use rustix::io::Errno;

use super::error::Error;
use crate::control::Failure;
use crate::safe_path::Place;
use crate::sys::describe;
use crate::sys::process::own;

pub fn install(destination: PathBuf) -> Result<(), Error> {
    let is_folder = destination.is_dir() || destination.as_os_str().as_encoded_bytes().ends_with(b"/");
    let target = if is_folder { destination.join("dacapo") } else { destination };
    copy_to(&target)
        .map_err(|error| Failure::new(format!("cannot install {}: {}", target.display(), describe(&error))))?;
    Ok(writeln!(io::stdout(), "installed {}", target.display())?)
}

/// The copy is put in place by a rename, so that one which is running there is not disturbed, and a link is replaced.
fn copy_to(target: &Path) -> io::Result<()> {
    let name = target.file_name().ok_or(Errno::ISDIR)?;
    let draft = format!(".dacapo-{:016x}", RandomState::new().hash_one(name));
    let place = Place::find_making_folders(&target.with_file_name(&draft), 0o755)?;
    place.check_may_create()?;
    let (folder, _) = place.entry();
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(openat(folder, &draft, flags, Mode::RWXU)?);
    let mut copy = || {
        io::copy(&mut File::open("/proc/self/exe").or_else(|_| File::open(own::installed_path()?))?, &mut file)?;
        file.set_permissions(Permissions::from_mode(0o755))?;
        io::Result::Ok(renameat(folder, &draft, folder, name)?)
    };
    copy().inspect_err(|_| {
        let _ = unlinkat(folder, &draft, AtFlags::empty());
    })
}
