//! Finding columns by name, and writing names in messages.

use arrow::datatypes::Schema;

use crate::Result;
use crate::error::refuse;

/// The position of `wanted` among `names`: an exact match, or else a unique one that ignores case.
pub fn find_name<'a>(names: impl Iterator<Item = &'a str>, wanted: &str) -> Result<Option<usize>> {
    let folded = |name: &'a str| name.chars().flat_map(char::to_lowercase);
    let (mut exact, mut loose) = (Vec::new(), Vec::new());
    for (position, name) in names.enumerate() {
        if name == wanted {
            exact.push(position);
        } else if exact.is_empty() && folded(name).eq(wanted.chars().flat_map(char::to_lowercase)) {
            loose.push(position);
        }
    }
    match if exact.is_empty() { loose } else { exact }[..] {
        [] => Ok(None),
        [position] => Ok(Some(position)),
        ref several => {
            refuse!(Column, "{} is ambiguous: {} columns have that name", quoted(wanted), several.len())
        }
    }
}

pub(crate) fn find_column(schema: &Schema, wanted: &str) -> Result<Option<usize>> {
    find_name(schema.fields().iter().map(|field| field.name().as_str()), wanted)
}

/// Like [`find_column`], for a column that must be there to play `role`.
pub(crate) fn require_column(schema: &Schema, wanted: &str, role: &str) -> Result<usize> {
    const SHOWN: usize = 20;
    if let Some(position) = find_column(schema, wanted)? {
        return Ok(position);
    }
    let names: Vec<_> = schema.fields().iter().take(SHOWN).map(|field| quoted(field.name())).collect();
    let more = if schema.fields().len() > SHOWN { ", ..." } else { "" };
    refuse!(
        Column,
        "the {role} column {} is not in the input, which has {}{more}",
        quoted(wanted),
        names.join(", ")
    )
}

/// `name` as an SQL identifier, so that a clause in a message can be pasted.
pub(crate) fn quoted(name: &str) -> String {
    let plain = name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_');
    if plain { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

/// A "did you mean" clause with the nearest of `known`, or nothing if none is near.
pub(crate) fn suggestion<'a>(given: &str, known: impl Iterator<Item = &'a str>) -> String {
    let scored = known.map(|name| (strsim::jaro_winkler(given, name), name));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((similarity, name)) if similarity > 0.6 => format!("; did you mean {name}?"),
        _ => String::new(),
    }
}
