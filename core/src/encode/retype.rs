//! Giving a column the type that it had in training.
//!
//! A text file's column gets its type from all its cells. So a small file may have numbers where
//! the training file had text, and text where it had numbers.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Decimal128Array, Float64Array, StructArray, Time64NanosecondArray,
    TimestampMicrosecondArray, TimestampNanosecondArray, UInt32Array,
};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Field};
use hashbrown::{HashMap, HashSet};

use super::literal::{Literal, LiteralType};
use super::numbers::value_type;
use super::spellings::Match;
use super::{Binning, Categories, Encoder, Family, Input, Kind, Target, TimeKind, Vocabulary};
use crate::Result;
use crate::error::refuse;
use crate::names::quoted;

/// The values of a vocabulary that read as something other than text.
#[derive(Clone, Debug, Default)]
pub(super) struct Literals {
    positions: HashMap<Literal, Match>,
    types: HashSet<LiteralType>,
}

impl Literals {
    pub fn of(known: &Vocabulary) -> Self {
        let mut literals = Self::default();
        for (position, value) in (0..).zip(known.values()) {
            let Some(literal) = Literal::parse(value) else { continue };
            let found = literals.positions.entry(literal).or_insert(Match::None);
            *found = found.and(Match::One(position));
            literals.types.extend(literal.literal_type());
        }
        literals
    }

    fn find(&self, literal: Literal) -> Match {
        self.positions.get(&literal).copied().unwrap_or(Match::None)
    }
}

/// How a column gets its type back.
#[derive(Clone, Copy)]
pub(super) enum Retyping<'a> {
    /// Text is parsed.
    Numbers(Family, Option<TimeKind>),
    /// The same for the text fields of a struct.
    Fields,
    /// Numbers, booleans or times become the known strings that read as they do.
    Strings { known: &'a Vocabulary, never_null: bool },
}

impl<'a> Retyping<'a> {
    pub fn to_numbers(data_type: &DataType, family: Family, time: Option<TimeKind>) -> Option<Self> {
        (Categories::is_string(data_type) && family != Family::Duration)
            .then_some(Self::Numbers(family, time))
    }

    pub fn to_strings(data_type: &DataType, known: &'a Vocabulary, never_null: bool) -> Option<Self> {
        let literal_type = LiteralType::of(data_type)?;
        let fits = known.literals().types.contains(&literal_type);
        fits.then_some(Self::Strings { known, never_null })
    }

    /// Errors speak of the column `name` that plays `role`.
    pub fn apply(self, role: &str, name: &str, array: &ArrayRef) -> Result<ArrayRef> {
        let subject = format!("the {role} {}", quoted(name));
        match self {
            Self::Numbers(family, time) => parse(&subject, array, family, time),
            Self::Fields => parse_fields(&subject, array.as_struct()),
            Self::Strings { known, never_null } => spell(&subject, array, known, never_null),
        }
    }
}

impl Encoder {
    /// Fails unless columns of these types, in the order of the inputs, can stand for them.
    pub fn check_types<'a>(&self, types: impl IntoIterator<Item = &'a DataType>) -> Result<()> {
        let mut columns = self.spans().zip(types);
        columns.try_for_each(|((_, input, span), data_type)| {
            self.retyping(input, span.start, data_type).map(drop)
        })
    }

    /// `columns`, which stand in the order of the inputs, in types that those can read.
    pub fn retype<'a>(&self, columns: &'a [ArrayRef]) -> Result<Cow<'a, [ArrayRef]>> {
        let mut retyped = Cow::Borrowed(columns);
        for ((number, input, span), column) in self.spans().zip(columns) {
            if let Some(retyping) = self.retyping(input, span.start, column.data_type())? {
                let role = if input.kind.is_margin() { "base margin" } else { "feature" };
                retyped.to_mut()[number] = retyping.apply(role, input.name(), column)?;
            }
        }
        Ok(retyped)
    }

    /// `None` for a type that fits as it is.
    fn retyping(&self, input: &Input, feature: usize, data_type: &DataType) -> Result<Option<Retyping<'_>>> {
        if input.fits(data_type) {
            return Ok(None);
        }
        let can_be_number = |field: &Arc<Field>| Target::can_be_label(field.data_type());
        let retyping = match (input.kind, self.features.get(feature), data_type) {
            (Kind::Number(family) | Kind::Category { numbers: Some(family) }, ..) => {
                Retyping::to_numbers(data_type, family, input.time)
            }
            (Kind::Margin, ..) => Retyping::to_numbers(data_type, Family::Number, None),
            (Kind::Category { numbers: None }, Some(Binning::Categories(known)), _) => {
                Retyping::to_strings(data_type, known, input.never_null)
            }
            (.., DataType::Struct(fields)) if input.positions == Some(fields.len()) => {
                fields.iter().all(can_be_number).then_some(Retyping::Fields)
            }
            _ => None,
        };
        retyping.map(Some).ok_or_else(|| input.misfit(data_type))
    }
}

fn parse(subject: &str, array: &ArrayRef, family: Family, time: Option<TimeKind>) -> Result<ArrayRef> {
    let fits = |literal: &Literal| match *literal {
        Literal::Missing => true,
        Literal::Boolean(_) => family == Family::Number,
        Literal::Instant { has_zone, .. } if time.is_some_and(|time| time.has_zone() != has_zone) => false,
        other => other.literal_type() == Some(LiteralType::Of(family)),
    };
    let (cells, mut literals) = (Categories::read(array)?, vec![Literal::Missing]);
    for text in cells.values() {
        let Some(literal) = Literal::parse(text).filter(fits) else {
            let (was, text) =
                (time.map_or(family.describe(), TimeKind::describe), String::from_utf8_lossy(text));
            refuse!(Data, "{subject} was {was} in training, and cannot be '{text}'");
        };
        literals.push(literal);
    }
    let integers = || literals.iter().map(|literal| literal.integer());
    let counts = |unit: i128| integers().map(move |nanoseconds| Some(nanoseconds?.div_euclid(unit) as i64));
    let values: ArrayRef = match family {
        Family::Instant if integers().flatten().all(|nanoseconds| i64::try_from(nanoseconds).is_ok()) => {
            Arc::new(TimestampNanosecondArray::from_iter(counts(1)))
        }
        Family::Instant => Arc::new(TimestampMicrosecondArray::from_iter(counts(1000))),
        Family::TimeOfDay => Arc::new(Time64NanosecondArray::from_iter(counts(1))),
        _ if literals.iter().any(|literal| matches!(literal, Literal::Float(_))) => {
            Arc::new(Float64Array::from_iter(literals.iter().map(|literal| literal.float())))
        }
        _ => Arc::new(Decimal128Array::from_iter(integers()).with_precision_and_scale(38, 0)?),
    };
    Ok(take(&values, &UInt32Array::from(cells.codes), None)?)
}

fn parse_fields(subject: &str, array: &StructArray) -> Result<ArrayRef> {
    let (fields, columns) = array.flatten();
    let numbers = |(position, column): (usize, ArrayRef)| {
        let column = match Categories::is_text(column.data_type()) {
            true => parse(&format!("position {position} of {subject}"), &column, Family::Number, None)?,
            false => column,
        };
        Ok((Arc::new(Field::new(fields[position].name(), column.data_type().clone(), true)), column))
    };
    Ok(Arc::new(StructArray::from(columns.into_iter().enumerate().map(numbers).collect::<Result<Vec<_>>>()?)))
}

fn spell(subject: &str, array: &ArrayRef, known: &Vocabulary, never_null: bool) -> Result<ArrayRef> {
    const REMEDY: &str = "read the column as text, as with the CSV option text_columns";
    let (cells, literals) = (Categories::read(&cast(array, &DataType::Utf8View)?)?, known.literals());
    // The file may have had a word such as NA where its reader made a NULL.
    let null = match literals.find(Literal::Missing) {
        _ if array.logical_null_count() == 0 => None,
        Match::None => None,
        Match::One(word) if never_null => Some(known.value(word as usize)),
        _ => refuse!(
            Data,
            "{subject} was a string in training, with categories such as NA that a NULL among values of the \
             type {} may stand for: {REMEDY}",
            array.data_type()
        ),
    };
    // Only integers keep their spelling: a reader leaves 007 as text, and makes 1.10 the float 1.1.
    let keeps_spelling = value_type(array.data_type()).is_integer();
    let mut strings = vec![null];
    for text in cells.values() {
        strings.push(Some(
            match Literal::parse(text).map_or(Match::None, |literal| literals.find(literal)) {
                Match::None => text,
                Match::One(position) => known.value(position as usize),
                Match::Several if keeps_spelling && known.find(text).is_some() => text,
                Match::Several => refuse!(
                    Data,
                    "{subject} was a string in training, and several of its categories read as {}: {REMEDY}",
                    String::from_utf8_lossy(text)
                ),
            },
        ));
    }
    let strings = cast(&BinaryArray::from(strings), &DataType::BinaryView)?;
    Ok(take(&strings, &UInt32Array::from(cells.codes), None)?)
}
