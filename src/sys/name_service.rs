//! Where the C library looks up users, groups and hosts.

/// Has it ignore `nsswitch.conf`. A static binary would load the machine's modules, and crash inside them.
pub fn use_no_modules() {
    #[cfg(target_env = "gnu")]
    for (database, services) in
        [(c"passwd", c"files"), (c"group", c"files"), (c"initgroups", c"files"), (c"hosts", c"files dns")]
    {
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const libc::c_char, services: *const libc::c_char) -> libc::c_int;
        }
        // SAFETY: both are strings that live as long as the program.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}
