//! Keeping the daemon small.

use std::time::Duration;

/// Gives freed memory back to the kernel, after a burst such as reading a config.
pub fn trim() {
    // SAFETY: the call takes no pointers, and only releases pages that are free.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Has all threads share one heap. They allocate little, and a heap apiece would cost more than they use.
pub fn use_one_heap() {
    // SAFETY: the call takes no pointers, and only sets a tunable.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}

/// Lets go of our code, most of which ran once, at the start. It stays in the page cache until the kernel needs the
/// room, and what runs again is mapped again.
fn unmap_code() {
    unsafe extern "C" fn each(object: *mut libc::dl_phdr_info, _: usize, _: *mut libc::c_void) -> libc::c_int {
        // SAFETY: the loader passes a valid description. A segment that cannot be written is the same as its file, so
        // nothing is lost with its pages; those that it shares with another segment are left out.
        unsafe {
            let (base, page) = ((*object).dlpi_addr as usize, rustix::param::page_size());
            for segment in std::slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into()) {
                let start = (base + segment.p_vaddr as usize).next_multiple_of(page);
                let end = (base + (segment.p_vaddr + segment.p_filesz) as usize) / page * page;
                if segment.p_type == libc::PT_LOAD && segment.p_flags & libc::PF_W == 0 && start < end {
                    libc::madvise(start as *mut libc::c_void, end - start, libc::MADV_DONTNEED);
                }
            }
        }
        0
    }
    // SAFETY: the callback has the type that the loader expects, and takes no data.
    unsafe { libc::dl_iterate_phdr(Some(each), std::ptr::null_mut()) };
}

/// Gives memory back in a lull after work. An event loop that has done none is never woken for it.
pub struct Lull {
    born: Duration,
    last: Duration,
    due: Option<Duration>,
}

impl Lull {
    const QUIET: Duration = Duration::from_millis(300);
    /// Mapping the code again costs a millisecond, so once the daemon has settled it is done only this often.
    const SELDOM: Duration = Duration::from_secs(60);
    const SETTLED: Duration = Duration::from_secs(15);

    pub fn new(now: Duration) -> Self {
        Self { born: now, last: now, due: None }
    }

    /// Call it each time round the loop, with how long that means to sleep. Returns how long it should.
    pub fn shorten(&mut self, sleep: Option<Duration>, now: Duration) -> Option<Duration> {
        if self.due.take().is_some_and(|due| due <= now) {
            trim();
            unmap_code();
            self.last = now;
        } else if sleep.is_none_or(|sleep| sleep > Self::QUIET)
            && (now < self.born + Self::SETTLED || now > self.last + Self::SELDOM)
        {
            self.due = Some(now + Self::QUIET);
            return Some(Self::QUIET);
        }
        sleep
    }
}
