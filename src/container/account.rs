//! Users and groups, as a container's own files have them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use super::ContainerPlan;

pub struct Account {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub home: String,
}

pub fn resolve(plan: &ContainerPlan, root: &Path) -> Result<Account, String> {
    let wanted = plan.settings.user.as_ref().or(plan.image.user.as_ref()).map_or("", String::as_str);
    let (user, group) = wanted.split_once(':').unwrap_or((wanted, ""));
    let (user, group) = (if user.is_empty() { "0" } else { user }, plan.settings.group.as_deref().unwrap_or(group));
    let (users, groups) = (read(root, "etc/passwd"), read(root, "etc/group"));
    let id = |text: &str| text.parse::<u32>().ok().filter(|id| *id != u32::MAX);

    let entry =
        rows::<7>(&users).find(|[name, _, uid, ..]| if id(user).is_some() { *uid == user } else { *name == user });
    let uid = id(entry.map_or(user, |row| row[2])).ok_or_else(|| format!("its image has no user {user:?}"))?;
    let gid = match group {
        "" => entry.and_then(|row| id(row[3])).unwrap_or(0),
        group => id(group)
            .or_else(|| id(rows::<4>(&groups).find(|row| row[0] == group)?[2]))
            .ok_or_else(|| format!("its image has no group {group:?}"))?,
    };
    if plan.container.non_root && uid == 0 {
        return Err("it has runAsNonRoot, and would run as root".to_owned());
    }
    let joined =
        rows::<4>(&groups).filter(|row| entry.is_some_and(|entry| row[3].split(',').any(|member| member == entry[0])));
    Ok(Account {
        uid,
        gid,
        groups: [gid]
            .into_iter()
            .chain(joined.filter_map(|row| id(row[2])))
            .chain(plan.container.groups.iter().copied())
            .collect(),
        home: entry.map_or(if uid == 0 { "/root" } else { "/" }, |row| row[5]).to_owned(),
    })
}

/// Empty if there is no such file. A link in the image must not lead to the host's.
fn read(root: &Path, path: &str) -> String {
    let flags = OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::open(root).and_then(|root| Ok(openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT)?));
    let mut bytes = Vec::new();
    let _ = file.and_then(|file| File::from(file).take(8 << 20).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}

fn rows<const FIELDS: usize>(text: &str) -> impl Iterator<Item = [&str; FIELDS]> {
    text.lines().filter_map(|line| line.split(':').collect::<Vec<_>>().try_into().ok())
}
