//! Training options: their values, the table that defines them, and validation.

mod params;
mod table;
mod value;

pub(crate) use params::Given;
pub use params::{DataParams, Params};
pub(crate) use table::MAX_ROUNDS;
pub use table::options_markdown;
pub use value::{Options, Value};
