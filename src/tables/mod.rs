//! Files, globs, folders and `s3://` URLs as tables, and atomic writes to them.

mod checked_scan;
mod checked_sink;
mod csv;
mod dictionaries;
#[cfg(feature = "s3")]
mod empty_folders;
mod execute;
mod factory;
mod footers;
mod format;
mod held_writes;
mod inspect;
mod integers;
mod ipc;
mod json;
mod lakes;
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
mod version;
mod whole_file;

pub(crate) use checked_scan::{check as check_scan, is_checked};
pub(crate) use checked_scan::{file_scan, reader, with_reader};
pub(crate) use execute::{execute, plan};
pub(crate) use lakes::check_stock_tables;
pub(crate) use location::{locate, locate_new_file};
#[cfg(feature = "cluster")]
pub(crate) use schema::repeated_name;
pub(crate) use session::enable;
pub(crate) use version::changed;
