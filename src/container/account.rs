//! Users and groups, as a container's own files have them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use super::error::ShimError;
use super::plan::ContainerPlan;

pub struct Account {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub home: String,
}

pub fn resolve(plan: &ContainerPlan, root: &Path) -> Result<Account, ShimError> {
    let wanted = plan.settings.user.as_ref().or(plan.image.user.as_ref()).map_or("", String::as_str);
    let (user, group) = wanted.split_once(':').unwrap_or((wanted, ""));
    // By the image spec, a user that comes with a group has no others. A group that is set apart from the user, as
    // `runAsGroup` is, leaves them.
    let has_own_groups =
        (group.is_empty() || plan.settings.group.is_some()) && !plan.container.confinement.strict_groups;
    let (user, group) = (if user.is_empty() { "0" } else { user }, plan.settings.group.as_deref().unwrap_or(group));
    let (users, groups) = (read(root, "etc/passwd"), read(root, "etc/group"));
    let id = |text: &str| text.parse::<u32>().ok().filter(|id| *id != u32::MAX);

    let entry =
        parse_users(&users).find(|entry| if id(user).is_some() { entry.uid == user } else { entry.name == user });
    let uid = id(entry.map_or(user, |entry| entry.uid)).ok_or_else(|| ShimError::UnknownUser(user.to_owned()))?;
    let gid = match group {
        "" => entry.and_then(|entry| id(entry.gid)).unwrap_or(0),
        group => id(group)
            .or_else(|| id(parse_groups(&groups).find(|entry| entry.name == group)?.gid))
            .ok_or_else(|| ShimError::UnknownGroup(group.to_owned()))?,
    };
    if plan.container.non_root && uid == 0 {
        return Err(ShimError::WouldRunAsRoot);
    }
    let joined = parse_groups(&groups)
        .filter(|_| has_own_groups)
        .filter(|group| entry.is_some_and(|user| group.members.split(',').any(|member| member == user.name)));
    Ok(Account {
        uid,
        gid,
        groups: [gid]
            .into_iter()
            .chain(joined.filter_map(|group| id(group.gid)))
            .chain(plan.container.groups.iter().copied())
            .collect(),
        home: entry.map_or(if uid == 0 { "/root" } else { "/" }, |entry| entry.home).to_owned(),
    })
}

/// Reads a file of the image, or nothing if there is none. A link in the image must not lead to the host's.
fn read(root: &Path, path: &str) -> String {
    let flags = OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::open(root).and_then(|root| Ok(openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT)?));
    let mut bytes = Vec::new();
    let _ = file.and_then(|file| File::from(file).take(8 << 20).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}

/// A line of `/etc/passwd`.
#[derive(Clone, Copy)]
struct UserEntry<'a> {
    name: &'a str,
    uid: &'a str,
    gid: &'a str,
    home: &'a str,
}

/// A line of `/etc/group`.
struct GroupEntry<'a> {
    name: &'a str,
    gid: &'a str,
    members: &'a str,
}

fn parse_users(text: &str) -> impl Iterator<Item = UserEntry<'_>> {
    rows(text).map(|[name, _password, uid, gid, _comment, home, _shell]| UserEntry { name, uid, gid, home })
}

fn parse_groups(text: &str) -> impl Iterator<Item = GroupEntry<'_>> {
    rows(text).map(|[name, _password, gid, members]| GroupEntry { name, gid, members })
}

fn rows<const FIELDS: usize>(text: &str) -> impl Iterator<Item = [&str; FIELDS]> {
    text.lines().filter_map(|line| line.split(':').collect::<Vec<_>>().try_into().ok())
}
