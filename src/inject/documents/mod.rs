//! A stream of YAML or JSON documents, read and written so that Kubernetes sees the same values.
//!
//! The config's reader will not do, since it drops nulls and tags and refuses a key that is given twice. Nor will a
//! serializer, which would decide for itself what `yes`, `0644` and `1e3` are.

mod document;
mod node;
mod read;
mod write;

pub use document::split;
pub use node::Node;
pub use read::{Reader, SyntaxError};
