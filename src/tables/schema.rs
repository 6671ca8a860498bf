//! One schema for files whose columns differ in order, number or width.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::type_coercion::binary::binary_numeric_coercion;

use super::inspect::Inspection;
use super::listing::File;

/// Every column of any file, by name, in the narrowest type that holds all its values.
pub(super) fn merge(files: &[File], inspections: &[Arc<Inspection>]) -> Result<Schema> {
    let mut columns: Vec<(Field, &File)> = Vec::new();
    let mut positions = HashMap::new();
    let surveys = || inspections.iter().filter_map(|inspection| inspection.csv.as_ref());
    // One file's 007 shows that another's 123 is a code too.
    let codes: HashSet<&str> = surveys().flat_map(|survey| survey.code_columns()).collect();
    for (file, inspection) in files.iter().zip(inspections) {
        check_names(file, &inspection.schema)?;
        for field in inspection.schema.fields() {
            let found =
                if codes.contains(field.name().as_str()) { &DataType::Utf8 } else { field.data_type() };
            let position = *positions.entry(field.name()).or_insert(columns.len());
            let Some((merged, origin)) = columns.get_mut(position) else {
                // A file that is added later may lack the column.
                columns
                    .push((field.as_ref().clone().with_data_type(found.clone()).with_nullable(true), file));
                continue;
            };
            let Some(wider) = widen(merged.data_type(), found) else {
                return plan_err!(
                    "Column \"{}\" is {} in '{}' but {} in '{}'. \
                     Declare the columns' types with CREATE EXTERNAL TABLE, or read the files apart",
                    field.name(),
                    merged.data_type(),
                    origin.name,
                    field.data_type(),
                    file.name
                );
            };
            if &wider != merged.data_type() {
                merged.set_data_type(wider);
                *origin = file;
            }
        }
    }
    for (field, _) in &mut columns {
        if field.data_type().is_null() && surveys().any(|survey| survey.may_hold_text(field.name())) {
            field.set_data_type(DataType::Utf8);
        }
    }
    let table = Schema::new(columns.into_iter().map(|(field, _)| field).collect::<Vec<_>>());
    files
        .iter()
        .zip(inspections)
        .try_for_each(|(file, inspection)| check_integers(&table, file, inspection))?;
    Ok(table)
}

/// The readers find a column by its name, and would give the first one's values for both.
fn check_names(file: &File, schema: &Schema) -> Result<()> {
    match repeated_name(schema) {
        Some(name) => plan_err!("Cannot read '{}': it has two columns named \"{name}\"", file.name),
        None => Ok(()),
    }
}

pub(crate) fn repeated_name(schema: &Schema) -> Option<&String> {
    let mut names = HashSet::new();
    schema.fields().iter().map(|field| field.name()).find(|name| !names.insert(*name))
}

fn check_integers(table: &Schema, file: &File, inspection: &Inspection) -> Result<()> {
    let is_float = |schema: &Schema, name| {
        schema.field_with_name(name).is_ok_and(|field| field.data_type().is_floating())
    };
    match inspection
        .long_integers
        .iter()
        .find(|name| is_float(table, name) && !is_float(&inspection.schema, name))
    {
        Some(name) => plan_err!(
            "Column \"{name}\" holds integers in '{}' that are too long for the floats that it holds in other files. \
             Declare the columns' types with CREATE EXTERNAL TABLE, or read the files apart",
            file.name
        ),
        None => Ok(()),
    }
}

/// Refuses a file, added or changed since the table was made, whose values the table's types would cut.
pub(super) fn check_fits(table: &Schema, file: &File, inspection: &Inspection) -> Result<()> {
    check_names(file, &inspection.schema)?;
    check_integers(table, file, inspection)?;
    let types: HashMap<_, _> = table.fields().iter().map(|field| (field.name(), field.data_type())).collect();
    for field in inspection.schema.fields() {
        if let Some(&expected) = types.get(field.name())
            && !(expected.is_string() && inspection.csv.is_some())
            && widen(expected, field.data_type()).as_ref() != Some(expected)
        {
            return plan_err!(
                "Column \"{}\" is {} in '{}', but was {expected} when its table or view was created. \
                 Create that again",
                field.name(),
                field.data_type(),
                file.name
            );
        }
    }
    Ok(())
}

/// The type that holds the values of both, if they are of one kind.
pub(super) fn widen(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    match (a, b) {
        _ if a == b => Some(a.clone()),
        (Null, other) | (other, Null) => Some(other.clone()),
        (Dictionary(_, values), other) | (other, Dictionary(_, values)) => widen(values, other),
        _ if a.is_numeric() && b.is_numeric() && (a.is_floating() || b.is_floating()) => Some(Float64),
        _ if a.is_numeric() && b.is_numeric() => binary_numeric_coercion(a, b),
        (Utf8 | LargeUtf8 | Utf8View, Utf8 | LargeUtf8 | Utf8View) => Some(Utf8View),
        (Binary | LargeBinary | BinaryView, Binary | LargeBinary | BinaryView) => Some(BinaryView),
        (Timestamp(x, zone), Timestamp(y, other_zone)) if zone.is_some() == other_zone.is_some() => {
            Some(Timestamp(*x.max(y), zone.clone()))
        }
        (Date32, time @ Timestamp(_, None)) | (time @ Timestamp(_, None), Date32) => Some(time.clone()),
        (FixedSizeList(x, n), FixedSizeList(y, m)) if n == m => Some(FixedSizeList(widen_field(x, y)?, *n)),
        // polars writes large lists, and names their items otherwise than pyarrow.
        (LargeList(x), LargeList(y) | List(y) | FixedSizeList(y, _))
        | (List(x) | FixedSizeList(x, _), LargeList(y)) => Some(LargeList(widen_field(x, y)?)),
        (List(x) | FixedSizeList(x, _), List(y) | FixedSizeList(y, _)) => Some(List(widen_field(x, y)?)),
        (Struct(x), Struct(y)) => {
            let shared = x.iter().map(|field| match y.find(field.name()) {
                Some((_, other)) => widen_field(field, other),
                None => Some(nullable(field)),
            });
            let added =
                y.iter().filter(|field| x.find(field.name()).is_none()).map(|field| Some(nullable(field)));
            shared.chain(added).collect::<Option<_>>().map(Struct)
        }
        _ => {
            let mut merged = Field::new("", a.clone(), true);
            merged.try_merge(&Field::new("", b.clone(), true)).ok()?;
            Some(merged.data_type().clone())
        }
    }
}

fn widen_field(x: &FieldRef, y: &FieldRef) -> Option<FieldRef> {
    let field = x.as_ref().clone().with_data_type(widen(x.data_type(), y.data_type())?);
    Some(field.with_nullable(x.is_nullable() || y.is_nullable()).into())
}

fn nullable(field: &FieldRef) -> FieldRef {
    field.as_ref().clone().with_nullable(true).into()
}
