//! POSIX access control lists, in the form that the kernel keeps in an extended attribute.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::BorrowedFd;

use rustix::fs::{XattrFlags, fgetxattr, fsetxattr};

const ATTRIBUTE: &str = "system.posix_acl_access";
const VERSION: u32 = 2;
const OWNER: u16 = 0x01;
const USER: u16 = 0x02;
const GROUP: u16 = 0x04;
const MASK: u16 = 0x10;
const OTHER: u16 = 0x20;
const NO_ID: u32 = u32::MAX;
const SEARCH: u16 = 1;

/// Lets one more user pass through a folder that is closed to all but its owner.
pub fn let_pass(folder: BorrowedFd<'_>, uid: u32) -> io::Result<()> {
    let mut list = [0; 4096];
    let length = fgetxattr(folder, ATTRIBUTE, &mut list).unwrap_or(0);
    let (entries, _) = list.get(size_of_val(&VERSION)..length).unwrap_or_default().as_chunks::<8>();
    let users = entries.iter().filter(|entry| entry.starts_with(&USER.to_le_bytes()));
    let users: BTreeSet<u32> = users.map(|&[_, _, _, _, id @ ..]| u32::from_le_bytes(id)).chain([uid]).collect();

    let entries = std::iter::once((OWNER, 0o7, NO_ID)).chain(users.into_iter().map(|uid| (USER, SEARCH, uid))).chain([
        (GROUP, 0, NO_ID),
        (MASK, SEARCH, NO_ID),
        (OTHER, 0, NO_ID),
    ]);
    let mut list = VERSION.to_le_bytes().to_vec();
    for (tag, permissions, id) in entries {
        list.extend(tag.to_le_bytes().into_iter().chain(permissions.to_le_bytes()).chain(id.to_le_bytes()));
    }
    Ok(fsetxattr(folder, ATTRIBUTE, &list, XattrFlags::empty())?)
}
