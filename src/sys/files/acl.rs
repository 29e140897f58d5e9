//! Opening one of our folders to chosen users, by its access control list.

use std::io;
use std::os::fd::BorrowedFd;

use crate::safe_path::acl::{self, Entry, READ, SEARCH, Tag, WRITE};

/// Lets one more user pass through a folder that is closed to all but its owner.
pub fn let_pass(folder: BorrowedFd<'_>, uid: u32) -> io::Result<()> {
    let users = acl::read(folder)?.into_iter().filter(|entry| matches!(entry.tag, Tag::User(_)));
    let mut entries: Vec<Entry> = users.map(|entry| Entry { permissions: SEARCH, ..entry }).collect();
    entries.extend([
        Entry { tag: Tag::Owner, permissions: READ | WRITE | SEARCH },
        Entry { tag: Tag::User(uid), permissions: SEARCH },
        Entry { tag: Tag::OwningGroup, permissions: 0 },
        Entry { tag: Tag::Mask, permissions: SEARCH },
        Entry { tag: Tag::Other, permissions: 0 },
    ]);
    acl::write(folder, entries)
}
