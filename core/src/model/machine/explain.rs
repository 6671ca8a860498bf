//! Exact SHAP values of a machine.
//!
//! A dense feature that is left out has the mean weight and vector of its training rows, and a
//! sparse key that is left out is absent. The score is linear in each feature, so a feature's value
//! is its step from there, times the mean slope on the straight way to the row (Owen, 1972).

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array};
use arrow::buffer::OffsetBuffer;

use super::Machine;
use crate::encode::{Field, IdRows, Kind};
use crate::model::explain::{even_offsets, key_array, list, map, record};
use crate::model::shapley::gauss_legendre;
use crate::{Model, Result};

/// A weight and a vector.
#[derive(Clone)]
pub(super) struct Point {
    pub weight: f64,
    pub vector: Vec<f64>,
}

/// The row in which every feature is left out.
pub(in crate::model) struct Baseline {
    pub(super) fields: Vec<Field>,
    /// By dense feature.
    pub(super) means: Vec<Point>,
    /// By view and factor, the sum of those and of the view's offset.
    pub(super) sums: Vec<Vec<f64>>,
    /// What the table gives it.
    score: f64,
    /// Positions on the way and their weights, which integrate a slope exactly.
    stops: Vec<(f64, f64)>,
}

impl Point {
    fn add(&mut self, other: &Self, times: f64) {
        self.weight += times * other.weight;
        add(&mut self.vector, &other.vector, times);
    }
}

pub(super) fn add(sum: &mut [f64], vector: &[f64], times: f64) {
    sum.iter_mut().zip(vector).for_each(|(sum, factor)| *sum += times * factor);
}

pub(super) fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

impl Machine {
    pub(super) fn point(&self, id: usize, value: f64) -> Point {
        let vector = self.factors(id).iter().map(|&factor| value * f64::from(factor)).collect();
        Point { weight: value * f64::from(self.table.heads.0[id].weight), vector }
    }

    /// The share of the training rows that have `id`.
    pub(super) fn share(&self, id: usize) -> f64 {
        f64::from(self.rows.0[id]) / f64::from(self.rows.0[self.shape.bias()].max(1))
    }

    fn baseline(&self, fields: Vec<Field>) -> Baseline {
        let (shape, origin) = (&self.shape, self.point(self.shape.bias(), 0.0));
        let mut sums = vec![origin.vector.clone(); shape.views];
        for (sum, offset) in sums.iter_mut().zip(shape.constants().skip(1)) {
            *sum = self.point(offset, 1.0).vector;
        }
        let (mut means, mut score) = (Vec::new(), self.point(shape.bias(), 1.0).weight);
        for field in fields.iter().filter(|field| field.feature.is_some()) {
            let (mut mean, view) = (origin.clone(), shape.view_of(field.ids.start));
            field.ids.clone().for_each(|id| mean.add(&self.point(id, 1.0), self.share(id)));
            score += mean.weight + if shape.is_open(view) { dot(&mean.vector, &sums[view]) } else { 0.0 };
            add(&mut sums[view], &mean.vector, 1.0);
            means.push(mean);
        }
        if shape.multiplies {
            score += dot(&self.slopes(&sums)[0], &sums[0]);
        } else {
            score += (0..sums.len())
                .flat_map(|a| (0..a).map(move |b| (a, b)))
                .map(|(a, b)| dot(&sums[a], &sums[b]))
                .sum::<f64>();
        }
        let stops = gauss_legendre(if shape.multiplies { shape.views.div_ceil(2) } else { 1 });
        Baseline { fields, means, sums, score, stops }
    }

    /// Like the slopes of training, in doubles.
    pub(super) fn slopes(&self, sums: &[Vec<f64>]) -> Vec<Vec<f64>> {
        let mut slopes = sums.to_vec();
        for factor in 0..self.shape.rank {
            if self.shape.multiplies {
                let (mut prefix, mut suffix) = (1.0, 1.0);
                for (slope, sum) in slopes.iter_mut().zip(sums) {
                    (slope[factor], prefix) = (prefix, prefix * sum[factor]);
                }
                for (slope, sum) in slopes.iter_mut().zip(sums).rev() {
                    (slope[factor], suffix) = (slope[factor] * suffix, suffix * sum[factor]);
                }
            } else {
                let all: f64 = sums.iter().map(|sum| sum[factor]).sum();
                slopes.iter_mut().for_each(|slope| slope[factor] = all - slope[factor]);
                slopes[0][factor] = all;
            }
        }
        slopes
    }

    /// Appends the contribution of each entry of a row.
    fn explain(&self, baseline: &Baseline, rows: &IdRows, row: usize, values: &mut Vec<f64>) {
        let zeros = vec![vec![0.0; self.shape.rank]; self.shape.views];
        let (mut steps, mut view_steps, mut slopes) = (Vec::new(), zeros.clone(), zeros);
        for (place, entry) in rows.span(row..row + 1).enumerate() {
            let id = rows.ids[entry] as usize;
            let (mut step, view) = (self.point(id, rows.value(entry).into()), self.shape.view_of(id));
            let mean = baseline.means.get(place);
            mean.into_iter().for_each(|mean| step.add(mean, -1.0));
            add(&mut view_steps[view], &step.vector, 1.0);
            steps.push((view, step, mean));
        }
        for &(position, weight) in &baseline.stops {
            let mut sums = baseline.sums.clone();
            sums.iter_mut().zip(&view_steps).for_each(|(sum, step)| add(sum, step, position));
            slopes.iter_mut().zip(self.slopes(&sums)).for_each(|(mean, slope)| add(mean, &slope, weight));
        }
        values.extend(steps.into_iter().map(|(view, Point { weight, vector }, mean)| {
            let halfway =
                || dot(&vector, &vector) / 2.0 + mean.map_or(0.0, |mean| dot(&vector, &mean.vector));
            let with_itself = if self.shape.is_open(view) { halfway() } else { 0.0 };
            f64::from(self.scale) * (weight + dot(&vector, &slopes[view]) - with_itself)
        }));
    }
}

impl Model {
    pub(super) fn baseline(&self, machine: &Machine) -> &Baseline {
        self.shared.baseline.get_or_init(|| machine.baseline(self.contents().encoder.fields()))
    }

    /// For each row, `{bias, features}`. A sparse column's map has the known keys that the row has.
    pub(in crate::model) fn machine_contributions(
        &self,
        machine: &Machine,
        arrays: &[ArrayRef],
    ) -> Result<ArrayRef> {
        let (encoder, baseline) = (&self.contents().encoder, self.baseline(machine));
        let (rows, margins) = match arrays {
            [] => Default::default(),
            _ => (encoder.read_ids(arrays, self.unseen())?, encoder.margins(arrays)?.unwrap_or_default()),
        };
        let (count, mut values) = (rows.ends.len(), Vec::new());
        (0..count).for_each(|row| machine.explain(baseline, &rows, row, &mut values));
        let doubles = |values: Vec<f64>| Arc::new(Float64Array::from(values)) as ArrayRef;

        let (mut fields, mut sparse) = (Vec::new(), baseline.fields[encoder.features.len()..].iter());
        for (number, input, features) in encoder.spans() {
            let of_row = |row: usize| &values[rows.span(row..row + 1)][features.clone()];
            let dense = || doubles((0..count).flat_map(of_row).copied().collect());
            let array = match input.kind {
                Kind::Margin | Kind::Margins { .. } => continue,
                Kind::Vector { width, .. } => list(even_offsets(width, count)?, dense()),
                Kind::Sparse { keys, .. } => {
                    let ids = sparse.next().map_or(0..0, |field| field.ids.clone());
                    let of_row = |row: usize| {
                        rows.span(row..row + 1).filter(|&entry| ids.contains(&(rows.ids[entry] as usize)))
                    };
                    let entries = || (0..count).flat_map(of_row);
                    let places = Vec::from_iter(entries().map(|entry| rows.ids[entry] as usize - ids.start));
                    map(
                        OffsetBuffer::from_lengths((0..count).map(|row| of_row(row).count())),
                        key_array(&encoder.keys[&number], keys, places.into_iter()),
                        doubles(entries().map(|entry| values[entry]).collect()),
                    )?
                }
                _ => dense(),
            };
            fields.push((input.name(), array));
        }
        let bias = self.contents().target.center
            + f64::from(machine.base)
            + f64::from(machine.scale) * baseline.score;
        let bias = (0..count).map(|row| bias + margins.get(row).map_or(0.0, |&margin| margin.into()));
        Ok(record([("bias", doubles(bias.collect())), ("features", record(fields))]))
    }
}
