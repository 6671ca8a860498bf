//! CSV as people save it.
//!
//! DataFusion guesses types from a file's first rows and knows one way to write a number. Here a
//! [`Survey`] reads the whole file, and either settles how to read every cell or refuses the file
//! with the statement that would read it. The rows are then read by DataFusion's own scan, with
//! expressions on top of the columns that need them.

mod blank;
mod cell;
mod checks;
mod column;
mod dates;
mod dialect;
mod line_ends;
mod quotes;
mod request;
mod rows;
mod survey;

pub(super) use cell::{PADDING, type_of_text};
pub(super) use line_ends::{needs_line_feeds, with_line_feeds};
pub(super) use request::{Request, has_own_options, without_own_options};
pub(super) use survey::{Survey, survey};
