//! A service, with what has been written of it so far.

use super::selection::Service;
use super::service::kind::Type;
use super::table::Table;

pub struct Process<'a> {
    pub service: &'a Service,
    pub kind: Type,
    pub is_scheduled: bool,
    pub table: Table,
}
