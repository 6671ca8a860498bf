//! Training options: their values, the table that defines them, and validation.

mod params;
mod space;
mod table;
mod value;

pub(crate) use params::Given;
pub use params::{DataParams, Params};
pub use space::Space;
pub(crate) use table::Spec;
pub use table::options_markdown;
pub use value::{Options, Value};
