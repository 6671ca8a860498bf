//! One feature's exact sums in one node, in as little memory as they fit.

use super::fixed_point::{Plane, Sum};
use crate::dataset::Member;
use crate::kernels::{prefetch_all, vectorized};

/// Sums by bin or, once they have been [added up](Self::add_up), from bin 0 to each bin.
#[derive(Clone, Default)]
pub(super) struct BinSums {
    /// One word a bin as in [`Plane::Both`], or else a [`Sum`].
    words: Vec<i64>,
    /// Only if the sums of any of the node's rows fit a word.
    is_packed: bool,
}

/// The contents of a [`BinSums`].
pub(super) enum View<'a> {
    Packed(&'a [i64]),
    Apart(&'a [Sum]),
}

impl BinSums {
    #[inline(always)]
    pub fn view(&self) -> View<'_> {
        if self.is_packed {
            View::Packed(&self.words)
        } else {
            View::Apart(bytemuck::cast_slice(&self.words))
        }
    }

    pub fn set(&mut self, sums: View) {
        self.is_packed = matches!(sums, View::Packed(_));
        let words = match sums {
            View::Packed(words) => words,
            View::Apart(sums) => bytemuck::must_cast_slice(sums),
        };
        self.words.clear();
        self.words.reserve_exact(words.len());
        self.words.extend_from_slice(words);
    }

    /// Adds to packed sums.
    pub fn add_packed(&mut self, words: &[i64]) {
        vectorized(
            #[inline(always)]
            || self.words.iter_mut().zip(words).for_each(|(own, word)| *own += word),
        );
    }

    /// Becomes `bins` empty bins that are not packed.
    pub fn set_zeros(&mut self, bins: usize) -> &mut [Sum] {
        self.is_packed = false;
        self.words.clear();
        self.words.resize(2 * bins, 0);
        bytemuck::cast_slice_mut(&mut self.words)
    }

    /// Becomes the sums of one feature of a shared column, which has these sums `by_code` and this `total`.
    pub fn set_member(&mut self, member: &Member, by_code: &Self, total: Sum) {
        fn deal<T: Copy + std::ops::AddAssign + std::ops::Sub<Output = T>>(
            member: &Member,
            by_code: &[T],
            mut rest: T,
            by_bin: &mut [T],
        ) {
            for &(code, bin) in &member.unusual_codes {
                by_bin[usize::from(bin)] += by_code[usize::from(code)];
                rest = rest - by_code[usize::from(code)];
            }
            by_bin[usize::from(member.usual_bin)] = rest;
        }
        match by_code.view() {
            View::Apart(by_code) => deal(member, by_code, total, self.set_zeros(member.bins)),
            View::Packed(by_code) => {
                self.set(View::Packed(&[0; 256][..member.bins]));
                deal(member, by_code, Plane::join(total), &mut self.words);
            }
        }
    }

    /// Of sums that have not been added up.
    pub fn total(&self) -> Sum {
        match self.view() {
            View::Packed(words) => Plane::split(words.iter().sum()),
            View::Apart(sums) => sums.iter().copied().sum(),
        }
    }

    /// The total of sums that have been added up.
    pub fn last(&self) -> Sum {
        match self.view() {
            View::Packed(words) => Plane::split(words[words.len() - 1]),
            View::Apart(sums) => sums[sums.len() - 1],
        }
    }

    pub fn append_to(&self, all: &mut Vec<Sum>) {
        match self.view() {
            View::Packed(words) => all.extend(words.iter().map(|&word| Plane::split(word))),
            View::Apart(sums) => all.extend_from_slice(sums),
        }
    }

    /// Makes each entry the left child of a split after its bin, and meanwhile fetches `needed`.
    pub fn add_up(&mut self, needed: Option<&Self>) {
        fn run<T: Copy + Default + std::ops::AddAssign>(sums: &mut [T], needed: &[i64]) {
            let (mut total, mut lines) = (T::default(), needed.as_chunks::<8>().0.iter());
            let mut add = |sum: &mut T| {
                total += *sum;
                *sum = total;
            };
            let (eights, rest) = sums.as_chunks_mut::<8>();
            for eight in eights {
                lines.next().into_iter().for_each(|line| prefetch_all(line));
                eight.iter_mut().for_each(&mut add);
            }
            rest.iter_mut().for_each(add);
        }
        let needed = needed.map_or(&[][..], |sums| &sums.words);
        match self.is_packed {
            true => run(&mut self.words, needed),
            false => run::<Sum>(bytemuck::cast_slice_mut(&mut self.words), needed),
        }
    }

    /// Becomes the sums of the rows of `whole` that are not in `part`.
    pub fn set_difference(&mut self, whole: &Self, part: &Self) {
        self.is_packed = whole.is_packed;
        self.words.resize(whole.words.len(), 0);
        vectorized(
            #[inline(always)]
            || match (whole.view(), part.view()) {
                (View::Apart(whole), View::Packed(part)) => {
                    let rest = bytemuck::cast_slice_mut::<_, Sum>(&mut self.words).iter_mut();
                    rest.zip(whole)
                        .zip(part)
                        .for_each(|((rest, &whole), &part)| *rest = whole - Plane::split(part));
                }
                // Part of a packed whole is packed too.
                _ => {
                    assert_eq!(whole.words.len(), part.words.len());
                    let rest = self.words.iter_mut().zip(&whole.words).zip(&part.words);
                    rest.for_each(|((rest, whole), part)| *rest = whole - part);
                }
            },
        );
    }
}
