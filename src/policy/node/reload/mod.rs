//! Taking on a new spec, and touching only what it changes.

mod apply;
mod finished_pods;
mod plan;
mod settings;

pub use plan::ReloadPlan;
