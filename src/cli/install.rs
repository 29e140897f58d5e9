//! `install`: copying this binary.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;

use super::error::Error;
use crate::control::Failure;
use crate::sys::describe;

/// The copy is put in place by a rename, so that one which is running there is not disturbed.
pub fn install(destination: PathBuf) -> Result<(), Error> {
    let is_folder = destination.is_dir() || destination.as_os_str().as_encoded_bytes().ends_with(b"/");
    let target = if is_folder { destination.join("dacapo") } else { destination };
    let temporary = target.with_file_name(format!(".dacapo-{}", std::process::id()));
    let copy = || {
        target.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o700).open(&temporary)?;
        io::copy(
            &mut File::open("/proc/self/exe").or_else(|_| File::open(crate::sys::own::installed_path()?))?,
            &mut file,
        )?;
        file.set_permissions(fs::Permissions::from_mode(0o755))?;
        fs::rename(&temporary, &target)
    };
    copy().map_err(|error| {
        let _ = fs::remove_file(&temporary);
        Failure::new(format!("cannot install {}: {}", target.display(), describe(&error)))
    })?;
    Ok(writeln!(io::stdout(), "installed {}", target.display())?)
}
