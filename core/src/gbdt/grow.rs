//! Growing one tree: asking the shards for histograms, a batch of nodes at a time, and searching them.

use std::borrow::Cow;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};

use hashbrown::HashMap;
use rayon::prelude::*;

use super::bin_sums::{BinSums, View};
use super::category_split::{Scratch, split_categories};
use super::command::{Answer, Division, Moves, Packed, Request, TreeStart, out_of_step};
use super::fixed_point::{Magnitudes, Sum};
use super::histograms::Fill;
use super::listed::{Cell, subtract_cells};
use super::plan::{Bud, Plan};
use super::running::Running;
use super::settings::Settings;
use super::split::{Bounds, Candidate, Judge, Search};
use crate::Shards;
use crate::dataset::Listed;
use crate::encode::Binning;

use crate::learn::Lottery;
use crate::memory::Reservation;
use crate::model::Tree;
use crate::random::{choose, derive};
use crate::spread::PerThread;
use crate::sync::{lock, unwrap_lock};
use crate::{Encoding, Hooks, Memory, Result};

/// The most memory for histograms that are kept so that a child's follows from its sibling's.
/// Past it both children are summed from their rows, with the same result. Listed features get as much
/// again, or twice the root's.
const KEPT_BYTES: usize = 48 << 20;
/// The most nodes to keep histograms of, however small those are.
const MOST_SLOTS: usize = 1 << 13;

/// What a tree's or a node's seed is used for.
#[derive(Clone, Copy)]
enum Draw {
    Rows = 2,
    Features,
    Level,
    Importance,
}

pub(super) struct Grower<'a> {
    encoding: &'a Encoding,
    pub settings: Settings,
    hooks: &'a Hooks,
    /// By feature, unless it is listed, and slot.
    kept: HashMap<usize, Mutex<Vec<BinSums>>>,
    /// By slot.
    kept_cells: Vec<Mutex<Vec<Cell>>>,
    /// The most that those may hold between commands.
    cell_bytes: usize,
    slots: usize,
    buffers: PerThread<(BinSums, BinSums, Room)>,
    /// The most nodes to split in one command.
    batch: usize,
    _reservation: Reservation,
}

/// A tree whose leaves may still have to be refitted.
pub(super) struct Grown {
    pub tree: Tree,
    /// By node.
    pub bounds: Vec<Bounds>,
    pub judge: Judge,
    /// Whether its sums are only estimates from an importance sample.
    pub is_sampled: bool,
}

/// The state of the tree being grown.
struct Growth {
    judge: Judge,
    seed: u64,
    features: Vec<u32>,
    buds: Vec<Bud>,
    /// By bud, the slot of its kept histograms.
    slot_of: Vec<Option<usize>>,
    free_slots: Vec<usize>,
}

/// A node whose histograms are about to arrive.
struct Arrival<'a> {
    node: u32,
    /// The features to search, ascending.
    features: Cow<'a, [u32]>,
    keep_in: Option<usize>,
    /// The bits of the best gain so far, which lets most features stop early.
    least_gain: AtomicU64,
    best: Mutex<Option<Candidate>>,
}

/// Buffers for one search at a time.
type Room = (Running, Scratch);

/// A node to be summed from its rows, and the sibling that follows from it and their parent's slot.
struct Order<'a> {
    summed: Arrival<'a>,
    derived: Option<(Arrival<'a>, usize)>,
}

impl<'a> Grower<'a> {
    pub fn new(encoding: &'a Encoding, settings: Settings, hooks: &'a Hooks, memory: &Memory) -> Self {
        let features = &encoding.encoder.features;
        let dense =
            Vec::from_iter((0..features.len()).filter(|&feature| encoding.listing.get(feature).is_none()));
        let node_bytes =
            dense.iter().map(|&feature| features[feature].bins()).sum::<usize>().max(1) * size_of::<Sum>();
        let frontier =
            settings.max_leaves.min(1 << settings.max_depth.saturating_sub(2).min(30)).min(MOST_SLOTS);
        // A listed feature's absent bin is never stored, and its missing bin hardly ever.
        let list_bytes =
            (encoding.listing.cells as usize - 2 * encoding.listing.features.len()) * size_of::<Cell>();
        let mut cell_bytes = frontier.saturating_mul(list_bytes).min(KEPT_BYTES.max(2 * list_bytes));
        let (mut slots, mut reservation) = (frontier.min(KEPT_BYTES / node_bytes), memory.nothing());
        while !reservation.try_resize(slots * node_bytes + cell_bytes) {
            (slots, cell_bytes) = (slots / 2, cell_bytes / 2);
        }
        let kept = dense.into_iter().map(|feature| (feature, Mutex::default())).collect();
        Self {
            encoding,
            settings,
            hooks,
            kept,
            kept_cells: (0..slots).map(|_| Mutex::default()).collect(),
            cell_bytes,
            slots,
            buffers: PerThread::default(),
            batch: (KEPT_BYTES / (node_bytes + list_bytes)).clamp(16, 256),
            _reservation: reservation,
        }
    }

    pub fn grow(
        &self,
        shards: &mut dyn Shards,
        output: usize,
        magnitudes: &Magnitudes,
        seed: u64,
    ) -> Result<Grown> {
        let (settings, scale) = (&self.settings, magnitudes.scale()?);
        let importance = settings.split_sample.importance(magnitudes, derive(seed, Draw::Importance as u64));
        let all = Vec::from_iter(0..self.encoding.encoder.features.len() as u32);
        let mut growth = Growth {
            judge: Judge::new(settings, scale, magnitudes),
            seed,
            features: choose(&all, settings.colsample_bytree, derive(seed, Draw::Features as u64)),
            buds: vec![Bud::root(derive(seed, 0), settings)],
            slot_of: vec![None],
            free_slots: (0..self.slots).rev().collect(),
        };
        let start = TreeStart {
            output,
            scale,
            importance,
            subsample: (settings.subsample < 1.0)
                .then(|| Lottery::new(derive(seed, Draw::Rows as u64), settings.subsample)),
            features: (growth.features.len() < all.len()).then(|| growth.features.clone()),
        };
        self.explore(shards, &mut growth, Moves::Start(start))?;
        loop {
            let plan = Plan::new(&growth.buds, settings, &growth.judge);
            if plan.unexplored.is_empty() {
                self.clear_cells(growth.slot_of.iter().flatten());
                let (tree, bounds) = plan.into_tree(&growth.buds, output, settings, &growth.judge);
                return Ok(Grown { tree, bounds, judge: growth.judge, is_sampled: importance.is_some() });
            }
            for nodes in plan.unexplored.chunks(self.batch) {
                let divisions = nodes.iter().filter_map(|&node| growth.divide(node, settings)).collect();
                self.explore(shards, &mut growth, Moves::Divide(divisions))?;
            }
        }
    }

    /// Moves the rows, and finds the best split of each new node.
    fn explore(&self, shards: &mut dyn Shards, growth: &mut Growth, moves: Moves) -> Result<()> {
        self.hooks.check()?;
        let mut local = shards.local().map(|shard| &mut shard.trees);
        let local_root = local.as_mut().map(|shard| shard.move_rows(&moves)).transpose()?.flatten();
        // Far shards would need a round trip to count rows, so hessians stand in for them.
        let size = |node: u32| {
            local
                .as_ref()
                .map_or(growth.buds[node as usize].sum.hessian as usize, |shard| shard.rows_in(node))
        };
        let mut pairs = Vec::new();
        match &moves {
            Moves::Start(_) => pairs.push((0, None)),
            Moves::Divide(divisions) => {
                for &Division { node, left, .. } in divisions {
                    let (small, large) =
                        if size(left) <= size(left + 1) { (left, left + 1) } else { (left + 1, left) };
                    match growth.slot_of[node as usize].take() {
                        Some(slot) => pairs.push((small, Some((large, slot)))),
                        None => pairs.extend([(small, None), (large, None)]),
                    }
                }
            }
        }
        for &(summed, derived) in &pairs {
            if growth.buds[summed as usize].depth + 1 < self.settings.max_depth {
                growth.slot_of[summed as usize] = growth.free_slots.pop();
                derived.iter().for_each(|&(node, slot)| growth.slot_of[node as usize] = Some(slot));
            }
        }
        let orders = Vec::from_iter(pairs.iter().map(|&(summed, derived)| Order {
            summed: self.arrival(growth, summed),
            derived: derived.map(|(node, slot)| (self.arrival(growth, node), slot)),
        }));

        let (nodes, root_sum) = (Vec::from_iter(pairs.iter().map(|pair| pair.0)), OnceLock::new());
        let sink = |feature: usize, fill: &Fill| {
            if nodes == [0] {
                root_sum.get_or_init(|| {
                    let mut sums = BinSums::default();
                    fill(0, &mut sums);
                    sums.total()
                });
            }
            self.receive(growth, &orders, feature, fill);
        };
        let cell_sink =
            |place: usize, cells| self.receive_cells(growth, &orders[place], root_sum.get(), cells);
        if let Some(shard) = local {
            local_root.into_iter().for_each(|sum| _ = root_sum.set(sum));
            shard.sum_histograms(&nodes, &sink);
            shard.sum_cells(&nodes, &cell_sink);
        } else {
            let Answer::Histograms(found) = Request::Grow { moves, nodes: nodes.clone() }.send(shards)?
            else {
                return out_of_step();
            };
            found.root.into_iter().for_each(|sum| _ = root_sum.set(sum));
            found.dense.into_par_iter().for_each(|(feature, Packed(all))| {
                let bins = all.len() / nodes.len();
                sink(feature as usize, &|place, sums| sums.set(View::Apart(&all[place * bins..][..bins])))
            });
            found.listed.into_par_iter().enumerate().for_each(|(place, cells)| cell_sink(place, cells.0));
        }

        let arrivals =
            orders.into_iter().flat_map(|order| [Some(order.summed), order.derived.map(|derived| derived.0)]);
        let found = Vec::from_iter(
            arrivals.flatten().map(|arrival| (arrival.node as usize, unwrap_lock(arrival.best))),
        );
        let were_free = growth.free_slots.len();
        for (node, best) in found {
            if best.is_none() {
                growth.free_slots.extend(growth.slot_of[node].take());
            }
            growth.buds[node].best = best;
        }
        // A parent's slot that its child could not use is free too.
        let at_last_level = |node: u32| growth.buds[node as usize].depth + 1 >= self.settings.max_depth;
        let spent = pairs.iter().filter_map(|pair| pair.1).filter(|&(node, _)| at_last_level(node));
        growth.free_slots.extend(spent.map(|(_, slot)| slot));
        root_sum.into_inner().into_iter().for_each(|sum| growth.buds[0].sum = sum);
        if self.encoding.listing.cells > 0 {
            self.trim_cells(growth);
            self.clear_cells(growth.free_slots[were_free..].iter());
        }
        Ok(())
    }

    /// Lists differ too much in length to be budgeted by count. Those of the heaviest nodes save the most work.
    fn trim_cells(&self, growth: &mut Growth) {
        let mut holders =
            Vec::from_iter((0..growth.buds.len()).filter(|&node| growth.slot_of[node].is_some()));
        holders.sort_unstable_by_key(|&node| -growth.buds[node].sum.hessian);
        let mut room = self.cell_bytes;
        for node in holders {
            let bytes = growth.slot_of[node].map_or(0, |slot| size_of_val(&lock(&self.kept_cells[slot])[..]));
            match room.checked_sub(bytes) {
                Some(left) => room = left,
                None => growth.free_slots.extend(growth.slot_of[node].take()),
            }
        }
    }

    fn clear_cells<'s>(&self, slots: impl Iterator<Item = &'s usize>) {
        slots.for_each(|&slot| *lock(&self.kept_cells[slot]) = Vec::new());
    }

    fn arrival<'g>(&self, growth: &'g Growth, node: u32) -> Arrival<'g> {
        let bud = &growth.buds[node as usize];
        let mut features =
            Cow::from(if node == 0 || growth.judge.can_split(bud.sum) { &growth.features[..] } else { &[] });
        let level_seed = derive(derive(growth.seed, Draw::Level as u64), bud.depth as u64);
        let node_seed = derive(bud.seed, Draw::Features as u64);
        for (share, seed) in
            [(self.settings.colsample_bylevel, level_seed), (self.settings.colsample_bynode, node_seed)]
        {
            if share < 1.0 {
                features = choose(&features, share, seed).into();
            }
        }
        if !bud.path.is_empty() {
            features = self.settings.constraints.allowed(&features, &bud.path).into();
        }
        let least_gain = AtomicU64::new(self.settings.gamma.to_bits());
        Arrival { node, features, keep_in: growth.slot_of[node as usize], least_gain, best: Mutex::default() }
    }

    /// Takes one feature's histograms of the summed nodes, derives their siblings', and searches all.
    fn receive(&self, growth: &Growth, orders: &[Order], feature: usize, fill: &Fill) {
        let (kept, (own, rest, room)) = (&mut *lock(&self.kept[&feature]), &mut *self.buffers.own());
        let is_searched = |arrival: &Arrival| {
            arrival.features.len() == self.encoding.encoder.features.len()
                || arrival.features.binary_search(&(feature as u32)).is_ok()
        };
        let is_needed = |arrival: &Arrival| arrival.keep_in.is_some() || is_searched(arrival);
        for (place, Order { summed, derived }) in orders.iter().enumerate() {
            let derived = derived.as_ref().filter(|derived| is_needed(&derived.0));
            if derived.is_none() && !is_needed(summed) {
                continue;
            }
            fill(place, own);
            let next_parent = orders.get(place + 1).and_then(|order| order.derived.as_ref()?.1.into());
            own.add_up(next_parent.and_then(|slot: usize| kept.get(slot)));
            if is_searched(summed) {
                self.search(growth, summed, feature, own, room);
            }
            if let Some((arrival, slot)) = derived {
                rest.set_difference(&kept[*slot], own);
                if is_searched(arrival) {
                    self.search(growth, arrival, feature, rest, room);
                }
                arrival.keep_in.into_iter().for_each(|slot| kept[slot].set(rest.view()));
            }
            if let Some(slot) = summed.keep_in {
                kept.resize(kept.len().max(slot + 1), BinSums::default());
                kept[slot].set(own.view());
            }
        }
    }

    /// The same for one node's listed features.
    fn receive_cells(&self, growth: &Growth, order: &Order, root_sum: Option<&Sum>, cells: Vec<Cell>) {
        let derived = order.derived.as_ref().map(|(arrival, slot)| {
            let mut rest = std::mem::take(&mut *lock(&self.kept_cells[*slot]));
            subtract_cells(&mut rest, &cells);
            (arrival, rest)
        });
        for (arrival, cells) in derived.into_iter().chain([(&order.summed, cells)]) {
            let total = *root_sum.unwrap_or(&growth.buds[arrival.node as usize].sum);
            self.encoding.listing.features.par_chunks(1024).for_each(|features| {
                let bounds = [features[0].cells().start, features[features.len() - 1].cells().end];
                let [start, end] = bounds.map(|bound| cells.partition_point(|cell| cell.cell < bound.into()));
                self.search_cells(growth, arrival, total, features, &cells[start..end]);
            });
            arrival
                .keep_in
                .into_iter()
                .zip([cells])
                .for_each(|(slot, cells)| *lock(&self.kept_cells[slot]) = cells);
        }
    }

    /// Most features are ruled out by a bound on their gain, and the rest written out in full.
    fn search_cells(
        &self,
        growth: &Growth,
        arrival: &Arrival,
        total: Sum,
        mut features: &[Listed],
        mut cells: &[Cell],
    ) {
        let unsplit = growth.judge.unsplit(total, growth.buds[arrival.node as usize].bounds);
        let (sums, _, room) = &mut *self.buffers.own();
        while let Some(first) = cells.first().filter(|_| !arrival.features.is_empty()) {
            features = &features
                [features.iter().take_while(|listed| listed.cells().end <= first.cell as u32).count()..];
            let listed = features[0];
            let own;
            (own, cells) =
                cells.split_at(cells.iter().take_while(|cell| cell.cell < listed.cells().end.into()).count());
            let least_gain = f64::from_bits(arrival.least_gain.load(Ordering::Relaxed));
            if growth.judge.most_gain(own.iter().map(|cell| cell.sum), total, unsplit) >= least_gain
                && arrival.features.binary_search(&listed.feature).is_ok()
            {
                let histogram = sums.set_zeros(listed.bins as usize);
                histogram[usize::from(listed.absent)] = own.iter().fold(total, |rest, cell| rest - cell.sum);
                own.iter()
                    .for_each(|cell| histogram[(cell.cell as u32 - listed.first_cell) as usize] = cell.sum);
                sums.add_up(None);
                self.search(growth, arrival, listed.feature as usize, sums, room);
            }
        }
    }

    /// `sums` have been added up.
    fn search(
        &self,
        growth: &Growth,
        arrival: &Arrival,
        feature: usize,
        sums: &BinSums,
        (running, scratch): &mut Room,
    ) {
        let (judge, bud) = (&growth.judge, &growth.buds[arrival.node as usize]);
        let least_gain = f64::from_bits(arrival.least_gain.load(Ordering::Relaxed));
        let has_numbers = matches!(self.encoding.encoder.features[feature], Binning::Numbers(_));
        if has_numbers && !judge.may_gain(sums, judge.unsplit(sums.last(), bud.bounds), least_gain) {
            return;
        }
        running.fill(sums);
        let search = Search {
            feature: feature as u32,
            sums: running,
            bounds: bud.bounds,
            direction: self.settings.constraints.direction(feature as u32),
            least_gain,
        };
        let found = match has_numbers {
            true => judge.split_numbers(&search, &mut scratch.scores),
            false => split_categories(judge, &search, scratch),
        };
        let Some(found) = found else { return };
        let mut best = lock(&arrival.best);
        // The first feature wins a tie, whichever thread finds it.
        if best.as_ref().is_none_or(|best| (found.gain, best.feature) > (best.gain, found.feature)) {
            arrival.least_gain.store(found.gain.to_bits(), Ordering::Relaxed);
            *best = Some(found);
        }
    }
}

impl Growth {
    /// Gives `node` its two children.
    fn divide(&mut self, node: u32, settings: &Settings) -> Option<Division> {
        let left = self.buds.len() as u32;
        let bud = &mut self.buds[node as usize];
        let best = bud.best.as_ref()?;
        let (children, division) = (
            bud.children(best, settings, &self.judge),
            Division { node, left, feature: best.feature, rule: best.rule.clone() },
        );
        bud.left = Some(left);
        self.buds.extend(children);
        self.slot_of.extend([None, None]);
        Some(division)
    }
}
