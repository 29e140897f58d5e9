//! Mounts that pass later mounts between the host and a container.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use crate::container::error::{Cannot, SystemError};
use crate::container::plan::ContainerPlan;
use crate::container::volumes::Bind;
use crate::safe_path::{Access, FileId, Place};
use crate::spec::{Mount, Propagation, Volume};
use crate::sys::files::mount::{self, Namespace};

/// Makes each source take part in the host's propagation, or fails if the host has none there.
pub fn connect(plan: &ContainerPlan, root: &Path, host: &Namespace, binds: &mut [Bind]) -> Result<(), SystemError> {
    for index in 0..binds.len() {
        let Some(propagation) = binds[index].propagation else { continue };
        let target = binds[index].target.clone();
        let Some(path) = plan.container.mounts.iter().rfind(|it| it.target == target).and_then(path_on_host) else {
            continue;
        };
        let what = format!("mount {} at {} as {propagation}", path.display(), target.display());
        if propagation == Propagation::Bidirectional {
            refuse_mounts_below(root, &target, &binds[index + 1..]).cannot(&what)?;
            binds[index].source = mount_peer(host, &path, &binds[index].source).cannot(&what)?;
        }
        let sharing = mount::sharing(&binds[index].source).cannot(&what)?;
        if !(sharing.has_peers || (sharing.has_master && propagation == Propagation::HostToContainer)) {
            return Err(io::Error::other("it is not on a shared mount; see `mount --make-rshared`")).cannot(&what);
        }
    }
    Ok(())
}

fn path_on_host(mount: &Mount) -> Option<PathBuf> {
    let (Volume::Host(path) | Volume::Typed { path, .. }) = &mount.source else { return None };
    Some(mount.sub_path.as_ref().map_or(path.clone(), |below| path.join(below.expose())))
}

/// Every mount of our namespace is a slave, so that none of ours reaches the host. This one alone is taken from the
/// host's namespace, and so is a peer of the host's. `checked` is the same file, as it passed the rules for links.
fn mount_peer(host: &Namespace, path: &Path, checked: &Path) -> io::Result<PathBuf> {
    let tree = host.visit(|| mount::clone_tree(Place::find(path)?.pin(Access::Read)?))?;
    if FileId::from(&tree.metadata()?) != FileId::from(&checked.metadata()?) {
        return Err(io::Error::other("it was changed while it was being opened"));
    }
    let point = checked.with_extension("peer");
    mount::attach(&tree, &point)?;
    Ok(point)
}

fn refuse_mounts_below(root: &Path, target: &Path, later: &[Bind]) -> io::Result<()> {
    let target = follow_links(root, target)?;
    for bind in later {
        if follow_links(root, &bind.target)?.starts_with(&target) {
            return Err(io::Error::other(format!("the mount at {} would be left on the host", bind.target.display())));
        }
    }
    Ok(())
}

/// Where a path of the container's leads, by the links in its image, such as that from `/var/run` to `/run`.
fn follow_links(root: &Path, path: &Path) -> io::Result<PathBuf> {
    let (root, flags) = (File::open(root)?, OFlags::PATH | OFlags::CLOEXEC);
    let open = |above: &Path| openat2(&root, above, flags, Mode::empty(), ResolveFlags::IN_ROOT).ok();
    let found = path.ancestors().find_map(|above| Some((open(above)?, path.strip_prefix(above).ok()?)));
    let (above, rest) = found.ok_or(io::ErrorKind::NotFound)?;
    Ok(fs::read_link(mount::path_of(&above))?.join(rest))
}

/// The runtime gives this to the whole of its namespace first, so it must not cut what a mount needs.
pub fn of_root(binds: &[Bind]) -> Option<&'static str> {
    binds.iter().filter_map(|bind| bind.propagation).max().map(|most| option(Some(most)))
}

pub fn option(propagation: Option<Propagation>) -> &'static str {
    match propagation {
        None => "rprivate",
        Some(Propagation::HostToContainer) => "rslave",
        Some(Propagation::Bidirectional) => "rshared",
    }
}
