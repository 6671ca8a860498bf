//! The columns of a JSON file, from all its rows.
//!
//! Arrow's inference reads numbers as 64-bit values first, and so takes a long integer for a float.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::BufRead;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use datafusion::common::plan_datafusion_err;
use datafusion::error::Result;
use serde::de::Error as _;
use serde_json::value::RawValue;

use super::format::literal;
use super::integers::is_too_long_for_a_float;

const MAX_DEPTH: usize = 64;
const MAX_DECIMAL_DIGITS: usize = 38;

/// What a file's rows hold.
#[derive(Default)]
pub(super) struct Columns(Object);

impl Columns {
    /// `file` and the table's `location` are for messages.
    pub fn read(lines: impl BufRead, file: &str, location: &str) -> Result<Self> {
        let mut columns = Object::default();
        for (line, number) in lines.split(b'\n').zip(1..) {
            let line = line?;
            let added = match line.trim_ascii_start().first() {
                None => continue,
                Some(b'[') => Err(format!(
                    "its lines are not JSON objects.\nIf it is one array of objects:\n  \
                     SET datafusion.optimizer.repartition_file_scans = false; \
                     CREATE EXTERNAL TABLE t STORED AS JSON LOCATION {} OPTIONS ('newline_delimited' 'false');",
                    literal(location)
                )),
                Some(_) => {
                    serde_json::from_slice(&line).and_then(|row| columns.add(row, 0)).map_err(|cause| {
                        let cause = cause.to_string().replace(" at line 1 column", " at column");
                        format!("line {number} is not one JSON object: {cause}")
                    })
                }
            };
            added.map_err(|cause| plan_datafusion_err!("Cannot read '{file}': {cause}"))?;
        }
        Ok(Self(columns))
    }

    pub fn schema(&self) -> Schema {
        Schema::new(self.0.fields())
    }

    /// The columns with an integer, at any depth, that a float would not hold.
    pub fn long_integers(&self) -> Vec<String> {
        let long = self.0.keys.iter().filter(|(_, shape)| shape.has_numbers(|numbers| numbers.has_long));
        long.map(|(name, _)| name.clone()).collect()
    }

    /// A column with a fraction where `declared` has an integer. Arrow's reader would cut it off.
    pub fn truncated<'a>(&self, declared: &'a Schema) -> Option<&'a str> {
        self.0.truncated(declared.fields())
    }

    /// A column whose long integers would be read as floats.
    pub fn rounded(&self) -> Option<&str> {
        let is_rounded = |numbers: &Numbers| numbers.has_long && numbers.has_float;
        self.0.keys.iter().find(|(_, shape)| shape.has_numbers(is_rounded)).map(|(name, _)| name.as_str())
    }
}

#[derive(Default)]
enum Shape {
    #[default]
    Null,
    Boolean,
    Number(Numbers),
    /// Also values of several kinds, which fail only a query that reads them.
    Text,
    List(Box<Shape>),
    Object(Object),
}

#[derive(Default)]
struct Numbers {
    has_float: bool,
    has_fraction: bool,
    exceeds_64_bits: bool,
    /// An integer that a float would round.
    has_long: bool,
}

/// Sorted by key, so that the columns' order, and with it a model, does not depend on the order of rows or keys.
#[derive(Default)]
struct Object {
    keys: BTreeMap<String, Shape>,
}

impl Object {
    fn add(&mut self, entries: Entries, depth: usize) -> serde_json::Result<()> {
        for (Key(key), value) in entries {
            let shape = match self.keys.get_mut(key.as_ref()) {
                Some(shape) => shape,
                None => self.keys.entry(key.into()).or_default(),
            };
            shape.add(value.get(), depth + 1)?;
        }
        Ok(())
    }

    fn truncated<'a>(&self, declared: &'a Fields) -> Option<&'a str> {
        let is_cut = |field: &&FieldRef| {
            self.keys.get(field.name()).is_some_and(|shape| shape.is_cut_by(field.data_type()))
        };
        declared.iter().find(is_cut).map(|field| field.name().as_str())
    }

    fn fields(&self) -> Fields {
        self.keys.iter().map(|(name, shape)| Field::new(name, shape.data_type(), true)).collect()
    }
}

impl Shape {
    fn add(&mut self, json: &str, depth: usize) -> serde_json::Result<()> {
        if depth > MAX_DEPTH {
            return Err(serde_json::Error::custom(format!("it nests past the limit of {MAX_DEPTH}")));
        }
        let first = json.as_bytes()[0];
        if let Self::Null = self {
            *self = match first {
                b'n' => Self::Null,
                b't' | b'f' => Self::Boolean,
                b'"' => Self::Text,
                b'[' => Self::List(Box::default()),
                b'{' => Self::Object(Object::default()),
                _ => Self::Number(Numbers::default()),
            };
        }
        match (&mut *self, first) {
            (_, b'n') | (Self::Boolean, b't' | b'f') => {}
            (Self::Number(numbers), b'-' | b'0'..=b'9') => numbers.add(json),
            (Self::List(items), b'[') => {
                for item in serde_json::from_str::<Vec<&RawValue>>(json)? {
                    items.add(item.get(), depth + 1)?;
                }
            }
            (Self::Object(object), b'{') => object.add(serde_json::from_str(json)?, depth)?,
            _ => *self = Self::Text,
        }
        Ok(())
    }

    fn data_type(&self) -> DataType {
        match self {
            Self::Null => DataType::Null,
            Self::Boolean => DataType::Boolean,
            Self::Number(Numbers { has_float: true, .. }) => DataType::Float64,
            Self::Number(Numbers { exceeds_64_bits: true, .. }) => {
                DataType::Decimal128(MAX_DECIMAL_DIGITS as u8, 0)
            }
            Self::Number(_) => DataType::Int64,
            Self::Text => DataType::Utf8,
            Self::List(items) => DataType::new_list(items.data_type(), true),
            Self::Object(object) => DataType::Struct(object.fields()),
        }
    }

    fn is_cut_by(&self, declared: &DataType) -> bool {
        match (self, declared) {
            (Self::Number(numbers), _) => numbers.has_fraction && declared.is_integer(),
            (Self::List(items), DataType::List(item)) => items.is_cut_by(item.data_type()),
            (Self::Object(object), DataType::Struct(fields)) => object.truncated(fields).is_some(),
            _ => false,
        }
    }

    fn has_numbers(&self, test: fn(&Numbers) -> bool) -> bool {
        match self {
            Self::Number(numbers) => test(numbers),
            Self::List(items) => items.has_numbers(test),
            Self::Object(object) => object.keys.iter().any(|(_, shape)| shape.has_numbers(test)),
            _ => false,
        }
    }
}

impl Numbers {
    fn add(&mut self, number: &str) {
        let digits = number.trim_start_matches('-');
        let is_integer = digits.bytes().all(|byte| byte.is_ascii_digit());
        self.has_float |= !is_integer || digits.len() > MAX_DECIMAL_DIGITS;
        if is_integer {
            self.exceeds_64_bits |= number.parse::<i64>().is_err();
            self.has_long = self.has_long || is_too_long_for_a_float(digits);
        } else if !self.has_fraction {
            self.has_fraction = number.parse().is_ok_and(|float: f64| float.fract() != 0.0);
        }
    }
}

/// An object's values as they are written.
type Entries<'a> = BTreeMap<Key<'a>, &'a RawValue>;

#[derive(serde::Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);
