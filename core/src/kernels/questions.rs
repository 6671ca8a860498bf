//! Answering tests for a strip of rows, with one bit a row.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{__m256i, __m512i};

use bytemuck::{Pod, Zeroable};
use hashbrown::HashMap;

use super::bins::{Bins, STRIP, Test};
use super::bytes::Bytes;
use super::simd::{VectorPath, on_path, prefetch};

/// The compiler joins plain words into x86's vectors, but not into NEON's.
#[cfg(target_arch = "aarch64")]
type Word = wide::u32x4;
#[cfg(not(target_arch = "aarch64"))]
type Word = u64;

/// A bit for each row of a strip. Bit `j` of byte `i` is row `64 * j + i`, so vectors never cross lanes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(super) struct Marks([Word; 64 / size_of::<Word>()]);

impl Marks {
    pub const ALL: Self = bytemuck::must_cast([u8::MAX; 64]);
    pub const NONE: Self = bytemuck::must_cast([0u8; 64]);

    #[inline(always)]
    pub fn with(self, other: Self, join: impl Fn(Word, Word) -> Word) -> Self {
        Self(std::array::from_fn(|word| join(self.0[word], other.0[word])))
    }
}

/// Turns the marks for each of eight bits into a byte for each row, or back.
#[inline(always)]
pub(super) fn transpose(mut marks: [Marks; 8]) -> [Marks; 8] {
    macro_rules! swap {
        ($distance:literal, $mask:literal: $($low:literal),*) => {$(
            let (low, high) = (marks[$low], marks[$low + $distance]);
            let mask: Word = bytemuck::must_cast([$mask; size_of::<Word>()]);
            marks[$low] = low.with(high, |low, high| low & mask | high << $distance & !mask);
            marks[$low + $distance] = low.with(high, |low, high| low >> $distance & mask | high & !mask);
        )*};
    }
    swap!(1, 0x55_u8: 0, 2, 4, 6);
    swap!(2, 0x33_u8: 0, 1, 4, 5);
    swap!(4, 0x0f_u8: 0, 1, 2, 3);
    marks
}

#[derive(Debug)]
enum Kind {
    Above {
        shift: u8,
        limit: u8,
    },
    Among([u32; 8]),
    WideAbove {
        shift: u16,
        limit: u16,
    },
    /// Up to eight sets, answered at once by a table with a bit for each. It takes eight answers' room.
    Sets(Box<[u8]>),
}

#[derive(Debug)]
struct Question {
    column: u32,
    /// Whether no earlier question has this column, so that this one fetches a later strip of it.
    fetches: bool,
    kind: Kind,
}

/// The tests of one or more trees.
#[derive(Debug, Default)]
pub(super) struct Questions {
    all: Vec<Question>,
    answers: usize,
    /// For each column so far, its latest question of sets and the place of that one's next answer.
    open_sets: HashMap<u32, (usize, std::ops::Range<usize>)>,
}

impl Questions {
    /// How many answers there are.
    pub fn len(&self) -> usize {
        self.answers
    }

    /// Adds a test on a column of `bins` bins, and returns the place of its answer.
    pub fn add(&mut self, column: u32, bins: usize, test: &Test) -> usize {
        let (is_narrow, place) = (Bins::width(bins) == 1, self.answers);
        let fetches = !self.open_sets.contains_key(&column);
        let (number, free) = self.open_sets.entry(column).or_default();
        let kind = match test {
            &Test::Above { shift, limit } if is_narrow => {
                Kind::Above { shift: shift as u8, limit: limit as u8 }
            }
            &Test::Above { shift, limit } => Kind::WideAbove { shift, limit },
            Test::Among(words) if is_narrow && VectorPath::current() > VectorPath::Portable => {
                Kind::Among(std::array::from_fn(|word| words[word]))
            }
            Test::Among(words) => {
                if free.start == free.end {
                    (*number, *free, self.answers) = (self.all.len(), place..place + 8, place + 8);
                    self.all.push(Question {
                        column,
                        fetches,
                        kind: Kind::Sets(vec![0; bins.max(256)].into()),
                    });
                }
                let Kind::Sets(table) = &mut self.all[*number].kind else { unreachable!("it was made so") };
                for (entries, &word) in table.chunks_mut(32).zip(words).filter(|(_, word)| **word != 0) {
                    for (bin, entry) in entries.iter_mut().enumerate() {
                        *entry |= ((word >> bin) as u8 & 1) << (8 - free.len());
                    }
                }
                free.start += 1;
                return free.start - 1;
            }
        };
        self.all.push(Question { column, fetches, kind });
        self.answers += 1;
        place
    }

    /// Marks the rows that turn right at each test, among the strip from `first_row` on.
    pub fn answer(&self, path: VectorPath, columns: &[&Bins], first_row: usize, answers: &mut [Marks]) {
        on_path(
            path,
            #[inline(always)]
            // SAFETY: `on_path` passes only a path that the CPU supports.
            |path| unsafe {
                match path {
                    #[cfg(target_arch = "x86_64")]
                    VectorPath::Avx512 => self.answer_with::<__m512i>(columns, first_row, answers),
                    #[cfg(target_arch = "x86_64")]
                    VectorPath::Avx2 => self.answer_with::<__m256i>(columns, first_row, answers),
                    _ => self.answer_with::<[u8; 16]>(columns, first_row, answers),
                }
            },
        );
    }

    /// Needs `V`'s instructions.
    #[inline(always)]
    unsafe fn answer_with<V: Bytes>(&self, columns: &[&Bins], first_row: usize, answers: &mut [Marks]) {
        let (lanes, mut place) = (size_of::<V>(), 0);
        for Question { column, fetches, kind } in &self.all {
            let column = columns[*column as usize];
            if *fetches {
                let bytes = STRIP * column.row_bytes();
                let later = column.narrow().as_ptr().wrapping_add((first_row / STRIP + 2) * bytes);
                (0..bytes / 64).for_each(|line| prefetch(later.wrapping_add(64 * line)));
            }
            let out: &mut [u8; 64] = bytemuck::must_cast_mut(&mut answers[place]);
            macro_rules! mark {
                ($vector:ident => $turns:expr) => {{
                    let bins = &column.narrow()[first_row..][..STRIP];
                    for part in 0..64 / lanes {
                        let mut marks = V::zeroed();
                        for bit in 0..8 {
                            let $vector: V =
                                bytemuck::pod_read_unaligned(&bins[64 * bit + part * lanes..][..lanes]);
                            // SAFETY: the caller vouches for `V`'s instructions.
                            marks = unsafe { marks.mark($turns, bit) };
                        }
                        out[part * lanes..][..lanes].copy_from_slice(bytemuck::bytes_of(&marks));
                    }
                }};
            }
            match kind {
                &Kind::Above { shift, limit } => mark!(bins => bins.above(shift, limit)),
                Kind::Among(words) => mark!(bins => bins.among(words)),
                &Kind::WideAbove { shift, limit } => {
                    let mut marks = [0; 64];
                    for (bit, bins) in
                        column.wide()[first_row..][..STRIP].as_chunks::<64>().0.iter().enumerate()
                    {
                        for (mark, bin) in marks.iter_mut().zip(bins) {
                            *mark |= u8::from(bin.wrapping_sub(shift) > limit) << bit;
                        }
                    }
                    *out = marks;
                }
                Kind::Sets(table) => {
                    let codes = match column.row_bytes() {
                        1 => look_up(table, &column.narrow()[first_row..][..STRIP]),
                        _ => look_up(table, &column.wide()[first_row..][..STRIP]),
                    };
                    answers[place..][..8].copy_from_slice(&transpose(codes));
                    place += 7;
                }
            }
            place += 1;
        }
    }
}

/// The entry of `table` for each of a strip's `bins`.
#[inline(always)]
fn look_up<B: Copy + Ord + Into<usize>>(table: &[u8], bins: &[B]) -> [Marks; 8] {
    assert!(bins.iter().fold(bins[0], |most, &bin| bin.max(most)).into() < table.len());
    let mut codes = [Marks::NONE; 8];
    for (codes, bins) in
        bytemuck::must_cast_mut::<_, [[u8; 8]; STRIP / 8]>(&mut codes).iter_mut().zip(bins.as_chunks::<8>().0)
    {
        for (code, &bin) in codes.iter_mut().zip(bins) {
            // SAFETY: every bin was checked above. The read is volatile to keep it a plain load.
            *code = unsafe { table.as_ptr().add(bin.into()).read_volatile() };
        }
    }
    codes
}
