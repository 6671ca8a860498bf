//! Summing the gradients of a mini-batch, by id.
//!
//! First each thread scores some of the batch's rows, and deals their entries into parts by id.
//! Then each thread sums some parts. No two parts share an id, so nothing is locked or merged.

use std::cmp::Ordering;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::shard::Rows;
use crate::Result;
use crate::dataset::Block;
use crate::encode::IdRows;
use crate::kernels::{Lanes, Total, Totals, fetch, roomy_filled, vectorized};
use crate::learn::{Holdout, for_each_chunk};
use crate::memory::Reservation;
use crate::model::{Machine, Scratch, Table};
use crate::objective::{CHUNK, Gradient};
use crate::random::draw;
use crate::shards::Packed;

/// A part has about this many entries of a batch, so that its sums stay in cache.
const PART_ENTRIES: usize = 16_384;
/// Less work than this many entries is not worth another thread.
const LEAST_ENTRIES: usize = 2048;
const NO_SLOT: u32 = u32::MAX;

/// The training rows whose draw under `salt` falls in range `number` of `count`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Batch {
    pub salt: u64,
    pub count: usize,
    pub number: usize,
}

/// An id's sums over the rows of a batch that have it.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct IdSums {
    pub id: u32,
    pub rows: u32,
    /// Of the gradient times the value, and times its square.
    pub linear: Total,
    pub square: Total,
}

/// The sums of the ids that a batch has, ascending.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Gradients {
    pub(super) ids: Packed<IdSums>,
    /// By id and block of lanes: of the gradient times the value times the view's slope.
    pub(super) vectors: Packed<Totals>,
}

/// New weights and vectors for some ids.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Changes {
    ids: Packed<u32>,
    weights: Packed<f32>,
    /// Only of the ids that have one.
    vectors: Packed<Lanes>,
}

impl Gradients {
    fn push(&mut self, sums: IdSums, vector: &[Totals]) {
        self.ids.0.push(sums);
        self.vectors.0.extend_from_slice(vector);
    }

    fn entries(&self) -> impl Iterator<Item = (IdSums, &[Totals])> {
        let blocks = self.vectors.0.len().checked_div(self.ids.0.len()).unwrap_or(1);
        self.ids.0.iter().copied().zip(self.vectors.0.chunks(blocks))
    }

    pub(super) fn merged(&self, other: &Self) -> Self {
        let (mut merged, mut own, mut others) =
            (Self::default(), self.entries().peekable(), other.entries().peekable());
        loop {
            let order = match (own.peek(), others.peek()) {
                (Some(own), Some(other)) => own.0.id.cmp(&other.0.id),
                (Some(_), None) => Ordering::Less,
                (None, _) => Ordering::Greater,
            };
            match (own.next_if(|_| order.is_le()), others.next_if(|_| order.is_ge())) {
                (Some((mut sums, vector)), Some((other, other_vector))) => {
                    sums.rows += other.rows;
                    sums.linear += other.linear;
                    sums.square += other.square;
                    merged.ids.0.push(sums);
                    merged.vectors.0.extend(vector.iter().zip(other_vector).map(|(&(mut sum), &other)| {
                        sum += other;
                        sum
                    }));
                }
                (Some((sums, vector)), None) | (None, Some((sums, vector))) => merged.push(sums, vector),
                (None, None) => return merged,
            }
        }
    }
}

impl Changes {
    /// What `machine` now has for the ids of `gradients`.
    pub(super) fn after(gradients: &Gradients, machine: &Machine) -> Self {
        let mut changes = Self::default();
        for &IdSums { id, .. } in &gradients.ids.0 {
            let head = machine.table.heads.0[id as usize];
            changes.ids.0.push(id);
            changes.weights.0.push(head.weight);
            if head.place > 0 {
                changes.vectors.0.extend_from_slice(machine.table.vector(id as usize, &machine.shape));
            }
        }
        changes
    }

    pub(super) fn apply(&self, table: &mut Table, blocks: usize) {
        let mut vectors = self.vectors.0.chunks(blocks);
        for (&id, &weight) in self.ids.0.iter().zip(&self.weights.0) {
            let head = &mut table.heads.0[id as usize];
            head.weight = weight;
            if head.place > 0
                && let Some(vector) = vectors.next()
            {
                table.vectors.0[head.place as usize..][..blocks].copy_from_slice(vector);
            }
        }
    }
}

pub(super) struct Batcher {
    /// What `orders` was drawn with.
    salt: Option<u64>,
    /// By block.
    orders: Vec<Order>,
    routes: Vec<Route>,
    pub dealers: Vec<Dealer>,
    pub parts: Vec<Part>,
    _reservation: Reservation,
}

/// A block's training rows by batch.
struct Order {
    rows: Vec<u16>,
    /// Where each batch starts, and where the last ends.
    starts: Vec<u32>,
}

/// Where the ids up to `end` go.
#[derive(Clone, Copy)]
struct Route {
    end: u32,
    view: u32,
    part: usize,
}

#[derive(Clone, Copy, Default)]
struct Dealt {
    id: u32,
    /// Where the first of its slopes stands.
    slope: u32,
    value: f32,
    /// Times the value.
    gradient: f32,
}

/// Works on the rows of some blocks.
#[derive(Default)]
pub(super) struct Dealer {
    spans: Vec<(usize, Range<usize>)>,
    rows: IdRows,
    labels: Vec<f32>,
    weights: Vec<f32>,
    margins: Vec<f32>,
    scores: Vec<f32>,
    gradients: Vec<f32>,
    scratch: Scratch,
    /// By part.
    dealt: Vec<Vec<Dealt>>,
}

/// Sums the entries of some ids.
pub(super) struct Part {
    number: usize,
    pub ids: Range<usize>,
    /// Where their vectors stand in the table.
    pub places: Range<usize>,
    blocks: usize,
    views: usize,
    /// By id, its place in the sums. Between batches none has one, and the sums are all zero.
    slots: Vec<u32>,
    /// Those of one dealer's entries.
    found: Vec<u32>,
    sums: Vec<IdSums>,
    vectors: Vec<Totals>,
}

impl Batcher {
    /// Scores a batch and deals its entries, with the batcher in `place` or else a new one.
    pub fn deal<'a>(
        place: &'a mut Option<Self>,
        rows: Rows,
        machine: &Machine,
        batch: Batch,
    ) -> Result<&'a mut Self> {
        let batcher = match place {
            Some(batcher) => batcher,
            None => place.insert(Self::new(rows, machine, batch.count)?),
        };
        let Self { salt, orders, routes, dealers, .. } = batcher;
        let blocks = rows.data.blocks();
        if salt.replace(batch.salt) != Some(batch.salt) {
            orders.clear();
            orders.par_extend(blocks.par_iter().map(|block| Order::new(block, rows.job.holdout, batch)));
        }
        let count = dealers.len();
        dealers.par_iter_mut().enumerate().for_each(|(number, dealer)| {
            let own = number * blocks.len() / count..(number + 1) * blocks.len() / count;
            dealer.gather(&blocks[own.clone()], &orders[own], batch.number);
            dealer.derive(rows, machine);
            dealer.deal(machine, routes);
        });
        Ok(batcher)
    }

    fn new(rows: Rows, machine: &Machine, batches: usize) -> Result<Self> {
        let (data, shape, threads) = (rows.data, &machine.shape, rayon::current_num_threads());
        let entries = data.blocks().iter().map(|block| block.ids.ids.len()).sum::<usize>() / batches;
        let threads = threads.min(entries / LEAST_ENTRIES).max(1);
        let parts = (entries * shape.blocks()).div_ceil(PART_ENTRIES).clamp(1, 64).next_multiple_of(threads);
        let per_entry = size_of::<Dealt>() + size_of::<IdSums>() + shape.blocks() * size_of::<Totals>();
        let slopes = data.rows() / batches * shape.views * shape.blocks() * size_of::<Lanes>();
        let bytes = 2 * data.rows() + 4 * machine.rows.0.len() + entries * per_entry + slopes;
        let reservation = data.memory().reserve(bytes, "the gradients of a batch")?;

        let parts = Part::divide(machine, batches, parts);
        let mut ends = Vec::from_iter(
            shape.runs.iter().map(|run| run.end as usize).chain(parts.iter().map(|part| part.ids.end)),
        );
        ends.extend(shape.constants().map(|id| id + 1));
        ends.sort_unstable();
        ends.dedup();
        let route = |&end: &usize| Route {
            end: end as u32,
            view: shape.view_of(end - 1) as u32,
            part: parts.partition_point(|part| part.ids.end < end),
        };
        let dealer = |_| Dealer { dealt: vec![Vec::new(); parts.len()], ..Dealer::default() };
        Ok(Self {
            salt: None,
            orders: Vec::new(),
            routes: ends.iter().filter(|&&end| end > 0).map(route).collect(),
            dealers: (0..threads.min(data.blocks().len())).map(dealer).collect(),
            parts,
            _reservation: reservation,
        })
    }

    /// The sums of the batch that was last dealt.
    pub fn gradients(&mut self) -> Gradients {
        let of_part = |part: &mut Part| {
            let (mut gradients, blocks) = (Gradients::default(), part.blocks);
            part.with_sums(&self.dealers, |sums, vectors| {
                let mut slots = Vec::from_iter(sums.iter().zip(0..).map(|(sums, slot)| (sums.id, slot)));
                slots.sort_unstable();
                slots
                    .into_iter()
                    .for_each(|(_, slot)| gradients.push(sums[slot], &vectors[slot * blocks..][..blocks]));
            });
            gradients
        };
        let mut all = Gradients::default();
        for part in self.parts.par_iter_mut().map(of_part).collect::<Vec<_>>() {
            all.ids.0.extend(part.ids.0);
            all.vectors.0.extend(part.vectors.0);
        }
        all
    }
}

impl Order {
    fn new(block: &Block, holdout: Holdout, batch: Batch) -> Self {
        let mut drawn = Vec::with_capacity(block.rows());
        for_each_chunk(block, holdout, |rows, weights| {
            let number = |row: usize| {
                ((u64::from(draw(block.keys[row], batch.salt)) * batch.count as u64) >> 32) as usize
            };
            drawn.extend(
                rows.zip(weights[0])
                    .filter(|(_, weight)| **weight > 0.0)
                    .map(|(row, _)| (number(row), row as u16)),
            );
        });
        let (mut starts, mut rows) = (vec![0u32; batch.count + 1], vec![0; drawn.len()]);
        drawn.iter().for_each(|&(number, _)| starts[number] += 1);
        (1..starts.len()).for_each(|number| starts[number] += starts[number - 1]);
        for &(number, row) in drawn.iter().rev() {
            starts[number] -= 1;
            rows[starts[number] as usize] = row;
        }
        Self { rows, starts }
    }
}

impl Dealer {
    /// Copies a batch's rows, which lie far apart.
    fn gather(&mut self, blocks: &[Block], orders: &[Order], batch: usize) {
        const AHEAD: usize = 8;
        let Self { spans, rows, labels, weights, margins, .. } = self;
        spans.clear();
        rows.clear();
        [&mut *labels, weights, margins].into_iter().for_each(Vec::clear);
        for (number, (block, order)) in blocks.iter().zip(orders).enumerate() {
            let own = &order.rows[order.starts[batch] as usize..order.starts[batch + 1] as usize];
            let own = || own.iter().map(|&row| usize::from(row));
            spans.extend(own().map(|row| (number, block.ids.span(row..row + 1))));
            labels.extend(own().map(|row| block.labels[row]));
            weights.extend(own().map(|row| block.weights.get(row).copied().unwrap_or(1.0)));
            margins.extend(own().filter_map(|row| block.margins.get(row)));
        }
        for (at, (block, entries)) in spans.iter().enumerate() {
            if let Some((block, entries)) = spans.get(at + AHEAD) {
                for entry in [entries.start, (entries.start + entries.end) / 2, entries.end] {
                    fetch(&blocks[*block].ids.ids, entry);
                }
            }
            rows.push_entries(&blocks[*block].ids, entries.clone());
            rows.ends.push(rows.ids.len());
        }
    }

    fn derive(&mut self, rows: Rows, machine: &Machine) {
        self.scratch.keeps_slopes = true;
        machine.scores(&self.rows, &self.margins, &mut self.scores, &mut self.scratch);
        self.gradients.clear();
        let mut chunk: Vec<Gradient> = Vec::new();
        let labelled = self.labels.chunks(CHUNK).zip(self.weights.chunks(CHUNK));
        for (scores, (labels, weights)) in self.scores.chunks(CHUNK).zip(labelled) {
            rows.derive(&scores.to_vec(), labels, weights, &mut chunk);
            self.gradients.extend(chunk.iter().map(|gradient| gradient[0]));
        }
    }

    fn deal(&mut self, machine: &Machine, routes: &[Route]) {
        let (shape, rows) = (&machine.shape, &self.rows);
        let (routes, constants) = routes.split_at(routes.len() - shape.constants().len());
        self.dealt.iter_mut().for_each(Vec::clear);
        for (row, &gradient) in self.gradients.iter().enumerate() {
            let slopes = (row * shape.blocks() * shape.views) as u32;
            let (mut route, mut later) = (routes[0], routes[1..].iter());
            for entry in rows.span(row..row + 1) {
                let (id, value) = (rows.ids[entry], rows.value(entry));
                while id >= route.end {
                    route = *later.next().expect("the routes cover all ids");
                }
                self.dealt[route.part].push(Dealt {
                    id,
                    slope: slopes + route.view,
                    value,
                    gradient: gradient * value,
                });
            }
            for route in constants {
                self.dealt[route.part].push(Dealt {
                    id: route.end - 1,
                    slope: slopes + route.view,
                    value: 1.0,
                    gradient,
                });
            }
        }
    }
}

impl Part {
    /// At most `count` parts of about equal work.
    fn divide(machine: &Machine, batches: usize, count: usize) -> Vec<Self> {
        let (heads, blocks) = (&machine.table.heads.0, machine.shape.blocks());
        // A step of an id costs as much as several of its entries.
        let cost = |&rows: &u32| u64::from(rows) + 6 * u64::from(rows).min(batches as u64);
        let (total, mut done) = (machine.rows.0.iter().map(cost).sum::<u64>(), 0);
        let (mut parts, mut places) = (Vec::<Self>::new(), 0..blocks);
        for (id, (head, rows)) in heads.iter().zip(&machine.rows.0).enumerate() {
            done += cost(rows);
            places.end = places.end.max(head.place as usize + blocks);
            if id + 1 == heads.len()
                || done < total && done * count as u64 >= total * (parts.len() as u64 + 1)
            {
                let ids = parts.last().map_or(0, |last| last.ids.end)..id + 1;
                parts.push(Self {
                    number: parts.len(),
                    slots: roomy_filled(NO_SLOT, ids.len()),
                    ids,
                    places: places.clone(),
                    blocks,
                    views: machine.shape.views,
                    found: Vec::new(),
                    sums: Vec::new(),
                    vectors: Vec::new(),
                });
                places.start = places.end;
            }
        }
        parts
    }

    /// Calls `take` with the sums of this part's ids in the batch, in no order.
    pub fn with_sums(&mut self, dealers: &[Dealer], take: impl FnOnce(&[IdSums], &[Totals])) {
        const AHEAD: usize = 16;
        let (first, blocks, views) = (self.ids.start, self.blocks, self.views);
        let entries: usize = dealers.iter().map(|dealer| dealer.dealt[self.number].len()).sum();
        let most = entries.min(self.ids.len()).max(self.sums.len());
        self.sums.resize(most, IdSums::default());
        self.vectors.resize(most * blocks, Totals::default());
        let (slots, sums, vectors) = (&mut self.slots[..], &mut self.sums[..], &mut self.vectors[..]);
        let count = vectorized(
            #[inline(always)]
            || {
                let mut count = 0;
                for dealer in dealers {
                    let (dealt, slopes) = (&dealer.dealt[self.number][..], &dealer.scratch.slopes[..]);
                    self.found.resize(dealt.len(), 0);
                    for (at, (entry, found)) in dealt.iter().zip(&mut self.found).enumerate() {
                        fetch(slots, dealt.get(at + AHEAD).map_or(0, |entry| entry.id as usize - first));
                        // No branch, since none could be predicted. A slot in use is below `count`.
                        let slot = &mut slots[entry.id as usize - first];
                        *slot = (*slot).min(count);
                        count += u32::from(*slot == count);
                        *found = *slot;
                        let own = &mut sums[*slot as usize];
                        (own.id, own.rows) = (entry.id, own.rows + 1);
                        own.linear.add(entry.gradient);
                        own.square.add(entry.gradient * entry.value);
                    }
                    for (entry, &slot) in dealt.iter().zip(&self.found) {
                        for block in 0..blocks {
                            let slope = slopes[entry.slope as usize + block * views];
                            vectors[slot as usize * blocks + block].add(slope * entry.gradient);
                        }
                    }
                }
                count as usize
            },
        );
        take(&sums[..count], &vectors[..count * blocks]);
        sums[..count].iter_mut().for_each(|sums| slots[std::mem::take(sums).id as usize - first] = NO_SLOT);
        bytemuck::fill_zeroes(&mut vectors[..count * blocks]);
    }
}
