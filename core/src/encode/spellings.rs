//! Finding known strings that differ from another only by case, outer spaces or Unicode form.

use caseless::Caseless;
use hashbrown::HashMap;
use unicode_normalization::UnicodeNormalization;
use xxhash_rust::xxh3::xxh3_64;

use super::Vocabulary;

/// What an unknown value is among the known ones.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Match {
    None,
    One(u32),
    Several,
}

impl Match {
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::None, only) | (only, Self::None) => only,
            _ => Self::Several,
        }
    }

    pub fn position(self) -> Option<usize> {
        if let Self::One(position) = self { Some(position as usize) } else { None }
    }
}

/// An index of a vocabulary by folded form. Values in one case, as most ids are, take no room in
/// it, since the vocabulary itself can be asked for a value in either case.
#[derive(Clone, Debug, Default)]
pub(super) struct Spellings {
    /// The union of the shapes of those values.
    shapes: u8,
    /// All other values, by the hash of their folded form.
    irregular: HashMap<u64, Match>,
}

const LOWER: u8 = 1;
const UPPER: u8 = 2;
/// In mixed case, padded, or not ASCII.
const IRREGULAR: u8 = LOWER | UPPER;

/// Which cases of letters a value has.
fn shape(value: &[u8]) -> u8 {
    const OF_BYTE: [u8; 256] = {
        let (mut shapes, mut byte) = ([IRREGULAR; 256], 0u8);
        while byte.is_ascii() {
            shapes[byte as usize] =
                byte.is_ascii_lowercase() as u8 * LOWER + byte.is_ascii_uppercase() as u8 * UPPER;
            byte += 1;
        }
        shapes
    };
    let padding = if value.trim_ascii().len() < value.len() { IRREGULAR } else { 0 };
    value.iter().fold(padding, |shape, &byte| shape | OF_BYTE[usize::from(byte)])
}

/// Writes the form that Unicode's compatibility caseless matching compares, without outer spaces.
fn fold(value: &[u8], folded: &mut Vec<u8>) {
    folded.clear();
    if value.is_ascii() {
        folded.extend(value.trim_ascii().iter().map(u8::to_ascii_lowercase));
    } else if let Ok(text) = str::from_utf8(value) {
        let text = String::from_iter(text.nfd().default_case_fold().nfkd().default_case_fold().nfkd());
        folded.extend_from_slice(text.trim().as_bytes());
    } else {
        folded.extend_from_slice(value);
    }
}

impl Spellings {
    pub fn of(known: &Vocabulary) -> Self {
        let (mut spellings, mut folded) = (Self::default(), Vec::new());
        for (position, value) in (0..).zip(known.values()) {
            match shape(value) {
                IRREGULAR => {
                    fold(value, &mut folded);
                    let found = spellings.irregular.entry(xxh3_64(&folded)).or_insert(Match::None);
                    *found = found.and(Match::One(position));
                }
                shape => spellings.shapes |= shape,
            }
        }
        spellings
    }

    /// The values of `known` that are other spellings of `value`. If it is known itself, it may count too.
    pub fn find(&self, known: &Vocabulary, value: &[u8], folded: &mut Vec<u8>) -> Match {
        if self.irregular.is_empty() && shape(value) | self.shapes != IRREGULAR {
            return Match::None;
        }
        fold(value, folded);
        let exactly = |value: &[u8]| known.find(value).map_or(Match::None, |at| Match::One(at as u32));
        let mut found = self.irregular.get(&xxh3_64(folded)).copied().unwrap_or(Match::None);
        let shape = shape(folded);
        if shape == 0 || shape == LOWER && self.shapes & LOWER != 0 {
            found = found.and(exactly(folded));
        }
        if shape == LOWER && self.shapes & UPPER != 0 {
            folded.make_ascii_uppercase();
            found = found.and(exactly(folded));
        }
        found
    }
}
