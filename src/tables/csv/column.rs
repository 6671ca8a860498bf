//! A CSV column's type and cleaning, decided from all its cells.

use bowyer_core::MARKERS;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::functions::expr_fn::{btrim, nullif, regexp_like, replace};
use datafusion::prelude::{Expr, ident, lit, when};

use super::cell::{KINDS, Kind, Notation, PADDING, TimeRange};
use super::dates::{self, DateFormat};
use super::request::{Fix, Request};
use crate::tables::integers::is_too_long_for_a_float;
use crate::tables::schema::widen;

/// Up to this many different words among a majority of numbers are strays, such as `n.a.` or `Total`.
const FEW_WORDS: usize = 5;

/// The first cell of some kind.
#[derive(Debug, Clone)]
struct Example {
    line: u64,
    text: String,
}

/// What a column's cells were.
#[derive(Debug, Clone, Default)]
pub(super) struct Tally {
    counts: [u64; KINDS],
    examples: [Option<Example>; KINDS],
    /// The first different text cells.
    words: Vec<String>,
    /// A bit for each of [`MARKERS`].
    markers: u16,
    padded: bool,
    /// The first integer that a float would round.
    long_integer: Option<Example>,
    time_range: TimeRange,
    /// The formats in which all text so far is a date.
    date_formats: Vec<DateFormat>,
}

impl Tally {
    pub fn add(&mut self, cell: &str, line: u64, request: &Request) {
        let text = cell.trim_matches(PADDING);
        self.padded |= text.len() != cell.len();
        if text.is_empty() || request.null.as_ref().is_some_and(|null| null.is_match(text)) {
            return;
        }
        let kind = request.notation.map_or_else(|| Kind::of(text), |notation| notation.kind_of(text));
        if kind == Kind::Text {
            if let Some(marker) = MARKERS.iter().position(|marker| *marker == text) {
                self.markers |= 1 << marker;
                return;
            }
            if self.words.is_empty() {
                self.date_formats = DateFormat::all_of(text, request.stock.date_format.as_deref());
            } else {
                self.date_formats.retain(|format| format.reads(text));
            }
            if self.words.len() <= FEW_WORDS && !self.words.iter().any(|word| word == text) {
                self.words.push(text.into());
            }
        }
        if matches!(kind, Kind::Integer | Kind::LongInteger)
            && self.long_integer.is_none()
            && is_too_long_for_a_float(text.trim_start_matches(['-', '+']))
            && text.bytes().skip(1).all(|byte| byte.is_ascii_digit())
        {
            self.long_integer = Some(Example { line, text: text.into() });
        }
        self.time_range.add(kind, text);
        self.counts[kind as usize] += 1;
        self.examples[kind as usize].get_or_insert_with(|| Example { line, text: text.into() });
    }

    fn count(&self, kinds: &[Kind]) -> u64 {
        kinds.iter().map(|kind| self.counts[*kind as usize]).sum()
    }

    fn first(&self, kinds: &[Kind]) -> Option<&Example> {
        kinds
            .iter()
            .filter_map(|kind| self.examples[*kind as usize].as_ref())
            .min_by_key(|example| example.line)
    }

    pub fn is_blank(&self) -> bool {
        self.markers == 0 && self.counts == [0; KINDS]
    }

    /// Whether anyone would call this a column of numbers, whatever else is in it.
    pub fn is_numeric(&self) -> bool {
        let (numbers, others) = (self.count(&NUMBERS), self.count(&NOT_NUMBERS));
        numbers > 0 && (numbers >= 9 * others || numbers >= others && self.words.len() <= FEW_WORDS)
    }

    /// The formats in which every value is a date.
    fn date_formats(&self) -> &[DateFormat] {
        if self.count(&[Kind::Text]) == self.counts.iter().sum::<u64>() { &self.date_formats } else { &[] }
    }

    /// The type that holds every cell as it stands.
    fn plain_type(&self) -> DataType {
        let kinds = NUMBERS.iter().chain(&NOT_NUMBERS).chain(&[Kind::NonFinite, Kind::Code]);
        let mut types = kinds.filter(|kind| self.count(&[**kind]) > 0).map(|kind| kind.data_type());
        self.time_range.fit(types.try_fold(DataType::Null, |a, b| widen(&a, &b)).unwrap_or(DataType::Utf8))
    }

    pub fn has_codes(&self) -> bool {
        self.count(&[Kind::Code]) > 0
    }

    /// Why no type holds all the values, though they are all of one sort.
    fn conflict(&self) -> Option<(&'static str, &Example)> {
        let (local, zoned) = (self.first(&[Kind::Date, Kind::Timestamp]), self.first(&[Kind::Instant]));
        let all_times =
            self.count(&[Kind::Date, Kind::Timestamp, Kind::Instant]) == self.counts.iter().sum::<u64>();
        if let (true, Some(local), Some(zoned)) = (all_times, local, zoned) {
            return Some((
                "times with and without a zone",
                if local.line > zoned.line { local } else { zoned },
            ));
        }
        let has_floats = self.count(&[Kind::Float, Kind::NonFinite]) + self.count(&COMMAS) > 0;
        let long =
            self.long_integer.as_ref().filter(|_| has_floats && self.is_numeric() && !self.has_codes());
        long.map(|example| ("floats, and integers that are too long for a float", example))
    }
}

const COMMAS: [Kind; 2] = [Kind::DecimalComma, Kind::AmbiguousComma];
const NUMBERS: [Kind; 6] = [
    Kind::Integer,
    Kind::LongInteger,
    Kind::Float,
    Kind::DecimalComma,
    Kind::AmbiguousComma,
    Kind::Formatted,
];
const NOT_NUMBERS: [Kind; 5] = [Kind::Boolean, Kind::Date, Kind::Timestamp, Kind::Instant, Kind::Text];

/// How to read one column of one file.
#[derive(Debug)]
pub(super) struct Column {
    pub name: String,
    pub data_type: DataType,
    markers: u16,
    /// It is text because some of its digits are no number.
    pub has_codes: bool,
    pub has_long_integers: bool,
    padded: bool,
    padded_as_text: bool,
    notation: Option<Notation>,
    date_format: Option<DateFormat>,
    null: Option<String>,
}

/// Decides every column together: one may show what a comma or a date means in the others.
pub(super) fn decide(
    names: Vec<String>,
    tallies: &[Tally],
    request: &Request,
    delimiter: u8,
    spaced: bool,
) -> Result<Vec<Column>> {
    let declared = |i: usize| Some(request.declared.as_ref()?.column_with_name(&names[i])?.1.data_type());
    let wants_text = |i: usize| {
        request.is_text_column(&names[i]) || declared(i).map_or(tallies[i].has_codes(), |t| !t.is_numeric())
    };
    let numeric: Vec<usize> =
        (0..names.len()).filter(|&i| !wants_text(i) && tallies[i].is_numeric()).collect();
    // Between commas, a quoted "1,5" is as likely a list.
    let decimal_commas =
        delimiter != b',' && numeric.iter().any(|&i| tallies[i].count(&[Kind::DecimalComma]) > 0);

    let unreadable: &[Kind] = if decimal_commas { &[Kind::Float] } else { &COMMAS };
    let unreadable = [unreadable, &[Kind::Formatted], &NOT_NUMBERS].concat();
    let faults: Vec<_> = numeric.iter().filter_map(|&i| Some((i, tallies[i].first(&unreadable)?))).collect();
    if let Some(&(i, Example { line, text })) = faults.first() {
        let mut fixes = fixes(text, &tallies[i], request);
        fixes.push(("To read it as text", request.as_text(faults.iter().map(|(i, _)| names[*i].as_str()))));
        let cause = format!("column \"{}\" holds numbers, but line {line} has '{text}'", names[i]);
        return Err(request.refuse(cause, fixes));
    }

    let is_open = |i: &usize| !request.is_text_column(&names[*i]) && declared(*i).is_none();
    if let Some((i, (what, Example { line, text }))) =
        (0..names.len()).filter(is_open).find_map(|i| Some((i, tallies[i].conflict()?)))
    {
        let fix = ("To read it as text", request.as_text([names[i].as_str()].into_iter()));
        return Err(request
            .refuse(format!("column \"{}\" holds {what}: line {line} has '{text}'", names[i]), vec![fix]));
    }

    let may_be_dates =
        |i: usize| !request.is_text_column(&names[i]) && declared(i).is_none_or(DataType::is_temporal);
    let date_formats = Vec::from_iter(
        (0..names.len()).map(|i| if may_be_dates(i) { tallies[i].date_formats() } else { &[] }),
    );
    let date_formats = dates::settle(&date_formats);
    if let Some(i) = date_formats.iter().position(|formats| formats.len() > 1)
        && let Some(Example { line, text }) = tallies[i].first(&[Kind::Text])
    {
        let mut fixes = Vec::from_iter(date_formats[i].iter().map(|format| format.fix()));
        fixes.push(("To read it as text", request.as_text([names[i].as_str()].into_iter())));
        let cause = format!(
            "column \"{}\" holds dates that can be read in two ways: line {line} has '{text}'",
            names[i]
        );
        return Err(request.refuse(cause, fixes));
    }

    let columns = tallies.iter().enumerate().map(|(i, tally)| {
        let date_format = date_formats[i].first().copied().cloned();
        let has_commas = numeric.contains(&i) && tally.count(&COMMAS) > 0;
        let data_type = match tally.plain_type() {
            _ if request.is_text_column(&names[i]) => DataType::Utf8,
            _ if has_commas => DataType::Float64,
            plain => date_format.as_ref().map_or(plain, DateFormat::data_type),
        };
        Column {
            name: names[i].clone(),
            data_type,
            markers: tally.markers,
            has_codes: tally.has_codes(),
            has_long_integers: tally.long_integer.is_some(),
            padded: tally.padded,
            padded_as_text: tally.padded && spaced,
            notation: request.notation.or(has_commas.then_some(Notation::DECIMAL_COMMA)),
            null: request.null.as_ref().map(|null| null.as_str().to_owned()),
            date_format,
        }
    });
    Ok(columns.collect())
}

/// The options under which `text`, the first fault of a column of numbers, would be read.
fn fixes(text: &str, tally: &Tally, request: &Request) -> Vec<(&'static str, Fix)> {
    if !Kind::of(text).is_number() {
        let words = if tally.words.is_empty() { &[text.to_owned()][..] } else { &tally.words };
        let words: Vec<String> = words.iter().map(|word| regex::escape(word)).collect();
        let known = request.null.as_ref().map_or(String::new(), |null| format!("{null}|"));
        return vec![(
            "If that marks a missing value",
            vec![("null_regex", format!("{known}^({})$", words.join("|")))],
        )];
    }
    let separator = text.chars().find(|&c| c.is_whitespace() || c == '\'' || c == '’');
    let notations = [("If decimals follow a comma", ',', '.'), ("If decimals follow a point", '.', ',')];
    let fixes = notations.into_iter().filter_map(|(when, decimal, thousands)| {
        let thousands = separator.unwrap_or(thousands);
        let readable = Notation { decimal, thousands: Some(thousands) }.kind_of(text) != Kind::Formatted;
        readable.then(|| (when, vec![("decimal", decimal.into()), ("thousands", thousands.into())]))
    });
    fixes.collect()
}

impl Column {
    /// Whether it holds spaces, or words such as `NA`, which are NULL unless the column is text.
    pub fn has_markers(&self) -> bool {
        self.markers != 0 || self.padded && !self.padded_as_text
    }

    /// The expression that turns the cells' text into what casts to `wanted`, or `None` if
    /// DataFusion's reader can parse them as they are.
    pub fn cleaning(&self, wanted: &DataType) -> Result<Option<Expr>> {
        let as_text = wanted.is_string();
        let (padded, markers) = if as_text { (self.padded_as_text, 0) } else { (self.padded, self.markers) };
        let notation = self.notation.filter(|_| wanted.is_numeric());
        let date_format = self.date_format.as_ref().filter(|_| wanted.is_temporal());
        if !padded && markers == 0 && notation.is_none() && date_format.is_none() && self.null.is_none() {
            return Ok(None);
        }

        let raw = ident(&self.name);
        let trimmed =
            if self.padded { btrim(vec![raw.clone(), lit(String::from_iter(PADDING))]) } else { raw.clone() };
        let markers =
            MARKERS.iter().enumerate().filter(|(i, _)| markers >> i & 1 == 1).map(|(_, marker)| lit(*marker));
        let markers = Some(markers.collect::<Vec<_>>()).filter(|markers| !markers.is_empty());
        let is_marker = markers.map(|markers| trimmed.clone().in_list(markers, false));
        let is_null = self.null.as_ref().map(|null| regexp_like(trimmed.clone(), lit(null), None));

        let mut value = if padded { nullif(trimmed, lit("")) } else { raw };
        if let Some(Notation { decimal, thousands }) = notation {
            if let Some(thousands) = thousands {
                value = replace(value, lit(thousands.to_string()), lit(""));
            }
            value = replace(value, lit(decimal.to_string()), lit("."));
        }
        if let Some(missing) = is_marker.into_iter().chain(is_null).reduce(Expr::or) {
            value = when(missing, lit(ScalarValue::Utf8(None))).otherwise(value)?;
        }
        Ok(Some(date_format.into_iter().fold(value, |text, format| format.convert(text))))
    }
}
