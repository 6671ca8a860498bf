//! A column that a model reads.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field};
use serde::ser::SerializeStruct;
use serde::{Deserialize, Serialize, Serializer};

use super::numbers::{Family, NumberType, Numbers, value_type};
use super::times::drop_time_of_day;
use super::{Categories, KeyKind, TimeKind, vectors};
use crate::error::refuse;
use crate::names::quoted;
use crate::{Error, Result};

/// A column that a model needs in order to predict.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Input {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    #[serde(default)]
    pub(crate) positions: Option<usize>,
    /// For dates and timestamps. Files that lack it take any of them.
    #[serde(default)]
    pub(crate) time: Option<TimeKind>,
    /// Whether an unknown string is the one known string that it is another spelling of.
    #[serde(default)]
    pub(crate) any_spelling: bool,
    /// Whether this is a string that every training row had.
    #[serde(default)]
    pub(crate) never_null: bool,
}

/// Leaves out fields that have their defaults, but only at the end: workers read fields by position.
impl Serialize for Input {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let has_rules = self.time.is_some() || self.any_spelling || self.never_null;
        let has_positions = has_rules || self.positions.is_some();
        let count = 2 + usize::from(has_positions) + 3 * usize::from(has_rules);
        let mut fields = serializer.serialize_struct("Input", count)?;
        fields.serialize_field("name", &self.name)?;
        fields.serialize_field("kind", &self.kind)?;
        if has_positions {
            fields.serialize_field("positions", &self.positions)?;
        }
        if has_rules {
            fields.serialize_field("time", &self.time)?;
            fields.serialize_field("any_spelling", &self.any_spelling)?;
            fields.serialize_field("never_null", &self.never_null)?;
        }
        fields.end()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Kind {
    Number(Family),
    /// Strings, or numbers of a family.
    Category {
        numbers: Option<Family>,
    },
    Vector {
        family: Family,
        width: usize,
    },
    /// Each of `width` keys is a feature.
    Sparse {
        keys: KeyKind,
        width: usize,
        /// As opposed to zero. Only imported models have this rule.
        absent_is_missing: bool,
    },
    /// Added to the score, and not a feature.
    Margin,
    /// The same for softmax: a list with an entry for each class.
    Margins {
        classes: usize,
    },
}

impl Kind {
    pub fn is_margin(self) -> bool {
        matches!(self, Self::Margin | Self::Margins { .. })
    }
}

/// One feature's values in one batch.
pub(crate) enum Cells {
    Numbers(Numbers),
    Categories(Categories),
}

impl Cells {
    pub fn digests<'a>(&'a self, buffer: &'a mut Vec<i64>) -> &'a [i64] {
        match self {
            Self::Numbers(numbers) => numbers.digests(buffer),
            Self::Categories(categories) => categories.digests(buffer),
        }
    }
}

impl Input {
    pub(crate) fn new(name: String, kind: Kind) -> Self {
        let any_spelling = matches!(
            kind,
            Kind::Category { numbers: None } | Kind::Sparse { keys: KeyKind::Strings | KeyKind::Tags, .. }
        );
        Self { name, kind, positions: None, time: None, any_spelling, never_null: false }
    }

    /// A width is left at 0, for the data to decide.
    pub(crate) fn of(field: &Field, categorical: bool) -> Result<Self> {
        let (name, data_type) = (field.name().clone(), field.data_type());
        let input = |name, kind| Self {
            time: TimeKind::of(data_type),
            any_spelling: has_strings(data_type),
            ..Self::new(name, kind)
        };
        if let Some(keys) = KeyKind::of(data_type).filter(|_| !categorical) {
            return Ok(input(name, Kind::Sparse { keys, width: 0, absent_is_missing: false }));
        }
        let kind = match Self::number_type(data_type).map(|number| number.family) {
            _ if Categories::is_text(data_type) => Kind::Category { numbers: None },
            Some(family) if vectors::element_field(data_type).is_none() => match categorical {
                true => Kind::Category { numbers: Some(family) },
                false => Kind::Number(family),
            },
            Some(family) if !categorical => Kind::Vector { family, width: 0 },
            Some(_) => refuse!(Column, "{} is a list, so it cannot be categorical", quoted(&name)),
            None => refuse!(
                Column,
                "{} has the type {data_type}, which cannot be a feature: leave it out, or cast it to a number or a string",
                quoted(&name)
            ),
        };
        Ok(input(name, kind))
    }

    /// The type of a column's numbers, or of its lists' elements.
    pub(crate) fn number_type(data_type: &DataType) -> Option<NumberType> {
        NumberType::of(vectors::element_field(data_type).map_or(data_type, |field| field.data_type()))
    }

    /// The column's name in training.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// For an imported model without feature names, how many features it has. They are then this
    /// one input: a map from their positions, a list, or a struct with a field for each in turn.
    pub fn positions(&self) -> Option<usize> {
        self.positions
    }

    /// How many features the column gives.
    pub(crate) fn width(&self) -> usize {
        match self.kind {
            Kind::Vector { width, .. } | Kind::Sparse { width, .. } => width,
            Kind::Margin | Kind::Margins { .. } => 0,
            Kind::Number(_) | Kind::Category { .. } => 1,
        }
    }

    /// What the column holds, in words.
    pub(crate) fn describe(&self) -> String {
        if let Some(count) = self.positions {
            return format!("{count} numbers by position, as columns, a list or a map from 0 on");
        }
        let value = |family: Family| self.time.map_or(family.describe(), TimeKind::describe);
        match self.kind {
            Kind::Number(family) => value(family).into(),
            Kind::Sparse { keys, .. } => keys.describe().into(),
            Kind::Margin => "a number added to the score".into(),
            Kind::Margins { classes } => {
                format!("a list of {classes} numbers, added to the scores of the classes")
            }
            Kind::Category { numbers: None } => "a string".into(),
            Kind::Category { numbers: Some(family) } => format!("{} used as a category", value(family)),
            Kind::Vector { family, width } => {
                format!("a list of {width} elements, each {}", value(family))
            }
        }
    }

    /// Fails if a column of this type cannot stand for this input as it is.
    /// [`Model::check_types`](crate::Model::check_types) also allows those that prediction converts.
    pub fn check(&self, data_type: &DataType) -> Result<()> {
        if self.fits(data_type) { Ok(()) } else { Err(self.misfit(data_type)) }
    }

    pub(super) fn misfit(&self, data_type: &DataType) -> Error {
        let (name, was) = (quoted(&self.name), self.describe());
        let remedy = self.time.filter(|_| self.differs_in_zone(data_type));
        let remedy = remedy.map_or(String::new(), |time| format!(": {}", time.remedy(&name)));
        Error::Column(format!("the feature {name} was {was} in training, and cannot be {data_type}{remedy}"))
    }

    fn differs_in_zone(&self, data_type: &DataType) -> bool {
        self.time.is_some_and(|own| {
            TimeKind::of(data_type).is_some_and(|other| own.has_zone() != other.has_zone())
        })
    }

    pub(super) fn fits(&self, data_type: &DataType) -> bool {
        let is_null = |data_type| value_type(data_type) == &DataType::Null;
        let is_of = |data_type, family| {
            is_null(data_type) || NumberType::of(data_type).is_some_and(|n| n.family == family)
        };
        let is_by_position = |count: usize| match data_type {
            DataType::Struct(fields) => {
                fields.len() == count && fields.iter().all(|field| is_of(field.data_type(), Family::Number))
            }
            _ => vectors::element_field(data_type)
                .is_some_and(|field| is_of(field.data_type(), Family::Number)),
        };
        let fits = match self.kind {
            _ if self.positions.is_some_and(is_by_position) => true,
            Kind::Number(family) | Kind::Category { numbers: Some(family) } => is_of(data_type, family),
            Kind::Category { numbers: None } => Categories::is_text(data_type),
            Kind::Margin => is_of(data_type, Family::Number),
            Kind::Margins { .. } => vectors::element_field(data_type)
                .is_some_and(|field| is_of(field.data_type(), Family::Number)),
            Kind::Sparse { keys, .. } => {
                let is_untyped =
                    vectors::element_field(data_type).is_some_and(|field| is_null(field.data_type()));
                is_untyped
                    || KeyKind::of(data_type)
                        .is_some_and(|found| (found == KeyKind::Integers) == (keys == KeyKind::Integers))
            }
            Kind::Vector { family, width } => {
                let wrong_width = matches!(data_type, DataType::FixedSizeList(_, n) if *n as usize != width);
                !wrong_width
                    && vectors::element_field(data_type).is_some_and(|field| is_of(field.data_type(), family))
            }
        };
        fits && !self.differs_in_zone(data_type) || is_null(data_type)
    }

    /// The cells of each of a dense column's features, or `None` for a vector that is NULL throughout.
    pub(crate) fn read(&self, array: &ArrayRef) -> Result<Option<Vec<Cells>>> {
        let needs_days =
            self.time == Some(TimeKind::Date) && TimeKind::of(array.data_type()) == Some(TimeKind::WallClock);
        let as_trained = |mut numbers| {
            if needs_days {
                drop_time_of_day(&mut numbers);
            }
            numbers
        };
        let categories = |categories| Some(vec![Cells::Categories(categories)]);
        Ok(match self.kind {
            Kind::Sparse { .. } | Kind::Margin | Kind::Margins { .. } => Some(Vec::new()),
            Kind::Number(_) => Some(vec![Cells::Numbers(as_trained(Numbers::read(array)?))]),
            Kind::Category { numbers: Some(_) } => {
                categories(Categories::of_numbers(&as_trained(Numbers::read(array)?)))
            }
            Kind::Category { numbers: None } => {
                categories(Categories::read(array)?.with_any_spelling(self.any_spelling))
            }
            Kind::Vector { .. } => vectors::elements(&self.name, array)?
                .map(|elements| elements.into_iter().map(as_trained).map(Cells::Numbers).collect()),
        })
    }

    /// Exactly [`width`](Self::width) features' cells.
    pub(crate) fn read_all(&self, array: &ArrayRef) -> Result<Vec<Cells>> {
        let Some(cells) = self.read(array)? else {
            let missing = Numbers::F32(vec![f32::NAN; array.len()].into());
            return Ok((0..self.width()).map(|_| Cells::Numbers(missing.clone())).collect());
        };
        self.check_width(self.width(), cells.len())?;
        Ok(cells)
    }

    pub(crate) fn check_width(&self, expected: usize, found: usize) -> Result<()> {
        if expected == found { Ok(()) } else { Err(vectors::uneven(&self.name, expected, found)) }
    }
}

/// Whether a column's values, tags or keys are strings.
fn has_strings(data_type: &DataType) -> bool {
    match data_type {
        DataType::Map(entries, _) => has_strings(entries.data_type()),
        DataType::Struct(entry) => entry.first().is_some_and(|key| has_strings(key.data_type())),
        _ => {
            Categories::is_string(vectors::element_field(data_type).map_or(data_type, |tag| tag.data_type()))
        }
    }
}
