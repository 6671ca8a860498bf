//! Files, globs, folders and `s3://` URLs as tables, and atomic writes to them.

mod csv;
mod execute;
mod factory;
mod footers;
mod format;
mod held_writes;
mod inspect;
pub(crate) mod libsvm;
mod listing;
mod location;
mod partitions;
mod schema;
mod session;
mod stores;
mod table;
#[cfg(feature = "s3")]
mod uploads;

pub(crate) use execute::{execute, plan};
pub(crate) use location::{locate, locate_new_file};
pub(crate) use session::enable;
