//! Rollouts: restarting a few at a time, halting at the first failure, and rolling back.

mod begin;
mod end;
mod steps;

pub(super) use begin::Participant;
