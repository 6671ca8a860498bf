//! Hive partitions: folders named `key=value` are columns.

use std::borrow::Cow;

use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::{ScalarValue, plan_datafusion_err};
use datafusion::error::Result;
use object_store::path::Path;
use percent_encoding::percent_decode_str;

use super::csv::type_of_text;
use super::listing::File;
use super::schema::widen;

const NULL_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";

/// DataFusion's sinks refuse [`NULL_VALUE`] as a key. They are given this, and the folder is renamed on its way.
pub(super) const NULL_STAND_IN: &str = "__BOWYER_NULL_PARTITION__";

pub(super) fn with_null_folders(path: &Path) -> object_store::Result<Path> {
    Ok(Path::parse(path.as_ref().replace(NULL_STAND_IN, NULL_VALUE))?)
}

/// The keys in the files' paths, typed by their values as a CSV column is.
pub(super) fn columns(files: &[File]) -> Vec<Field> {
    let mut columns: Vec<Field> = Vec::new();
    for (key, value) in files.iter().flat_map(pairs) {
        let found = value.map_or(DataType::Null, |value| type_of_key(&value));
        match columns.iter_mut().find(|column| column.name() == &key) {
            Some(column) => column.set_data_type(widen(column.data_type(), &found).unwrap_or(DataType::Utf8)),
            None => columns.push(Field::new(key, found, true)),
        }
    }
    columns
}

/// Folders such as `1.1` and `1.10` are different ones, so a number is text unless it is written plainly.
fn type_of_key(text: &str) -> DataType {
    let is_plain = |float: f64| float.to_string() == text || format!("{float:?}") == text;
    match type_of_text(text) {
        DataType::Float64 if !text.parse().is_ok_and(is_plain) => DataType::Utf8,
        _ if text.starts_with('+') => DataType::Utf8,
        other => other,
    }
}

/// A file's value for each column: NULL where its path lacks the key.
pub(super) fn values(columns: &Fields, file: &File) -> Result<Vec<ScalarValue>> {
    let value = |column: &Field| match pairs(file).filter(|(key, _)| key == column.name()).last() {
        Some((key, Some(text))) => ScalarValue::try_from_string(text.to_string(), column.data_type())
            .map_err(|_| {
                plan_datafusion_err!(
                    "The folder {key}={text} of '{}' is not {}",
                    file.name,
                    column.data_type()
                )
            }),
        _ => ScalarValue::try_new_null(column.data_type()),
    };
    columns.iter().map(|column| value(column)).collect()
}

fn pairs(file: &File) -> impl Iterator<Item = (Cow<'_, str>, Option<Cow<'_, str>>)> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy();
    let pairs = file.folders.iter().filter_map(|folder| folder.split_once('='));
    pairs.map(move |(key, value)| {
        (decode(key), (!value.is_empty() && value != NULL_VALUE).then(|| decode(value)))
    })
}
