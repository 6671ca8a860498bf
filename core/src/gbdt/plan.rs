//! A tree as far as it is known, and which of its nodes growing one at a time would split.

use std::collections::BinaryHeap;

use super::fixed_point::Sum;
use super::settings::Settings;
use super::split::{Bounds, Candidate, Judge};
use crate::model::{Node, Split, Tree};
use crate::random::derive;

/// A node whose sums are known.
#[derive(Clone)]
pub(super) struct Bud {
    pub sum: Sum,
    pub depth: usize,
    /// Names the path from the root, so nothing depends on the order in which nodes were explored.
    pub seed: u64,
    pub bounds: Bounds,
    /// The features that its ancestors split on, if interactions are limited.
    pub path: Vec<u32>,
    pub best: Option<Candidate>,
    /// The left child, once the children have been searched. The right one follows it.
    pub left: Option<u32>,
}

impl Bud {
    pub fn root(seed: u64, settings: &Settings) -> Self {
        let step = settings.max_delta_step;
        let bounds = if step > 0.0 { Bounds { least: -step, most: step } } else { Bounds::NONE };
        Self { sum: Sum::default(), depth: 0, seed, bounds, path: Vec::new(), best: None, left: None }
    }

    pub fn children(&self, best: &Candidate, settings: &Settings, judge: &Judge) -> [Self; 2] {
        let (mut bounds, constraints) = ([self.bounds; 2], &settings.constraints);
        let direction = constraints.direction(best.feature);
        if direction != 0 {
            let [left, right] = best.children.map(|sum| judge.value(sum, self.bounds));
            let upper = usize::from(direction > 0);
            (bounds[1 - upper].most, bounds[upper].least) = (left.midpoint(right), left.midpoint(right));
        }
        let mut path = self.path.clone();
        path.extend(constraints.limits_interactions().then_some(best.feature));
        [0, 1].map(|side| Self {
            sum: best.children[side],
            depth: self.depth + 1,
            seed: derive(self.seed, side as u64),
            bounds: bounds[side],
            path: path.clone(),
            best: None,
            left: None,
        })
    }
}

/// The outcome of growing a tree one split at a time, on what is known so far.
pub(super) struct Plan {
    /// By bud.
    splits: Vec<bool>,
    /// Buds that are split, and whose children must be searched before the plan is final.
    pub unexplored: Vec<u32>,
}

impl Plan {
    pub fn new(buds: &[Bud], settings: &Settings, judge: &Judge) -> Self {
        let priority = |node: u32| {
            let bud = &buds[node as usize];
            let depth = if settings.best_first { 0 } else { usize::MAX - bud.depth };
            Some((depth, bud.best.as_ref()?.gain.to_bits(), bud.seed, node))
        };
        let mut frontier = BinaryHeap::from_iter(priority(0));
        let mut plan = Self { splits: vec![false; buds.len()], unexplored: Vec::new() };
        let (mut leaves, mut enough) = (1, settings.max_leaves);
        while leaves < enough
            && let Some((.., node)) = frontier.pop()
        {
            let bud = &buds[node as usize];
            plan.splits[node as usize] = true;
            leaves += 1;
            let may_go_on = bud.depth + 1 < settings.max_depth
                && leaves < settings.max_leaves
                && bud.best.iter().flat_map(|best| best.children).any(|sum| judge.can_split(sum));
            if let Some(left) = bud.left {
                frontier.extend([left, left + 1].into_iter().filter_map(priority));
            } else if may_go_on {
                // From here on the plan is a guess: unknown children may be better than what
                // follows. Leaving them room keeps most of a batch from being wasted.
                if plan.unexplored.is_empty() && settings.best_first {
                    enough = leaves + (settings.max_leaves - leaves) / 3;
                }
                plan.unexplored.push(node);
            }
        }
        plan
    }

    /// Also returns each node's bounds.
    pub fn into_tree(
        self,
        buds: &[Bud],
        output: usize,
        settings: &Settings,
        judge: &Judge,
    ) -> (Tree, Vec<Bounds>) {
        let (mut nodes, mut bounds) = (Vec::<Node>::new(), Vec::new());
        // Each entry has its number among the buds, if any, and the node whose right child it is.
        let mut pending = vec![(buds[0].clone(), Some(0), None)];
        while let Some((bud, number, parent)) = pending.pop() {
            let position = nodes.len();
            if let Some(split) = parent.and_then(|parent: usize| nodes[parent].split.as_mut()) {
                split.right = position as u32;
            }
            let best =
                bud.best.as_ref().filter(|_| number.is_some_and(|number: u32| self.splits[number as usize]));
            bounds.push(bud.bounds);
            nodes.push(Node {
                value: (judge.value(bud.sum, bud.bounds) * settings.learning_rate) as f32,
                cover: judge.cover(bud.sum) as f32,
                split: best.map(|best| Split {
                    feature: best.feature,
                    rule: best.rule.clone(),
                    gain: best.gain,
                    right: 0,
                }),
            });
            let Some(best) = best else { continue };
            let [left, right] = match bud.left {
                Some(left) => [left, left + 1].map(|child| (buds[child as usize].clone(), Some(child))),
                None => bud.children(best, settings, judge).map(|child| (child, None)),
            };
            pending.push((right.0, right.1, Some(position)));
            pending.push((left.0, left.1, None));
        }
        (Tree { output: output as u32, nodes }, bounds)
    }
}
