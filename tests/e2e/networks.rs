//! Pods on a private network, each test in a network namespace of its own.
