//! The bridge, addresses and rules, each test in a network namespace of its own.
