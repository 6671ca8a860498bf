//! Universal Binary JSON (<https://ubjson.org>), as far as XGBoost uses it.

use serde::de::value::Error;
use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, Error as _, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

/// Far deeper than a model nests, and far shallower than the stack.
const MAX_NESTING: usize = 32;

pub(super) fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    let mut reader = Reader { bytes, implied: None, depth: 0 };
    let value = T::deserialize(&mut reader)?;
    if reader.bytes.is_empty() { Ok(value) } else { Err(Error::custom("it goes on after its end")) }
}

/// Floats are written as `f32`.
pub(super) fn write(value: &Value, out: &mut Vec<u8>) {
    fn integer(number: i64, out: &mut Vec<u8>) {
        match (i8::try_from(number), i32::try_from(number)) {
            (Ok(small), _) => out.extend([b'i', small as u8]),
            (_, Ok(medium)) => out.extend([b'l'].into_iter().chain(medium.to_be_bytes())),
            _ => out.extend([b'L'].into_iter().chain(number.to_be_bytes())),
        }
    }
    // XGBoost reads lengths of no other type.
    let length = |length: usize| [b'L'].into_iter().chain((length as u64).to_be_bytes());
    match value {
        Value::Null => out.push(b'Z'),
        Value::Bool(flag) => out.push(if *flag { b'T' } else { b'F' }),
        Value::Number(number) => match number.as_i64() {
            Some(number) => integer(number, out),
            None => {
                out.extend([b'd'].into_iter().chain((number.as_f64().unwrap_or(0.0) as f32).to_be_bytes()))
            }
        },
        Value::String(text) => out.extend([b'S'].into_iter().chain(length(text.len())).chain(text.bytes())),
        Value::Array(items) => {
            out.extend([b'[', b'#'].into_iter().chain(length(items.len())));
            items.iter().for_each(|item| write(item, out));
        }
        Value::Object(members) => {
            out.push(b'{');
            for (key, member) in members {
                out.extend(length(key.len()).chain(key.bytes()));
                write(member, out);
            }
            out.push(b'}');
        }
    }
}

struct Reader<'a> {
    bytes: &'a [u8],
    /// The type of the next value, if that has no marker of its own.
    implied: Option<u8>,
    depth: usize,
}

fn truncated() -> Error {
    Error::custom("it is truncated")
}

impl Reader<'_> {
    fn take<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let (taken, rest) = self.bytes.split_first_chunk().ok_or_else(truncated)?;
        self.bytes = rest;
        Ok(*taken)
    }

    fn skip(&mut self, marker: u8) -> bool {
        self.bytes.strip_prefix(&[marker]).map(|rest| self.bytes = rest).is_some()
    }

    fn integer(&mut self, marker: u8) -> Result<i64, Error> {
        Ok(match marker {
            b'i' => i8::from_be_bytes(self.take()?).into(),
            b'U' | b'C' => u8::from_be_bytes(self.take()?).into(),
            b'I' => i16::from_be_bytes(self.take()?).into(),
            b'l' => i32::from_be_bytes(self.take()?).into(),
            b'L' => i64::from_be_bytes(self.take()?),
            _ => {
                return Err(Error::custom(format!(
                    "it has the unexpected marker '{}'",
                    marker.escape_ascii()
                )));
            }
        })
    }

    /// A count of bytes or items, of which there cannot be more than bytes are left.
    fn length(&mut self) -> Result<usize, Error> {
        let [marker] = self.take()?;
        usize::try_from(self.integer(marker)?)
            .ok()
            .filter(|&length| length <= self.bytes.len())
            .ok_or_else(truncated)
    }
}

impl<'de> Deserializer<'de> for &mut Reader<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let [marker] = self.implied.take().map_or_else(|| self.take(), |marker| Ok([marker]))?;
        match marker {
            b'Z' => visitor.visit_unit(),
            b'T' | b'F' => visitor.visit_bool(marker == b'T'),
            b'd' => visitor.visit_f32(f32::from_be_bytes(self.take()?)),
            b'D' => visitor.visit_f64(f64::from_be_bytes(self.take()?)),
            b'S' => {
                let length = self.length()?;
                let (text, rest) = self.bytes.split_at(length);
                self.bytes = rest;
                visitor.visit_borrowed_str(str::from_utf8(text).map_err(Error::custom)?)
            }
            b'[' | b'{' => {
                let implied = self.skip(b'$').then(|| self.take::<1>()).transpose()?.map(|[marker]| marker);
                // Items that take no bytes would let a small file hold any number of them.
                if self.depth == MAX_NESTING || matches!(implied, Some(b'Z' | b'T' | b'F' | b'[' | b'{')) {
                    return Err(Error::custom("its arrays are nested or typed as no model's are"));
                }
                let left = self.skip(b'#').then(|| self.length()).transpose()?;
                self.depth += 1;
                let items = Items { reader: &mut *self, implied, left };
                let value = if marker == b'[' { visitor.visit_seq(items) } else { visitor.visit_map(items) };
                self.depth -= 1;
                value
            }
            _ => visitor.visit_i64(self.integer(marker)?),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.implied.is_none() && self.skip(b'Z') {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

struct Items<'a, 'de> {
    reader: &'a mut Reader<'de>,
    implied: Option<u8>,
    /// Without a count, a closing bracket ends the items.
    left: Option<usize>,
}

impl<'de> Items<'_, 'de> {
    fn next<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
        implied: Option<u8>,
        end: u8,
    ) -> Result<Option<T::Value>, Error> {
        match &mut self.left {
            Some(0) => return Ok(None),
            Some(left) => *left -= 1,
            None if self.reader.skip(end) => return Ok(None),
            None => {}
        }
        self.reader.implied = implied;
        seed.deserialize(&mut *self.reader).map(Some)
    }
}

impl<'de> SeqAccess<'de> for Items<'_, 'de> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Error> {
        self.next(seed, self.implied, b']')
    }
}

impl<'de> MapAccess<'de> for Items<'_, 'de> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        self.next(seed, Some(b'S'), b'}')
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        self.reader.implied = self.implied;
        seed.deserialize(&mut *self.reader)
    }
}
