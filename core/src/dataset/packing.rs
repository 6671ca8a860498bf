//! Packing features into shared columns. Features whose bins occur in at most 256 combinations
//! need one byte and one histogram update a row between them, which covers both small features and
//! mutually exclusive ones. Each feature's own histogram follows exactly from the joint one, so
//! the packing is private to a shard and changes no result.

use hashbrown::HashMap;
use rayon::prelude::*;

use super::Block;
use crate::kernels::Test;

/// How many of the latest columns a feature tries to join.
const ATTEMPTS: usize = 3;

/// Which features each stored column holds.
pub(crate) struct Layout {
    pub columns: Vec<Column>,
    /// Each stored feature's column, and its place among that column's members.
    places: HashMap<usize, (usize, usize)>,
}

pub(crate) struct Column {
    /// The values in the column are below this.
    pub codes: usize,
    pub members: Vec<Member>,
}

pub(crate) struct Member {
    pub feature: usize,
    pub bins: usize,
    /// The feature's bin for each code, unless the codes are its bins.
    bin_of_code: Option<Vec<u8>>,
    /// In a shared column: the bin that has the most codes, and every other code with its bin.
    pub usual_bin: u8,
    pub unusual_codes: Vec<(u8, u8)>,
}

/// For each code of a column, the set of a feature's bins that occur with it.
type Pairs = Vec<[u64; 4]>;

impl Layout {
    /// Packs `blocks`, which hold a column for each of `features`.
    pub fn pack(features: &[usize], bins: impl Fn(usize) -> usize, blocks: &mut [Block]) -> Self {
        let member = |position: usize| Member {
            feature: features[position],
            bins: bins(features[position]),
            bin_of_code: None,
            usual_bin: 0,
            unusual_codes: Vec::new(),
        };
        let alone = |member: Member| Some(Column { codes: member.bins, members: vec![member] });
        let mut columns = Vec::from_iter((0..features.len()).map(member).map(alone));
        let mut small = Vec::from_iter((0..features.len()).filter(|&position| member(position).bins <= 130));
        small.sort_by_key(|&position| member(position).bins);
        let mut hosts: Vec<usize> = Vec::new();
        for guest in small {
            let joined =
                hosts.iter().rev().take(ATTEMPTS).find_map(|&host| Some((host, pairs(blocks, host, guest)?)));
            let Some((host, pairs)) = joined else {
                hosts.push(guest);
                continue;
            };
            columns[guest] = None;
            let column = columns[host].as_mut().expect("a host is never a guest");
            column.admit([host, guest], member(guest), &pairs, blocks);
        }
        for block in blocks {
            let mut kept = columns.iter();
            block.columns.retain(|_| kept.next().is_some_and(Option::is_some));
        }
        let mut columns = Vec::from_iter(columns.into_iter().flatten());
        columns.iter_mut().flat_map(|column| &mut column.members).for_each(Member::find_usual_bin);
        let places = columns.iter().enumerate().flat_map(|(number, column)| {
            column.members.iter().enumerate().map(move |(place, member)| (member.feature, (number, place)))
        });
        Self { places: places.collect(), columns }
    }

    /// The column that holds `feature`, and `test` on its bins as a test on that column's codes.
    pub fn locate(&self, feature: usize, test: Test) -> (usize, Test) {
        let (column, place) = self.places[&feature];
        match &self.columns[column].members[place].bin_of_code {
            None => (column, test),
            Some(bins) => {
                (column, Test::among((0..bins.len()).filter(|&code| test.turns_right(bins[code].into()))))
            }
        }
    }
}

/// The combinations of two narrow columns, unless there are more than 256.
fn pairs(blocks: &[Block], host: usize, guest: usize) -> Option<Pairs> {
    let fits = |pairs: &Pairs| pairs.iter().flatten().map(|word| word.count_ones()).sum::<u32>() <= 256;
    let of_rows = |block: &Block, rows: usize| {
        // Plain stores to a table of flags: setting bits would make each row wait for the last.
        let mut seen = vec![false; 1 << 16];
        for (&code, &bin) in block.columns[host].narrow().iter().zip(&block.columns[guest].narrow()[..rows]) {
            seen[usize::from(code) << 8 | usize::from(bin)] = true;
        }
        let word = |flags: &[bool]| match flags.iter().fold(false, |any, &flag| any | flag) {
            true => flags.iter().rev().fold(0, |word, &flag| word << 1 | u64::from(flag)),
            false => 0,
        };
        Some(seen.chunks(256).map(|flags| std::array::from_fn(|i| word(&flags[64 * i..][..64]))).collect())
            .filter(fits)
    };
    // Most failures show within the first rows.
    of_rows(blocks.first()?, blocks[0].rows().min(2048))?;
    blocks.par_iter().map(|block| of_rows(block, block.rows())).try_reduce_with(|mut all: Pairs, other| {
        all.iter_mut().flatten().zip(other.iter().flatten()).for_each(|(word, other)| *word |= other);
        Some(all).filter(fits)
    })?
}

impl Member {
    fn find_usual_bin(&mut self) {
        let Some(bins) = &self.bin_of_code else { return };
        let mut codes = [0; 256];
        bins.iter().for_each(|&bin| codes[usize::from(bin)] += 1);
        self.usual_bin = (0..=u8::MAX).max_by_key(|&bin| codes[usize::from(bin)]).unwrap_or_default();
        self.unusual_codes =
            (0..=u8::MAX).zip(bins.iter().copied()).filter(|&(_, bin)| bin != self.usual_bin).collect();
    }
}

impl Column {
    /// Renumbers the codes of this column to cover `guest` too. Blocks hold the two at `positions`.
    fn admit(&mut self, positions: [usize; 2], guest: Member, pairs: &Pairs, blocks: &mut [Block]) {
        let occurs = |&pair: &usize| pairs[pair >> 8][(pair & 255) / 64] >> (pair % 64) & 1 == 1;
        let combinations = (0..self.codes).flat_map(|code| (0..guest.bins).map(move |bin| code << 8 | bin));
        let combinations = Vec::from_iter(combinations.filter(occurs));
        let mut new_code = vec![0; 1 << 16];
        combinations.iter().enumerate().for_each(|(code, &pair)| new_code[pair] = code as u8);
        blocks.par_iter_mut().for_each(|block| {
            let bins = std::mem::take(&mut block.columns[positions[1]]);
            let rows = block.rows();
            for (code, &bin) in block.columns[positions[0]].narrow_mut()[..rows].iter_mut().zip(bins.narrow())
            {
                *code = new_code[usize::from(*code) << 8 | usize::from(bin)];
            }
        });
        for member in &mut self.members {
            let bin =
                |pair: &usize| member.bin_of_code.as_ref().map_or((pair >> 8) as u8, |bins| bins[pair >> 8]);
            member.bin_of_code = Some(combinations.iter().map(bin).collect());
        }
        self.members.push(Member {
            bin_of_code: Some(combinations.iter().map(|&pair| pair as u8).collect()),
            ..guest
        });
        self.codes = combinations.len();
    }
}
