//! Moving a strip of rows through a tree of at most 256 leaves, one node at a time for all rows.
//!
//! Each row holds the number of the leftmost leaf that it can still reach. Nodes come in pre-order,
//! so a row is at a node exactly when it holds that node's first leaf.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use bytemuck::Pod;

use super::bins::{BinSlice, Bins, STRIP, Test, has_bit};
use super::simd::{VectorPath, on_path, prefetch};

/// Vectors held in registers at once.
const HELD: usize = 8;

/// A vector of bytes. The methods may be called only where the CPU has the type's instructions.
pub(super) trait Bytes: Pod {
    /// Which lanes turn right.
    type Turns: Copy;

    unsafe fn above(self, shift: u8, limit: u8) -> Self::Turns;
    unsafe fn among(self, words: &[u32]) -> Self::Turns;
    /// Replaces `here` by `right` in the lanes that turn.
    unsafe fn advance(self, turns: Self::Turns, here: u8, right: u8) -> Self;
}

impl Bytes for [u8; 16] {
    type Turns = Self;

    #[inline(always)]
    unsafe fn above(self, shift: u8, limit: u8) -> Self {
        std::array::from_fn(|lane| if self[lane].wrapping_sub(shift) > limit { 255 } else { 0 })
    }

    #[inline(always)]
    unsafe fn among(self, words: &[u32]) -> Self {
        std::array::from_fn(|lane| if has_bit(&words[..8], self[lane].into()) { 255 } else { 0 })
    }

    #[inline(always)]
    unsafe fn advance(self, turns: Self, here: u8, right: u8) -> Self {
        std::array::from_fn(|lane| {
            let moves = turns[lane] & if self[lane] == here { 255 } else { 0 };
            self[lane].wrapping_add(moves & right.wrapping_sub(here))
        })
    }
}

/// Byte `i` has bit `i % 8` set.
#[cfg(target_arch = "x86_64")]
const BIT_OF_LANE: i64 = 0x8040_2010_0804_0201_u64 as i64;

#[cfg(target_arch = "x86_64")]
impl Bytes for __m256i {
    type Turns = Self;

    #[inline(always)]
    unsafe fn above(self, shift: u8, limit: u8) -> Self {
        // SAFETY: the caller vouches for AVX2.
        unsafe {
            // The comparison is signed, so both sides move by 128.
            let shifted = _mm256_sub_epi8(self, _mm256_set1_epi8((shift ^ 128) as i8));
            _mm256_cmpgt_epi8(shifted, _mm256_set1_epi8((limit ^ 128) as i8))
        }
    }

    #[inline(always)]
    unsafe fn among(self, words: &[u32]) -> Self {
        let [low, high]: [__m128i; 2] = bytemuck::pod_read_unaligned(bytemuck::cast_slice(&words[..8]));
        // SAFETY: the caller vouches for AVX2.
        unsafe {
            let byte = _mm256_and_si256(_mm256_srli_epi16::<3>(self), _mm256_set1_epi8(15));
            let low = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(low), byte);
            let high = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(high), byte);
            let bit = _mm256_shuffle_epi8(
                _mm256_set1_epi64x(BIT_OF_LANE),
                _mm256_and_si256(self, _mm256_set1_epi8(7)),
            );
            _mm256_cmpeq_epi8(_mm256_and_si256(_mm256_blendv_epi8(low, high, self), bit), bit)
        }
    }

    #[inline(always)]
    unsafe fn advance(self, turns: Self, here: u8, right: u8) -> Self {
        // SAFETY: the caller vouches for AVX2.
        unsafe {
            let moves = _mm256_and_si256(turns, _mm256_cmpeq_epi8(self, _mm256_set1_epi8(here as i8)));
            _mm256_blendv_epi8(self, _mm256_set1_epi8(right as i8), moves)
        }
    }
}

#[cfg(target_arch = "x86_64")]
impl Bytes for __m512i {
    type Turns = u64;

    #[inline(always)]
    unsafe fn above(self, shift: u8, limit: u8) -> u64 {
        // SAFETY: the caller vouches for AVX-512.
        unsafe {
            let shifted = _mm512_sub_epi8(self, _mm512_set1_epi8(shift as i8));
            _mm512_cmpgt_epu8_mask(shifted, _mm512_set1_epi8(limit as i8))
        }
    }

    #[inline(always)]
    unsafe fn among(self, words: &[u32]) -> u64 {
        let table: __m256i = bytemuck::pod_read_unaligned(bytemuck::cast_slice(&words[..8]));
        // SAFETY: the caller vouches for AVX-512.
        unsafe {
            // The table stands twice, so the bit that the shift brings in from the next lane is harmless.
            let byte = _mm512_permutexvar_epi8(_mm512_srli_epi16::<3>(self), _mm512_broadcast_i64x4(table));
            _mm512_test_epi8_mask(byte, _mm512_permutexvar_epi8(self, _mm512_set1_epi64(BIT_OF_LANE)))
        }
    }

    #[inline(always)]
    unsafe fn advance(self, turns: u64, here: u8, right: u8) -> Self {
        // SAFETY: the caller vouches for AVX-512.
        unsafe {
            let moves = _mm512_mask_cmpeq_epi8_mask(turns, self, _mm512_set1_epi8(here as i8));
            _mm512_mask_mov_epi8(self, moves, _mm512_set1_epi8(right as i8))
        }
    }
}

/// An inner node. Its column is one of bytes.
#[derive(Debug)]
struct Step {
    column: u32,
    first_leaf: u8,
    right_leaf: u8,
    /// Whether no earlier step has this column, so that this one fetches the next strip of it.
    fetches: bool,
    test: Test,
}

/// Up to eight tests on one wide column, answered at once by a table with a bit for each.
#[derive(Debug)]
struct Digest {
    column: usize,
    tests: u32,

    table: Vec<u8>,
}

/// A tree of at most 256 leaves.
#[derive(Debug, Default)]
pub(super) struct Strips {
    /// Those that test a digest have its number, counted down from `u32::MAX`, as their column.
    steps: Vec<Step>,
    digests: Vec<Digest>,
    /// The steps that compare a wide column, which is done in place.
    wide_steps: usize,
}

impl Strips {
    /// Adds the next inner node in pre-order. Its column has `bins` bins.
    pub fn push(&mut self, column: usize, bins: usize, test: &Test, [first_leaf, right_leaf]: [u8; 2]) {
        let (column, test) = match test {
            Test::Among(words) if Bins::width(bins) > 1 => self.digest(column, bins, words),
            _ => {
                self.wide_steps += Bins::width(bins) - 1;
                (column as u32, test.clone())
            }
        };
        let fetches = self.steps.iter().all(|step| step.column != column);
        self.steps.push(Step { column, first_leaf, right_leaf, fetches, test });
    }

    /// Gives the bins that are set in `words` a code of their own in a digest, and returns a test for it.
    fn digest(&mut self, column: usize, bins: usize, words: &[u32]) -> (u32, Test) {
        let open = self.digests.iter().position(|digest| digest.column == column && digest.tests < u8::BITS);
        let number = open.unwrap_or_else(|| {
            self.digests.push(Digest { column, tests: 0, table: vec![0; bins] });
            self.digests.len() - 1
        });
        let Digest { tests, table, .. } = &mut self.digests[number];
        for (entries, &word) in table.chunks_mut(32).zip(words).filter(|(_, word)| **word != 0) {
            entries
                .iter_mut()
                .enumerate()
                .for_each(|(bit, entry)| *entry |= ((word >> bit) as u8 & 1) << *tests);
        }
        *tests += 1;
        (!(number as u32), Test::among((0..256).filter(|code| code >> (*tests - 1) & 1 == 1)))
    }

    /// Rough cycles per row on `path`.
    pub fn cost(&self, path: VectorPath) -> f32 {
        let lanes = (16 << path as u32) as f32;
        let set_cost = if path == VectorPath::Portable { 1.5 } else { 2.5 / lanes };
        let step_cost = |step: &Step| if let Test::Among(_) = step.test { set_cost } else { 1.3 / lanes };
        self.steps.iter().map(step_cost).sum::<f32>()
            + 4.0 * self.wide_steps as f32 / lanes
            + 0.7 * self.digests.len() as f32
    }

    /// Writes the leaf of each row from `first_row` on. Both that and `leaves` cover whole strips.
    pub fn find_leaves(
        &self,
        path: VectorPath,
        columns: &[&Bins],
        first_row: usize,
        leaves: &mut [u8],
        spare: &mut Vec<[u8; STRIP]>,
    ) {
        spare.resize(spare.len().max(self.digests.len() + 1), [0; STRIP]);
        on_path(
            path,
            #[inline(always)]
            |path| {
                for (number, leaves) in leaves.as_chunks_mut::<STRIP>().0.iter_mut().enumerate() {
                    let first_row = first_row + number * STRIP;
                    for (digest, codes) in self.digests.iter().zip(&mut spare[1..]) {
                        digest.look_up(&columns[digest.column].wide()[first_row..][..STRIP], codes);
                    }
                    // SAFETY: `on_path` passes only a path that the CPU supports.
                    unsafe {
                        match path {
                            #[cfg(target_arch = "x86_64")]
                            VectorPath::Avx512 => self.sweep::<__m512i>(columns, first_row, leaves, spare),
                            #[cfg(target_arch = "x86_64")]
                            VectorPath::Avx2 => self.sweep::<__m256i>(columns, first_row, leaves, spare),
                            _ => self.sweep::<[u8; 16]>(columns, first_row, leaves, spare),
                        }
                    }
                }
            },
        );
    }

    /// `spare` has room for one strip, and then the digests' codes.
    #[inline(always)]
    unsafe fn sweep<V: Bytes>(
        &self,
        columns: &[&Bins],
        first_row: usize,
        leaves: &mut [u8; STRIP],
        spare: &mut [[u8; STRIP]],
    ) {
        let (lanes, ([turns], codes)) = (size_of::<V>(), spare.split_at_mut(1)) else { unreachable!() };
        for (part, leaves) in leaves.chunks_exact_mut(HELD * lanes).enumerate() {
            let (offset, rows) = (part * HELD * lanes, HELD * lanes);
            let mut held = [V::zeroed(); HELD];
            for Step { column, first_leaf, right_leaf, fetches, test } in &self.steps {
                let (bins, test) = match (columns.get(*column as usize).map(|column| column.slice()), test) {
                    (Some(BinSlice::Narrow(bins)), _) => (&bins[first_row + offset..][..rows], test),
                    (Some(BinSlice::Wide(bins)), &Test::Above { shift, limit }) => {
                        for (turn, bin) in turns[..rows].iter_mut().zip(&bins[first_row + offset..][..rows]) {
                            *turn = (bin.wrapping_sub(shift) > limit).into();
                        }
                        (&turns[..rows], &Test::Above { shift: 0, limit: 0 })
                    }
                    _ => (&codes[!column as usize][offset..][..rows], test),
                };
                if *fetches {
                    (0..rows)
                        .step_by(64)
                        .for_each(|line| prefetch(bins.as_ptr().wrapping_add(2 * STRIP + line)));
                }
                macro_rules! advance {
                    ($vector:ident => $turns:expr) => {
                        for (number, held) in held.iter_mut().enumerate() {
                            let $vector: V = bytemuck::pod_read_unaligned(&bins[number * lanes..][..lanes]);
                            // SAFETY: the caller vouches for `V`'s instructions.
                            *held = unsafe { held.advance($turns, *first_leaf, *right_leaf) };
                        }
                    };
                }
                match test {
                    &Test::Above { shift, limit } => advance!(bins => bins.above(shift as u8, limit as u8)),
                    Test::Among(words) => advance!(bins => bins.among(words)),
                }
            }
            for (leaves, held) in leaves.chunks_exact_mut(lanes).zip(held) {
                leaves.copy_from_slice(bytemuck::bytes_of(&held));
            }
        }
    }
}

impl Digest {
    #[inline(always)]
    fn look_up(&self, bins: &[u16], codes: &mut [u8; STRIP]) {
        assert!(usize::from(bins.iter().fold(0, |most, &bin| bin.max(most))) < self.table.len());
        for (codes, bins) in codes.as_chunks_mut::<8>().0.iter_mut().zip(bins.as_chunks::<8>().0) {
            for (code, &bin) in codes.iter_mut().zip(bins) {
                // SAFETY: every bin was checked above. The read is volatile to keep it a plain load.
                *code = unsafe { self.table.as_ptr().add(bin.into()).read_volatile() };
            }
        }
    }
}

/// Adds `values[leaves[i]]` to `scores[i]`. `values` is padded to a power of two, from 32 to 256.
pub(super) fn add_values(path: VectorPath, values: &[f32], leaves: &[u8], scores: &mut [f32]) {
    let leaves = &leaves[..scores.len()];
    let done = on_path(
        path,
        #[inline(always)]
        |path| match path {
            // SAFETY: `on_path` passes only a path that the CPU supports.
            #[cfg(target_arch = "x86_64")]
            VectorPath::Avx512 => unsafe {
                match values.len() {
                    32 => add_by_sixteens(&values[..32], leaves, scores),
                    64 => add_by_sixteens(&values[..64], leaves, scores),
                    128 => add_by_sixteens(&values[..128], leaves, scores),
                    _ => add_by_sixteens(&values[..256], leaves, scores),
                }
            },
            _ => 0,
        },
    );
    let mut table = [0.0; 256];
    if done < scores.len() {
        table[..values.len()].copy_from_slice(values);
    }
    for (score, &leaf) in scores[done..].iter_mut().zip(&leaves[done..]) {
        *score += table[usize::from(leaf)];
    }
}

/// Returns how many rows it has done. Needs AVX-512.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn add_by_sixteens(values: &[f32], leaves: &[u8], scores: &mut [f32]) -> usize {
    for (scores, &leaves) in scores.as_chunks_mut::<16>().0.iter_mut().zip(leaves.as_chunks::<16>().0) {
        // SAFETY: the caller vouches for AVX-512.
        *scores = bytemuck::cast(unsafe {
            _mm512_add_ps(
                bytemuck::cast(*scores),
                look_up(values, _mm512_cvtepu8_epi32(bytemuck::cast(leaves))),
            )
        });
    }
    scores.len() / 16 * 16
}

/// `table[index % table.len()]` in each lane, for a table of 32, 64, 128 or 256. Needs AVX-512.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(super) unsafe fn look_up(table: &[f32], index: __m512i) -> __m512 {
    // SAFETY: the caller vouches for AVX-512.
    unsafe {
        let mut found = [_mm512_setzero_ps(); 8];
        let pages = table.as_chunks::<32>().0;
        for (found, &page) in found.iter_mut().zip(pages) {
            let [low, high]: [__m512; 2] = bytemuck::cast(page);
            *found = _mm512_permutex2var_ps(low, index, high);
        }
        for bit in 0..pages.len().ilog2() {
            let upper = _mm512_test_epi32_mask(index, _mm512_set1_epi32(32 << bit));
            for pair in 0..pages.len() >> (bit + 1) {
                found[pair] = _mm512_mask_mov_ps(found[2 * pair], upper, found[2 * pair + 1]);
            }
        }
        found[0]
    }
}
