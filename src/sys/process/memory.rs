//! Keeping the daemon small.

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
