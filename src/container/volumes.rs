//! Making ready what is to be mounted in a container.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use super::account::Account;
use super::error::{Cannot, SystemError};
use super::plan::{ContainerPlan, NOTIFY_SOCKET, POD_DIR};
use crate::spec::{FileKind, Mount, Volume};

pub struct Bind {
    pub source: PathBuf,
    pub target: PathBuf,
    pub read_only: bool,
}

/// Makes the sources of the container's bind mounts, and returns them in the order in which to mount them.
pub fn prepare(plan: &ContainerPlan, bundle: &Path, account: &Account) -> Result<Vec<Bind>, SystemError> {
    let bind =
        |source: &Path, target: &str| Bind { source: source.to_owned(), target: target.into(), read_only: false };
    let mut binds = Vec::new();

    // The container has the host's network, so it needs the host's names. These are copies, which it may change.
    let own_name = plan.container.hostname.as_ref().map_or_else(String::new, |name| format!("\n127.0.0.1 {name}\n"));
    for (file, more) in [("/etc/resolv.conf", ""), ("/etc/hosts", &own_name)] {
        let copy = bundle.join(file.replace('/', "-"));
        fs::write(&copy, [&fs::read(file).unwrap_or_default(), more.as_bytes()].concat())
            .cannot(format_args!("copy {file}"))?;
        binds.push(Bind { read_only: plan.container.read_only, ..bind(&copy, file) });
    }
    if let Some(socket) = &plan.notify_socket {
        lchown(socket, Some(account.uid), Some(account.gid)).cannot("give it its notify socket")?;
        binds.push(bind(socket, NOTIFY_SOCKET));
    }
    binds.extend(plan.pod_dir.as_ref().map(|dir| bind(dir, POD_DIR)));

    for (number, mount @ Mount { target, read_only, .. }) in plan.container.mounts.iter().enumerate() {
        let source = source(plan, mount, &bundle.join(format!("volume-{number}")));
        let what = match &mount.source {
            Volume::Host(path) | Volume::Typed { path, .. } => {
                format!("mount {} at {}", path.display(), target.display())
            }
            Volume::Shared { .. } | Volume::Files { .. } => format!("mount a volume at {}", target.display()),
        };
        binds.retain(|earlier| earlier.target != *target);
        binds.push(Bind { source: source.cannot(what)?, target: target.clone(), read_only: *read_only });
    }
    binds.sort_by_key(|bind| bind.target.components().count());
    Ok(binds)
}

/// Makes the source of one mount. `scratch` is an unused path of this run's own.
fn source(plan: &ContainerPlan, mount: &Mount, scratch: &Path) -> io::Result<PathBuf> {
    let volume = match &mount.source {
        Volume::Host(path) => path.clone(),
        Volume::Typed { path, kind, create } => {
            if *create && !path.exists() {
                create_as(path, *kind)?;
            }
            check_kind(path, *kind)?;
            path.clone()
        }
        Volume::Shared { name, in_memory } => {
            let dir = if *in_memory { &plan.shared.memory } else { &plan.shared.disk }.join(name);
            if !dir.exists() {
                fs::create_dir_all(&dir)?;
                fs::set_permissions(&dir, Permissions::from_mode(0o777))?;
            }
            dir
        }
        Volume::Files { files, group } => {
            fs::create_dir(scratch)?;
            for file in files {
                let path = scratch.join(&file.path);
                fs::create_dir_all(path.parent().unwrap_or(scratch))?;
                fs::write(&path, &file.content)?;
                lchown(&path, None, *group)?;
                fs::set_permissions(&path, Permissions::from_mode(file.mode | group.map_or(0, |_| 0o040)))?;
            }
            scratch.to_owned()
        }
    };
    let volume = volume.canonicalize()?;
    mount
        .sub_path
        .as_ref()
        .map_or(Ok(volume.clone()), |sub_path| bind_sub_path(&volume, sub_path.expose().as_ref(), scratch))
}

/// Another container may be putting links in the volume. So each step is opened without leaving it, and what was
/// found is mounted on a path that only we can reach.
fn bind_sub_path(volume: &Path, sub_path: &Path, scratch: &Path) -> io::Result<PathBuf> {
    use rustix::fs::{Mode, OFlags, ResolveFlags, fchmod, fstat, mkdirat, openat, openat2};
    use std::os::fd::{AsRawFd, OwnedFd};

    let mut found = OwnedFd::from(File::open(volume)?);
    let mode = Mode::from_raw_mode(fstat(&found)?.st_mode);
    for name in sub_path {
        if mkdirat(&found, name, mode).is_ok() {
            fchmod(openat(&found, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?, mode)?;
        }
        found = openat2(&found, name, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::BENEATH)?;
    }
    let (by_fd, pinned) =
        (PathBuf::from(format!("/proc/self/fd/{}", found.as_raw_fd())), scratch.with_extension("part"));
    if by_fd.is_dir() {
        fs::create_dir(&pinned)?;
    } else {
        File::create(&pinned)?;
    }
    rustix::mount::mount_bind_recursive(by_fd, &pinned)?;
    Ok(pinned)
}

fn create_as(path: &Path, kind: FileKind) -> io::Result<()> {
    if kind == FileKind::Directory {
        fs::create_dir_all(path)?;
    } else {
        File::create_new(path)?;
    }
    Ok(())
}

fn check_kind(path: &Path, kind: FileKind) -> io::Result<()> {
    let found = path.metadata()?.file_type();
    let is_right = match kind {
        FileKind::Directory => found.is_dir(),
        FileKind::File => found.is_file(),
        FileKind::Socket => found.is_socket(),
        FileKind::CharDevice => found.is_char_device(),
        FileKind::BlockDevice => found.is_block_device(),
    };
    if is_right { Ok(()) } else { Err(io::Error::other(format!("it is not a {kind}"))) }
}
