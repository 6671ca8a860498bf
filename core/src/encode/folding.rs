//! The form of a string that is the same in any case, outer spacing and Unicode form.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use caseless::Caseless;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::canonical_combining_class;

/// What Unicode's compatibility caseless matching compares.
fn fold_chars(chars: impl Iterator<Item = char>) -> impl Iterator<Item = char> {
    chars.nfd().default_case_fold().nfkd().default_case_fold().nfkd()
}

/// Bytes that are not UTF-8 stay as they are.
pub(super) fn fold(value: &[u8], folded: &mut Vec<u8>) {
    folded.clear();
    if value.is_ascii() {
        folded.extend(value.trim_ascii().iter().map(u8::to_ascii_lowercase));
    } else if let Ok(text) = str::from_utf8(value) {
        folded.extend_from_slice(String::from_iter(fold_chars(text.chars())).trim().as_bytes());
    } else {
        folded.extend_from_slice(value);
    }
}

const BASE: u32 = 0x9e37_79b1;

/// A hash that is equal for values that fold alike, and much quicker than folding them. It is a
/// polynomial in the folded characters, less spaces and the marks that folding may reorder.
#[inline]
pub(super) fn sketch(value: &[u8]) -> u32 {
    let mut hash = 0;
    for &byte in value {
        if byte.cast_signed() > b' '.cast_signed() {
            hash = append(hash, byte.into());
        } else if !byte.is_ascii() {
            return sketch_unicode(value);
        }
    }
    hash
}

/// The bit that is set here is the one in which ASCII's cases differ.
#[inline(always)]
fn append(hash: u32, character: u32) -> u32 {
    hash.wrapping_add(character | 0x20).wrapping_mul(BASE)
}

fn sketch_unicode(value: &[u8]) -> u32 {
    /// Each character's [`effect`], once it has been met.
    static EFFECTS: [AtomicU64; 1 << 17] = [const { AtomicU64::new(0) }; 1 << 17];
    str::from_utf8(value).unwrap_or_default().chars().fold(0, |hash: u32, character| {
        let known = EFFECTS.get(character as usize);
        let effect =
            known.map(|known| known.load(Relaxed)).filter(|&effect| effect != 0).unwrap_or_else(|| {
                let effect = effect(character);
                known.inspect(|known| known.store(effect, Relaxed));
                effect
            });
        hash.wrapping_mul((effect >> 32) as u32).wrapping_add(effect as u32)
    })
}

/// What a character multiplies a sketch by, in the high half, and then adds to it.
#[cold]
fn effect(character: char) -> u64 {
    let counts = |&part: &char| part > ' ' && !part.is_whitespace() && canonical_combining_class(part) == 0;
    let parts = fold_chars(std::iter::once(character)).filter(counts);
    let (factor, term) =
        parts.fold((1u32, 0), |(factor, term), part| (factor.wrapping_mul(BASE), append(term, part.into())));
    u64::from(factor) << 32 | u64::from(term)
}

#[test]
fn a_string_and_its_folded_form_have_one_sketch() {
    let mut folded = Vec::new();
    for character in '\0'..'\u{20100}' {
        for text in [format!("A{character}b"), format!("{character}\u{301}\u{323} Z{character}")] {
            fold(text.as_bytes(), &mut folded);
            assert_eq!(sketch(text.as_bytes()), sketch(&folded), "{text:?}");
        }
    }
}
