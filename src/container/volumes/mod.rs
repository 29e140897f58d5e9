//! Making ready what is to be mounted in a container.

mod etc_files;
mod image_volumes;

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, fchown, lchown};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags, fchmod, fstat, mkdirat, openat, openat2, statat};

use crate::container::account::Account;
use crate::container::claims::{self, Owner};
use crate::container::error::{Cannot, SystemError};
use crate::container::namespaces::PodTmpfs;
use crate::container::plan::{ContainerPlan, NOTIFY_SOCKET, POD_DIR};
use crate::safe_path::{Access, Place};
use crate::spec::{FileKind, Mount, Propagation, Volume};
use crate::sys::files::folder::OwnFolder;
use crate::sys::files::mount;

pub struct Bind {
    pub source: PathBuf,
    pub target: PathBuf,
    pub read_only: bool,
    pub propagation: Option<Propagation>,
}

impl Bind {
    /// It is writable, and passes on no later mounts.
    pub fn new(source: &Path, target: impl AsRef<Path>) -> Self {
        Self { source: source.to_owned(), target: target.as_ref().to_owned(), read_only: false, propagation: None }
    }
}

/// Makes the sources of the container's bind mounts, and returns them in the order in which to mount them.
pub fn prepare(
    plan: &ContainerPlan,
    bundle: &Path,
    root: &Path,
    account: &Account,
    tmpfs: &PodTmpfs,
) -> Result<Vec<Bind>, SystemError> {
    let mut binds = Vec::new();

    for (file, content) in etc_files::contents(plan) {
        let copy = bundle.join(file.replace('/', "-"));
        fs::write(&copy, content).cannot(format_args!("write {file}"))?;
        binds.push(Bind { read_only: plan.container.read_only, ..Bind::new(&copy, file) });
    }
    if let Some(socket) = &plan.notify_socket {
        lchown(socket, Some(account.uid), Some(account.gid)).cannot("give it its notify socket")?;
        binds.push(Bind::new(socket, NOTIFY_SOCKET));
    }
    binds.extend(tmpfs.shm(plan).cannot("share its pod's /dev/shm")?.map(|shm| Bind::new(&shm, "/dev/shm")));
    binds.extend(plan.pod_dir.as_ref().map(|dir| Bind::new(dir, POD_DIR)));

    // In a mount, the file would have to be made in that volume, which may be read-only or the host's.
    if let Some(target) = plan.container.termination_log.as_ref().filter(|path| !plan.is_in_mount(path)) {
        let source = make_termination_log(plan, bundle).cannot("make its termination log")?;
        binds.push(Bind::new(&source, target));
    }

    mark_claims_in_use(plan).cannot("note which claims it uses")?;
    for (number, mount @ Mount { target, read_only, .. }) in plan.container.mounts.iter().enumerate() {
        let source = limit_size(plan, &mount.source, tmpfs).and_then(|()| {
            source(plan, mount, &bundle.join(format!("volume-{number}")), || Owner::asked(root, target, account))
        });
        let what = match &mount.source {
            Volume::Host(path) | Volume::Typed { path, .. } => {
                format!("mount {} at {}", path.display(), target.display())
            }
            Volume::Claim { claim, .. } => format!("mount the claim {claim} at {}", target.display()),
            Volume::Shared { .. } | Volume::Files { .. } => format!("mount a volume at {}", target.display()),
        };
        binds.retain(|earlier| earlier.target != *target);
        binds.push(Bind {
            source: source.cannot(what)?,
            target: target.clone(),
            read_only: *read_only,
            propagation: mount.propagation,
        });
    }
    binds.sort_by_key(|bind| bind.target.components().count());
    // These go first, so that a link in the image cannot put one of them over a mount.
    let of_image = image_volumes::prepare(plan, bundle, root).cannot("mount its image's volumes")?;
    binds.splice(..0, of_image.iter().map(|(source, target)| Bind::new(source, target)));
    Ok(binds)
}

/// A volume in memory that has a limit is a tmpfs of its own, which is mounted where its folder would be.
fn limit_size(plan: &ContainerPlan, volume: &Volume, tmpfs: &PodTmpfs) -> io::Result<()> {
    if let Volume::Shared { name, size_limit: Some(size), group, .. } = volume {
        let owner = group.map_or("mode=777".to_owned(), |group| format!("mode=2777,gid={group}"));
        tmpfs.mount(plan, name, &format!("size={size},{owner}"))?;
    }
    Ok(())
}

/// The file is on disk, because nothing limits how much is written to it.
fn make_termination_log(plan: &ContainerPlan, bundle: &Path) -> io::Result<PathBuf> {
    const NAME: &str = "termination-log";
    let file = OwnFolder::open(&plan.disk)?.open_file(NAME, OFlags::WRONLY | OFlags::CREATE, 0o600)?;
    file.set_permissions(Permissions::from_mode(0o666))?;
    mount::bind(file, &bundle.join(NAME))?;
    Ok(bundle.join(NAME))
}

/// A claim that is mounted by its path on the host is in use too.
fn mark_claims_in_use(plan: &ContainerPlan) -> io::Result<()> {
    let Some(state_dir) = &plan.state_dir else { return Ok(()) };
    let claim_of = |mount: &Mount| {
        let (Volume::Host(path) | Volume::Typed { path, .. }) = &mount.source else { return None };
        claims::claim_at(state_dir, &path.join(mount.sub_path.as_ref().map_or("", |text| text.expose())))
    };
    let by_path: Vec<_> = plan.container.mounts.iter().filter_map(claim_of).collect();
    claims::mark_in_use(&plan.disk, plan.container.claims().chain(by_path.iter().map(String::as_str)))?;
    by_path.iter().try_for_each(|claim| claims::wait_for_removal(state_dir, claim))
}

/// Makes the source of one mount. `scratch` is an unused path of this run's own.
///
/// What has been checked is mounted, by its descriptor, on a path that only we can reach, and the runtime is given that.
fn source(plan: &ContainerPlan, mount: &Mount, scratch: &Path, owner: impl Fn() -> Owner) -> io::Result<PathBuf> {
    let mut found = open_volume(plan, mount, scratch, owner)?;
    if let Some(sub_path) = mount.sub_path.as_ref().map(|text| Path::new(text.expose())) {
        found = open_sub_path(found, sub_path)?;
        if let Volume::Host(path) | Volume::Typed { path, .. } = &mount.source {
            // On the host, even a link that stays in the volume may lead to where its owner may not go.
            let (checked, taken) =
                (fstat(pin_mount(&Place::find(&path.join(sub_path))?, mount.read_only)?)?, fstat(&found)?);
            if (checked.st_dev, checked.st_ino) != (taken.st_dev, taken.st_ino) {
                return Err(io::Error::other("its subPath was changed while it was being opened"));
            }
        }
    }
    let point = scratch.with_extension("pinned");
    mount::bind(found, &point)?;
    Ok(point)
}

fn open_volume(plan: &ContainerPlan, mount: &Mount, scratch: &Path, owner: impl Fn() -> Owner) -> io::Result<OwnedFd> {
    match &mount.source {
        Volume::Host(path) => {
            if plan.container.makes_host_paths
                && path.symlink_metadata().is_err_and(|it| it.kind() == io::ErrorKind::NotFound)
            {
                create_as(path, FileKind::Directory)?;
            }
            pin_mount(&Place::find(path)?, mount.read_only)
        }
        Volume::Typed { path, kind, create } => {
            if *create {
                create_as(path, *kind)?;
            }
            let place = Place::find(path)?;
            let found = pin_mount(&place, mount.read_only)?;
            if place.kind()? == file_type(*kind) {
                Ok(found)
            } else {
                Err(io::Error::other(format!("it is not a {kind}")))
            }
        }
        Volume::Shared { name, in_memory, group, .. } => {
            let dir = if *in_memory { &plan.shared.memory } else { &plan.shared.disk }.join(name);
            let mut place = Place::find_making_folders(&dir, 0o755)?;
            if place.make_folder(0o777)? {
                let folder = OwnFolder::open(&dir)?;
                fchown(&folder, None, *group)?;
                folder.set_mode(if group.is_some() { 0o2777 } else { 0o777 })?;
            }
            pin_mount(&place, mount.read_only)
        }
        Volume::Claim { claim, group } => {
            let Some(state_dir) = &plan.state_dir else {
                return Err(io::Error::other("there is no state directory to keep it in; pass --state-dir"));
            };
            claims::open_for_run(state_dir, claim, |folder| {
                let owner = owner();
                match *group {
                    Some(group) => once_for_launch(plan, claim, || {
                        owner.give_if_unused(folder, Some(group))?;
                        claims::apply_fs_group(folder, group)
                    })?,
                    None if mount.read_only => {}
                    None => owner.give_if_unused(folder, None)?,
                }
                make_sub_path_in_claim(folder, mount, &owner, *group)
            })
        }
        Volume::Files { files, group } => {
            fs::create_dir(scratch)?;
            for file in files {
                if Path::new(&file.path)
                    .components()
                    .any(|part| matches!(part, Component::RootDir | Component::ParentDir))
                {
                    return Err(io::Error::other(format!("{:?} is not within it", file.path)));
                }
                let path = scratch.join(&file.path);
                fs::create_dir_all(path.parent().unwrap_or(scratch))?;
                fs::write(&path, &file.content)?;
                lchown(&path, None, *group)?;
                fs::set_permissions(&path, Permissions::from_mode(file.mode | group.map_or(0, |_| 0o040)))?;
            }
            Ok(File::open(scratch)?.into())
        }
    }
}

/// The kubelet applies `fsGroup` once for a pod, so that what one container sets is there for the next. The mark is kept
/// with the pod's volumes, and so ends with the launch. The caller has the claim's lock.
fn once_for_launch(plan: &ContainerPlan, claim: &str, apply: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let mark = plan.shared.memory.join(format!(".fs-group-{claim}"));
    if !mark.try_exists()? {
        apply()?;
        Place::find_making_folders(&mark, 0o755)?.make_folder(0o700)?;
    }
    Ok(())
}

/// Each folder on the way gets an owner, because another mount may have it as its top.
fn make_sub_path_in_claim(top: &OwnedFd, mount: &Mount, owner: &Owner, fs_group: Option<u32>) -> io::Result<()> {
    let mut above = top.try_clone()?;
    for name in mount.sub_path.iter().flat_map(|path| Path::new(path.expose())) {
        let is_new = statat(&above, name, AtFlags::SYMLINK_NOFOLLOW).is_err();
        let folder = open_sub_path(above.try_clone()?, Path::new(name))?;
        match (is_new, mount.read_only) {
            (true, true) => Owner::of(&above)?.give(&folder, fs_group)?,
            (true, false) => owner.give(&folder, fs_group)?,
            (false, false) if fs_group.is_none() => owner.give_if_unused(&folder, None)?,
            (false, _) => {}
        }
        above = folder;
    }
    Ok(())
}

pub fn pin_mount(place: &Place, read_only: bool) -> io::Result<OwnedFd> {
    // A read-only mount keeps nobody from writing to a socket, a FIFO or a device.
    let is_only_read = read_only && matches!(place.kind()?, FileType::RegularFile | FileType::Directory);
    place.pin(if is_only_read { Access::Read } else { Access::Write })?.try_clone_to_owned()
}

/// Another container may be putting links in the volume, so each step is opened without leaving it.
fn open_sub_path(volume: OwnedFd, sub_path: &Path) -> io::Result<OwnedFd> {
    let mut found = volume;
    let mode = Mode::from_raw_mode(fstat(&found)?.st_mode);
    for name in sub_path {
        if mkdirat(&found, name, mode).is_ok() {
            fchmod(openat(&found, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?, mode)?;
        }
        found = openat2(&found, name, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::BENEATH)?;
    }
    Ok(found)
}

/// As with the kubelet, the folders above a file are not made.
fn create_as(path: &Path, kind: FileKind) -> io::Result<()> {
    if kind == FileKind::Directory {
        Place::find_making_folders(path, 0o755)?.make_folder(0o755)?;
    } else {
        let place = Place::find(path)?;
        if !place.exists() {
            place.open_or_create(OFlags::WRONLY, 0o644)?;
        }
    }
    Ok(())
}

fn file_type(kind: FileKind) -> FileType {
    match kind {
        FileKind::Directory => FileType::Directory,
        FileKind::File => FileType::RegularFile,
        FileKind::Socket => FileType::Socket,
        FileKind::CharDevice => FileType::CharacterDevice,
        FileKind::BlockDevice => FileType::BlockDevice,
    }
}
