//! Users and groups, by name or number. A look-up may wait on a directory server.

use std::ffi::CString;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::unistd::{Gid, Group, Uid, User, getegid, geteuid, getgrouplist};

use super::spawn::Credentials;

/// Whom a process runs as.
pub struct Account {
    /// There are no credentials when we are that user already, and have no right to change anything.
    pub credentials: Option<Credentials>,
    /// There is a login only if a user was asked for.
    pub login: Option<Login>,
}

pub struct Login {
    pub name: String,
    pub home: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum LookupError {
    #[error("there is no user {0:?}")]
    NoUser(String),
    #[error("there is no group {0:?}")]
    NoGroup(String),
    #[error("cannot look up the user {:?}: {}", .0, .1.desc())]
    User(String, Errno),
    #[error("cannot look up the group {:?}: {}", .0, .1.desc())]
    Group(String, Errno),
    #[error("cannot list the groups of {:?}: {}", .0, .1.desc())]
    GroupsOf(CString, Errno),
}

pub fn account(user: Option<&str>, group: Option<&str>) -> Result<Account, LookupError> {
    let (uid, entry) = match user {
        Some(user) => find_user(user)?,
        None => (geteuid().as_raw(), None),
    };
    let gid = match (group, &entry) {
        (Some(group), _) => find_group(group)?,
        (None, Some(entry)) => entry.gid.as_raw(),
        // A bare number gets the group of the same number, and never root's.
        (None, None) if user.is_some() => uid,
        (None, None) => getegid().as_raw(),
    };
    let groups = match entry.as_ref().and_then(|entry| CString::new(entry.name.as_str()).ok()) {
        Some(name) => {
            getgrouplist(&name, Gid::from_raw(gid)).map_err(|errno| LookupError::GroupsOf(name.clone(), errno))?
        }
        None => vec![Gid::from_raw(gid)],
    };
    // A daemon that is that user already, and is not root, cannot take on the user's groups and has no need to.
    let as_we_are = uid == geteuid().as_raw() && (group.is_none() || gid == getegid().as_raw());
    let changes = !as_we_are || (geteuid().is_root() && (user.is_some() || group.is_some()));
    Ok(Account {
        credentials: changes.then(|| Credentials { uid, gid, groups: groups.into_iter().map(Gid::as_raw).collect() }),
        login: user.map(|user| match entry {
            Some(entry) => Login { name: entry.name, home: entry.dir },
            None => Login { name: user.to_owned(), home: "/".into() },
        }),
    })
}

/// Returns the ids of a file's owner. The group of a user who is given none is that of their account.
pub fn owner(user: Option<&str>, group: Option<&str>) -> Result<(Option<u32>, Option<u32>), LookupError> {
    let user = user.map(find_user).transpose()?;
    let of_user = user.as_ref().map(|(uid, entry)| entry.as_ref().map_or(*uid, |entry| entry.gid.as_raw()));
    Ok((user.map(|(uid, _)| uid), group.map(find_group).transpose()?.or(of_user)))
}

pub fn name_of(uid: u32) -> Option<String> {
    Some(User::from_uid(Uid::from_raw(uid)).ok()??.name)
}

fn find_user(user: &str) -> Result<(u32, Option<User>), LookupError> {
    if let Some(uid) = id(user) {
        return Ok((uid, User::from_uid(Uid::from_raw(uid)).ok().flatten()));
    }
    match User::from_name(user) {
        Ok(Some(entry)) => Ok((entry.uid.as_raw(), Some(entry))),
        Ok(None) => Err(LookupError::NoUser(user.to_owned())),
        Err(errno) => Err(LookupError::User(user.to_owned(), errno)),
    }
}

pub fn find_group(group: &str) -> Result<u32, LookupError> {
    id(group).map(Ok).unwrap_or_else(|| match Group::from_name(group) {
        Ok(Some(entry)) => Ok(entry.gid.as_raw()),
        Ok(None) => Err(LookupError::NoGroup(group.to_owned())),
        Err(errno) => Err(LookupError::Group(group.to_owned(), errno)),
    })
}

/// The largest number is not an id: to the kernel it means "leave as it is".
fn id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|id| *id != u32::MAX)
}
