//! The values of a category feature or a label that have a number of their own.

use std::sync::OnceLock;

use hashbrown::HashTable;
use serde::{Deserialize, Serialize, Serializer};
use serde_bytes::{ByteBuf, Bytes};
use xxhash_rust::xxh3::xxh3_64;

use super::Categories;
use super::retype::Literals;
use super::spellings::{Match, Spellings};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Vec<ByteBuf>")]
pub(crate) struct Vocabulary {
    bytes: Vec<u8>,
    /// Where each value ends in `bytes`.
    ends: Vec<usize>,
    positions: HashTable<u32>,
    /// These two are made when first needed, once all values are in.
    spellings: OnceLock<Box<Spellings>>,
    literals: OnceLock<Box<Literals>>,
}

impl Vocabulary {
    /// The bin of rare and unseen values.
    pub const OTHER: u16 = 1;

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn value(&self, position: usize) -> &[u8] {
        value_at(&self.bytes, &self.ends, position)
    }

    pub fn values(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|position| self.value(position))
    }

    /// A value as text for people to read.
    pub fn text(&self, position: usize) -> String {
        let value = self.value(position);
        std::str::from_utf8(value).map_or_else(|_| value.escape_ascii().to_string(), str::to_owned)
    }

    pub fn find(&self, value: &[u8]) -> Option<usize> {
        self.positions.find(xxh3_64(value), |&at| self.value(at as usize) == value).map(|&at| at as usize)
    }

    /// The known values that differ from an unknown one only by case, outer spaces or Unicode form.
    #[inline]
    pub fn other_spellings(&self, value: &[u8], buffer: &mut Vec<u8>) -> Match {
        self.spellings.get_or_init(|| Spellings::of(self).into()).find(self, value, buffer)
    }

    pub(super) fn literals(&self) -> &Literals {
        self.literals.get_or_init(|| Literals::of(self).into())
    }

    /// The position of each of the values of `categories`.
    pub fn find_all(&self, categories: &Categories) -> impl Iterator<Item = Option<usize>> {
        let mut buffer = Vec::new();
        categories.values().map(move |value| match self.find(value) {
            None if categories.any_spelling => self.other_spellings(value, &mut buffer).position(),
            found => found,
        })
    }

    /// The value's position, which is the next free one if it is new.
    pub fn insert(&mut self, value: &[u8]) -> usize {
        self.find(value).unwrap_or_else(|| {
            let Self { bytes, ends, positions, .. } = self;
            bytes.extend_from_slice(value);
            ends.push(bytes.len());
            let rehash = |&at: &u32| xxh3_64(value_at(bytes, ends, at as usize));
            positions.insert_unique(xxh3_64(value), ends.len() as u32 - 1, rehash);
            ends.len() - 1
        })
    }

    pub fn heap_bytes(&self) -> usize {
        self.bytes.capacity() + self.ends.capacity() * size_of::<usize>() + self.positions.allocation_size()
    }

    /// These values and as many of `others` as `limit` has room for, in byte order.
    pub fn joined(&self, others: &Self, limit: usize) -> Self {
        let new = others.values().filter(|value| self.find(value).is_none());
        let mut values = Vec::from_iter(self.values().chain(new.take(limit.saturating_sub(self.len()))));
        values.sort_unstable();
        values.into_iter().collect()
    }

    /// The bin of each of the codes of `categories`.
    pub fn bins_by_code(&self, categories: &Categories) -> Vec<u32> {
        let bin = |found: Option<usize>| found.map_or(Self::OTHER.into(), |position| position as u32 + 2);
        std::iter::once(0).chain(self.find_all(categories).map(bin)).collect()
    }

    pub fn write_bins(&self, categories: &Categories, bins: &mut [u16]) {
        let table = self.bins_by_code(categories);
        for (bin, &code) in bins.iter_mut().zip(&categories.codes) {
            *bin = table[code as usize] as u16;
        }
    }
}

fn value_at<'a>(bytes: &'a [u8], ends: &[usize], position: usize) -> &'a [u8] {
    &bytes[position.checked_sub(1).map_or(0, |previous| ends[previous])..ends[position]]
}

impl<V: AsRef<[u8]>> FromIterator<V> for Vocabulary {
    fn from_iter<I: IntoIterator<Item = V>>(values: I) -> Self {
        let mut vocabulary = Self::default();
        for value in values {
            vocabulary.insert(value.as_ref());
        }
        vocabulary
    }
}

impl From<Vec<ByteBuf>> for Vocabulary {
    fn from(values: Vec<ByteBuf>) -> Self {
        values.into_iter().collect()
    }
}

impl Serialize for Vocabulary {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq((0..self.len()).map(|position| Bytes::new(self.value(position))))
    }
}
