//! Finding known strings that differ from another only by case, outer spaces or Unicode form.

use hashbrown::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::Vocabulary;
use super::folding::{fold, sketch};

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
    /// A bit for the sketch of each value, which spares nearly all unknown ones their folding.
    filter: Vec<u32>,
}

const LOWER: u8 = 1;
const UPPER: u8 = 2;
/// In mixed case, padded, or not ASCII.
const IRREGULAR: u8 = LOWER | UPPER;

/// Which cases of letters a value has.
fn shape(value: &[u8]) -> u8 {
    if !value.is_ascii() || value.trim_ascii().len() < value.len() {
        return IRREGULAR;
    }
    let has = |is_case: fn(&u8) -> bool| u8::from(value.iter().any(is_case));
    has(u8::is_ascii_lowercase) * LOWER + has(u8::is_ascii_uppercase) * UPPER
}

impl Spellings {
    pub fn of(known: &Vocabulary) -> Self {
        let (mut spellings, mut folded) =
            (Self { filter: vec![0; known.len() + 1], ..Self::default() }, Vec::new());
        for (position, value) in (0..).zip(known.values()) {
            let (word, bit) = spellings.place_in_filter(value);
            spellings.filter[word] |= bit;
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

    #[inline(always)]
    fn place_in_filter(&self, value: &[u8]) -> (usize, u32) {
        let place = u64::from(sketch(value)).wrapping_mul(self.filter.len() as u64);
        ((place >> 32) as usize, 1 << (place as u32 >> 27))
    }

    /// The values of `known` that are other spellings of `value`, unless it is known itself.
    #[inline]
    pub fn find(&self, known: &Vocabulary, value: &[u8], buffer: &mut Vec<u8>) -> Match {
        let (word, bit) = self.place_in_filter(value);
        if self.filter[word] & bit == 0 || known.find(value).is_some() {
            return Match::None;
        }
        self.find_folded(known, value, buffer)
    }

    #[inline(never)]
    fn find_folded(&self, known: &Vocabulary, value: &[u8], folded: &mut Vec<u8>) -> Match {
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
