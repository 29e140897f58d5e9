//! `install`: copying this binary, or the run-only one that it carries.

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

const SMALL_WRITE: usize = 8 << 10;

/// The whole binary runs all that the small one does, so a pod need not stay down for want of that.
pub fn install_run_only(destination: PathBuf, binary: Option<&[u8]>) -> Result<(), Error> {
    if binary.is_none() {
        let help = "help: use the static binary or the image, which packaging/static/build.sh makes";
        writeln!(io::stderr(), "warning: this build carries no run-only binary, so it is copied whole\n{help}")?;
    }
    install(destination, binary)
}

/// Installs `binary`, or else this one.
pub fn install(destination: PathBuf, binary: Option<&[u8]>) -> Result<(), Error> {
    let is_folder = destination.is_dir() || destination.as_os_str().as_encoded_bytes().ends_with(b"/");
    let target = if is_folder { destination.join("dacapo") } else { destination };
    copy_to(&target, binary)
        .map_err(|error| Failure::new(format!("cannot install {}: {}", target.display(), describe(&error))))?;
    Ok(writeln!(io::stdout(), "installed {}", target.display())?)
}

/// The copy is put in place by a rename, so that one which is running there is not disturbed, and a link is replaced.
fn copy_to(target: &Path, binary: Option<&[u8]>) -> io::Result<()> {
    let name = target.file_name().ok_or(Errno::ISDIR)?;
    let draft = format!(".dacapo-{:016x}", RandomState::new().hash_one(name));
    let place = Place::find_making_folders(&target.with_file_name(&draft), 0o755)?;
    place.check_may_create()?;
    let (folder, _) = place.entry();
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(openat(folder, &draft, flags, Mode::RWXU)?);
    let mut copy = || {
        if let Some(binary) = binary {
            // After one large write the kernel would keep, and map, 2 MiB at a time, even of code that never runs.
            binary.chunks(SMALL_WRITE).try_for_each(|chunk| file.write_all(chunk))?;
        } else {
            io::copy(&mut File::open("/proc/self/exe").or_else(|_| File::open(own::installed_path()?))?, &mut file)?;
        }
        file.set_permissions(Permissions::from_mode(0o755))?;
        io::Result::Ok(renameat(folder, &draft, folder, name)?)
    };
    copy().inspect_err(|_| {
        let _ = unlinkat(folder, &draft, AtFlags::empty());
    })
}
