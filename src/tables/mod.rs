//! Files, globs, folders and `s3://` URLs as tables, and atomic writes to them.

mod execute;
mod held_writes;
mod location;
mod stores;

pub use execute::execute;
pub use location::locate;
