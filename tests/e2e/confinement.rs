//! Seccomp, devices, sysctls and privilege.
