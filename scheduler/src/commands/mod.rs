//! One module for each command.

mod doctor;
mod print;
mod revert;
mod run;
mod scan;
mod status;
mod sync;

pub(crate) use doctor::doctor;
pub(crate) use print::{completions, crds};
pub(crate) use revert::revert;
pub(crate) use run::run;
pub(crate) use scan::scan;
pub(crate) use status::status;
pub(crate) use sync::sync;
