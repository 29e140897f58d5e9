//! POSIX access control lists, in the form that the kernel keeps in an extended attribute.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::buffer::spare_capacity;
use rustix::fs::{Mode, OFlags, XattrFlags, fgetxattr, fsetxattr, getxattr, openat};
use rustix::io::Errno;

pub const SEARCH: u16 = 0o1;
pub const WRITE: u16 = 0o2;
pub const READ: u16 = 0o4;

const ATTRIBUTE: &str = "system.posix_acl_access";
/// The kernel allows no larger attribute.
const LARGEST: usize = 64 << 10;
const VERSION: u32 = 2;
const OWNER: u16 = 0x01;
const USER: u16 = 0x02;
const OWNING_GROUP: u16 = 0x04;
const GROUP: u16 = 0x08;
const MASK: u16 = 0x10;
const OTHER: u16 = 0x20;
const NO_ID: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub struct Entry {
    pub tag: Tag,
    pub permissions: u16,
}

/// Whom an entry is for. The kernel wants the entries in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tag {
    Owner,
    User(u32),
    OwningGroup,
    Group(u32),
    Mask,
    Other,
}

/// Returns a file's list, which is empty if the file has only its mode. The descriptor may be an `O_PATH` one.
pub fn read(file: BorrowedFd<'_>) -> io::Result<Vec<Entry>> {
    let mut bytes = Vec::with_capacity(LARGEST);
    // The kernel reads no attribute through an `O_PATH` descriptor itself.
    let mut result =
        getxattr(format!("/proc/thread-self/fd/{}", file.as_raw_fd()), ATTRIBUTE, spare_capacity(&mut bytes));
    if result == Err(Errno::NOENT) {
        // Without `/proc`, only a folder can be opened again.
        let folder = openat(file, c".", OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        result = fgetxattr(folder, ATTRIBUTE, spare_capacity(&mut bytes));
    }
    if matches!(result, Err(Errno::NODATA | Errno::NOTSUP)) {
        return Ok(Vec::new());
    }
    result?;
    let (entries, _) = bytes.strip_prefix(&VERSION.to_le_bytes()).ok_or(Errno::INVAL)?.as_chunks();
    entries.iter().map(|entry| decode(*entry)).collect()
}

pub fn write(file: BorrowedFd<'_>, mut entries: Vec<Entry>) -> io::Result<()> {
    entries.sort_by_key(|entry| entry.tag);
    entries.dedup_by_key(|entry| entry.tag);
    let bytes: Vec<u8> = VERSION.to_le_bytes().into_iter().chain(entries.into_iter().flat_map(encode)).collect();
    Ok(fsetxattr(file, ATTRIBUTE, &bytes, XattrFlags::empty())?)
}

fn decode([tag_low, tag_high, permissions_low, permissions_high, id @ ..]: [u8; 8]) -> io::Result<Entry> {
    let tag = match u16::from_le_bytes([tag_low, tag_high]) {
        OWNER => Tag::Owner,
        USER => Tag::User(u32::from_le_bytes(id)),
        OWNING_GROUP => Tag::OwningGroup,
        GROUP => Tag::Group(u32::from_le_bytes(id)),
        MASK => Tag::Mask,
        OTHER => Tag::Other,
        _ => return Err(Errno::INVAL.into()),
    };
    Ok(Entry { tag, permissions: u16::from_le_bytes([permissions_low, permissions_high]) })
}

fn encode(Entry { tag, permissions }: Entry) -> impl Iterator<Item = u8> {
    let (tag, id) = match tag {
        Tag::Owner => (OWNER, NO_ID),
        Tag::User(uid) => (USER, uid),
        Tag::OwningGroup => (OWNING_GROUP, NO_ID),
        Tag::Group(gid) => (GROUP, gid),
        Tag::Mask => (MASK, NO_ID),
        Tag::Other => (OTHER, NO_ID),
    };
    tag.to_le_bytes().into_iter().chain(permissions.to_le_bytes()).chain(id.to_le_bytes())
}
