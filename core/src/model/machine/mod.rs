//! A factorization machine or a multi-view machine: a weight and a vector for each id.

mod continuation;
mod explain;
mod score;
mod tables;

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

pub(super) use explain::Baseline;
pub(crate) use score::Scratch;

use crate::Result;
use crate::encode::{Encoder, Field, MAX_IDS};
use crate::error::refuse;
use crate::kernels::{LANES, Lanes};
use crate::shards::Packed;

pub(crate) const MAX_RANK: usize = 512;
pub(crate) const MAX_VIEWS: usize = 256;

/// A row's score is `base`, its base margin, and `scale` times what the table gives it. So the
/// table's numbers are near 1 whatever the label's unit. Clones share the table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Machine {
    pub shape: Shape,
    pub base: f32,
    pub scale: f32,
    pub table: Arc<Table>,
    /// By id, how many rows it was trained on.
    pub rows: Arc<Packed<u32>>,
}

/// Which ids meet, and how.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shape {
    pub rank: usize,
    /// A multi-view machine multiplies its views. A factorization machine sums over the pairs of
    /// ids that are of different views, or both of view 0.
    pub multiplies: bool,
    pub views: usize,
    /// They cover the encoder's ids.
    pub runs: Vec<Run>,
}

/// The ids from the end of the run before, up to `end`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Run {
    pub end: u32,
    pub view: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Table {
    /// By id: those of the encoder, and then the [constants](Shape::constants).
    pub heads: Packed<Head>,
    /// In the order of their ids, after one of zeros. Lanes past the rank are zero.
    pub vectors: Packed<Lanes>,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Head {
    pub weight: f32,
    /// Where its vector starts, or 0 if it has none.
    pub place: u32,
}

impl Shape {
    /// `view_of` goes by input.
    pub fn new(rank: usize, multiplies: bool, view_of: &[u32], fields: &[Field]) -> Self {
        let runs = fields.chunk_by(|a, b| view_of[a.input] == view_of[b.input]);
        let run = |fields: &[Field]| Run {
            end: fields[fields.len() - 1].ids.end as u32,
            view: view_of[fields[0].input],
        };
        let views = view_of.iter().max().map_or(1, |&last| last as usize + 1);
        Self { rank, multiplies, views, runs: runs.map(run).collect() }
    }

    /// How many [`Lanes`] a vector takes.
    #[inline(always)]
    pub fn blocks(&self) -> usize {
        self.rank.div_ceil(LANES).max(1)
    }

    /// One block of a vector whose factors `value` gives.
    pub fn lanes(&self, block: usize, value: impl Fn(usize) -> f32) -> Lanes {
        let factors: [usize; LANES] = std::array::from_fn(|lane| block * LANES + lane);
        Lanes(factors.map(|factor| if factor < self.rank { value(factor) } else { 0.0 }))
    }

    /// The id whose weight is the bias. It follows the encoder's ids.
    #[inline(always)]
    pub fn bias(&self) -> usize {
        self.runs.last().map_or(0, |run| run.end as usize)
    }

    /// The ids that every row has: the bias, and then in a multi-view machine one for each view,
    /// whose vector is that view's offset.
    #[inline(always)]
    pub fn constants(&self) -> std::ops::Range<usize> {
        self.bias()..self.bias() + 1 + if self.multiplies { self.views } else { 0 }
    }

    #[inline(always)]
    pub fn view_of(&self, id: usize) -> usize {
        let run = self.runs.get(self.runs.partition_point(|run| run.end as usize <= id));
        run.map_or(id.saturating_sub(self.bias() + 1), |run| run.view as usize)
    }

    /// Whether the ids of `view` pair with each other.
    #[inline(always)]
    pub fn is_open(&self, view: usize) -> bool {
        view == 0 && !self.multiplies
    }
}

impl Table {
    /// The lanes of `id`'s vector, which are zeros if it has none.
    pub fn vector(&self, id: usize, shape: &Shape) -> &[Lanes] {
        &self.vectors.0[self.heads.0[id].place as usize..][..shape.blocks()]
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.heads.0[..]) + size_of_val(&self.vectors.0[..])
    }

    pub fn is_finite(&self) -> bool {
        let all_finite = |lanes: &Lanes| lanes.0.iter().fold(true, |all, factor| all & factor.is_finite());
        self.heads.0.iter().all(|head| head.weight.is_finite()) && self.vectors.0.iter().all(all_finite)
    }
}

impl Machine {
    /// The factors of `id`, which are zeros if it has none.
    pub fn factors(&self, id: usize) -> &[f32] {
        &bytemuck::must_cast_slice(self.table.vector(id, &self.shape))[..self.shape.rank]
    }

    /// How many of the encoder's ids had training rows.
    pub fn trained_ids(&self) -> usize {
        self.rows.0[..self.shape.bias()].iter().filter(|&&rows| rows > 0).count()
    }

    /// How many of them have a vector.
    pub fn vector_count(&self) -> usize {
        self.table.heads.0[..self.shape.bias()].iter().filter(|head| head.place > 0).count()
    }

    pub fn validate(&self, encoder: &Encoder) -> Result<()> {
        let (Shape { rank, views, runs, .. }, fields) = (&self.shape, encoder.fields());
        let ids = fields.last().map_or(0, |field| field.ids.end);
        let is_border =
            |end: u32| fields.binary_search_by_key(&(end as usize), |field| field.ids.end).is_ok();
        let shape_fits = *rank <= MAX_RANK
            && (1..=MAX_VIEWS + 1).contains(views)
            && (1..=MAX_IDS).contains(&ids)
            && runs.is_sorted_by_key(|run| run.end)
            && runs.iter().all(|run| (run.view as usize) < *views && is_border(run.end))
            && self.shape.bias() == ids;
        let (Table { heads, vectors }, blocks) = (&*self.table, self.shape.blocks());
        let places = || heads.0.iter().map(|head| head.place as usize).filter(|&place| place > 0);
        if !shape_fits
            || [heads.0.len(), self.rows.0.len()] != [self.shape.constants().end; 2]
            || !places().eq((blocks..vectors.0.len()).step_by(blocks))
            || !vectors.0.len().is_multiple_of(blocks)
            || vectors.0.get(..blocks).is_none_or(|zeros| zeros.iter().any(|&lanes| lanes != Lanes::ZERO))
        {
            refuse!(ModelFile, "its factors do not match its features");
        } else if !(self.base.is_finite()
            && self.scale.is_normal()
            && self.scale > 0.0
            && self.table.is_finite())
        {
            refuse!(ModelFile, "its factors are not all finite");
        }
        Ok(())
    }
}
