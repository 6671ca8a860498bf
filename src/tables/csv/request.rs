//! What the user said about a CSV file, and errors that tell what else to say.

use std::collections::BTreeMap;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::config::{ConfigFileType, CsvOptions};
use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use regex::Regex;

use super::cell::Notation;
use crate::tables::format::{Format, literal};
use crate::tables::inspect::Options;

/// The options that Bowyer adds to DataFusion's.
const OWN_OPTIONS: [&str; 5] =
    ["format.skip_rows", "format.skip_footer", "format.decimal", "format.thousands", "format.text_columns"];

/// Options to add to a statement, without the `format.` prefix.
pub(super) type Fix = Vec<(&'static str, String)>;

pub(in crate::tables) fn has_own_options(options: &Options) -> bool {
    OWN_OPTIONS.iter().any(|key| options.contains_key(*key))
        || options.get("format.quote").is_some_and(String::is_empty)
}

/// What DataFusion's reader is told. Only CSV has options of our own: elsewhere it refuses them.
pub(in crate::tables) fn without_own_options(format: Format, options: &Options) -> Options {
    let mut options = options.clone();
    options.retain(|key, _| format != Format::Csv || !OWN_OPTIONS.contains(&key.as_str()));
    // DataFusion's reader always has a quote, so it gets one that text does not hold.
    if let Some(quote) = options.get_mut("format.quote").filter(|quote| quote.is_empty()) {
        *quote = 0.to_string();
    }
    options
}

#[derive(Debug)]
pub(in crate::tables) struct Request {
    pub(super) stock: CsvOptions,
    pub(super) delimiter: Option<u8>,
    pub(super) has_header: Option<bool>,
    pub(super) skip_rows: Option<usize>,
    pub(super) skip_footer: Option<usize>,
    /// How numbers are written, if the options say.
    pub(super) notation: Option<Notation>,
    /// The cells that are NULL in any column.
    pub(super) null: Option<Regex>,
    pub(super) declared: Option<SchemaRef>,
    options: Options,
    location: String,
    file: String,
}

impl Request {
    pub fn new(
        state: &dyn Session,
        options: Options,
        location: &str,
        file: &str,
        declared: Option<SchemaRef>,
    ) -> Result<Self> {
        let mut stock = state.default_table_options();
        stock.set_config_format(ConfigFileType::CSV);
        stock.alter_with_string_hash_map(&without_own_options(Format::Csv, &options))?;
        let stock = stock.csv;

        let null_value = stock.null_value.as_ref().map(|value| format!("^{}$", regex::escape(value)));
        let null = stock.null_regex.iter().cloned().chain(null_value).reduce(|a, b| format!("(?:{a})|{b}"));
        let null =
            null.map(|null| Regex::new(&null).map_err(|e| plan_datafusion_err!("Invalid null_regex: {e}")));
        Ok(Self {
            delimiter: (options.contains_key("format.delimiter") || stock.delimiter != b',')
                .then_some(stock.delimiter),
            has_header: stock.has_header.or((!state.config_options().catalog.has_header).then_some(false)),
            skip_rows: row_count(&options, "skip_rows")?,
            skip_footer: row_count(&options, "skip_footer")?,
            notation: notation(&options)?,
            null: null.transpose()?,
            stock,
            declared,
            options,
            location: location.into(),
            file: file.into(),
        })
    }

    pub(super) fn is_text_column(&self, name: &str) -> bool {
        // Searching the whole list, and not its items, lets a name hold a comma.
        let list = self.options.get("format.text_columns");
        list.is_some_and(|list| format!(",{list},").contains(&format!(",{name},")))
    }

    /// The fix that adds `names` to the text columns.
    pub(super) fn as_text<'a>(&'a self, names: impl Iterator<Item = &'a str>) -> Fix {
        let known = self.options.get("format.text_columns").map(String::as_str);
        vec![("text_columns", known.into_iter().chain(names).collect::<Vec<_>>().join(","))]
    }

    /// An error with its `cause`, and a statement for each way to understand the file.
    pub(super) fn refuse(&self, cause: impl std::fmt::Display, fixes: Vec<(&str, Fix)>) -> DataFusionError {
        let mut message = format!("Cannot read '{}': {cause}.", self.file);
        for (when, fix) in fixes {
            let given = self.options.iter().map(|(key, value)| (key.trim_start_matches("format."), value));
            let options: BTreeMap<_, _> = given.chain(fix.iter().map(|(key, value)| (*key, value))).collect();
            let options: Vec<_> =
                options.iter().map(|(key, value)| format!("{} {}", literal(key), literal(value))).collect();
            message += &format!(
                "\n{when}:\n  CREATE EXTERNAL TABLE t STORED AS CSV LOCATION {} OPTIONS ({});",
                literal(&self.location),
                options.join(", ")
            );
        }
        DataFusionError::Plan(message)
    }
}

fn row_count(options: &Options, name: &str) -> Result<Option<usize>> {
    let Some(text) = options.get(&format!("format.{name}")) else { return Ok(None) };
    text.parse().map(Some).map_err(|_| plan_datafusion_err!("{name} is '{text}', but must be a whole number"))
}

fn notation(options: &Options) -> Result<Option<Notation>> {
    let (decimal, thousands) = (options.get("format.decimal"), options.get("format.thousands"));
    if decimal.is_none() && thousands.is_none() {
        return Ok(None);
    }
    let thousands = thousands.map(|text| {
        text.parse().map_err(|_| plan_datafusion_err!("thousands is '{text}', but must be one character"))
    });
    let thousands = thousands.transpose()?;
    let decimal = match decimal.map(String::as_str) {
        None if thousands == Some('.') => ',',
        None | Some(".") => '.',
        Some(",") => ',',
        Some(other) => return plan_err!("decimal is '{other}', but must be '.' or ','"),
    };
    if thousands == Some(decimal) {
        return plan_err!("decimal and thousands are both '{decimal}'");
    }
    Ok(Some(Notation { decimal, thousands }))
}
