//! One module for each command.

mod doctor;
mod export;
mod print;
mod restore;
mod revert;
mod run;
mod runner;
mod scan;
mod serve;
mod status;
mod sync;
mod verify;

pub(crate) use doctor::doctor;
pub(crate) use export::export;
pub(crate) use print::{completions, crds};
pub(crate) use restore::restore;
pub(crate) use revert::revert;
pub(crate) use run::run;
pub(crate) use runner::runner;
pub(crate) use scan::scan;
pub(crate) use serve::serve;
pub(crate) use status::status;
pub(crate) use sync::sync;
pub(crate) use verify::verify;
