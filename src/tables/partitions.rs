//! Hive partitions: folders named `key=value` are columns.

use std::borrow::Cow;

use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::{ScalarValue, plan_datafusion_err};
use datafusion::error::Result;
use percent_encoding::percent_decode_str;

use super::csv::type_of_text;
use super::listing::File;
use super::schema::widen;

const NULL_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";

/// The keys in the files' paths, typed by their values as a CSV column is.
pub(super) fn columns(files: &[File]) -> Vec<Field> {
    let mut columns: Vec<Field> = Vec::new();
    for (key, value) in files.iter().flat_map(pairs) {
        let found = value.map_or(DataType::Null, |value| type_of_text(&value));
        match columns.iter_mut().find(|column| column.name() == &key) {
            Some(column) => column.set_data_type(widen(column.data_type(), &found).unwrap_or(DataType::Utf8)),
            None => columns.push(Field::new(key, found, true)),
        }
    }
    columns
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
