//! What a machine has learnt, as tables.

use std::sync::Arc;

use arrow::array::{Float64Builder, ListBuilder, RecordBatch, StringBuilder};

use super::Machine;
use super::explain::{Point, add, dot};
use crate::Model;
use crate::encode::Field;
use crate::model::tables::{bin_text, table};

impl Model {
    /// A factorization machine's (feature, value, weight, vector) rows, in the unit of the margin:
    /// first the bias and any views' offsets, then each id that was trained. An id that was too
    /// rare for a vector has NULL. Trees have no rows.
    pub fn factors(&self) -> RecordBatch {
        let (mut features, mut values) = (StringBuilder::new(), StringBuilder::new());
        let (mut weights, mut vectors) = (Float64Builder::new(), ListBuilder::new(Float64Builder::new()));
        if let Some(machine) = self.machine() {
            let (encoder, shape, scale) =
                (&self.contents().encoder, &machine.shape, f64::from(machine.scale));
            let mut push = |feature: &str, value: Option<String>, id: usize, unit: f64| {
                let Point { weight, vector } = machine.point(id, unit);
                let start = if id == shape.bias() {
                    self.contents().target.center + f64::from(machine.base)
                } else {
                    0.0
                };
                let stretch =
                    if shape.multiplies { scale.powf(1.0 / shape.views as f64) } else { scale.sqrt() };
                features.append_value(feature);
                values.append_option(value);
                weights.append_value(start + scale * weight);
                let vector = vector.into_iter().map(|factor| Some(stretch * factor));
                vectors.append_option((machine.table.heads.0[id].place > 0).then_some(vector));
            };
            push("(bias)", None, shape.bias(), 1.0);
            for (view, id) in shape.constants().enumerate().skip(1) {
                push("(view)", Some(view.to_string()), id, 1.0);
            }
            let names = encoder.feature_names();
            for Field { input, feature, ids } in encoder.fields() {
                for (place, id) in ids.enumerate().filter(|&(_, id)| machine.rows.0[id] > 0) {
                    if let Some(feature) = feature {
                        let value = (place > 0).then(|| bin_text(&encoder.features[feature], place as u32));
                        push(&names[feature], value, id, 1.0);
                    } else {
                        let keys = &encoder.keys[&input];
                        let unit = f64::from(keys.scale(place)).recip();
                        push(encoder.inputs[input].name(), Some(keys.text(place)), id, unit);
                    }
                }
            }
        }
        table([
            ("feature", Arc::new(features.finish()) as _),
            ("value", Arc::new(values.finish()) as _),
            ("weight", Arc::new(weights.finish()) as _),
            ("vector", Arc::new(vectors.finish()) as _),
        ])
    }

    /// For each dense feature and sparse key: its name, the variance of the score that is its, and
    /// its training rows. Features are taken to be independent, factors to be uncorrelated, and
    /// keys to have their largest value. A pair's variance is split evenly.
    pub(in crate::model) fn variances(&self, machine: &Machine) -> Vec<(String, f64, f64)> {
        let (encoder, shape, baseline) = (&self.contents().encoder, &machine.shape, self.baseline(machine));
        let (dense, sparse) = baseline.fields.split_at(baseline.means.len());
        let parts = || {
            let keys = sparse.iter().flat_map(|field| field.ids.clone().map(|id| id..id + 1));
            dense.iter().map(|field| field.ids.clone()).chain(keys)
        };
        // The mean of a part's vector, and each factor's variance.
        let moments = |ids: std::ops::Range<usize>| {
            let (mut mean, mut spread) = (vec![0.0; shape.rank], vec![0.0; shape.rank]);
            for id in ids {
                let vector = machine.point(id, 1.0).vector;
                add(&mut mean, &vector, machine.share(id));
                add(&mut spread, &squares(&vector), machine.share(id));
            }
            add(&mut spread, &squares(&mean), -1.0);
            (mean, spread)
        };
        let (mut sums, mut spreads) = (baseline.sums.clone(), vec![vec![0.0; shape.rank]; shape.views]);
        for (number, ids) in parts().enumerate() {
            let (view, (mean, spread)) = (shape.view_of(ids.start), moments(ids));
            add(&mut sums[view], &mean, if number < dense.len() { 0.0 } else { 1.0 });
            add(&mut spreads[view], &spread, 1.0);
        }
        let slopes = machine.slopes(&sums);
        // The variance of a sum of views is their variances' sum; that of a product follows from its mean square.
        if shape.multiplies {
            spreads.iter_mut().zip(&sums).for_each(|(spread, sum)| add(spread, &squares(sum), 1.0));
        }
        let mut slope_spreads = machine.slopes(&spreads);
        if shape.multiplies {
            slope_spreads
                .iter_mut()
                .zip(&slopes)
                .for_each(|(spread, slope)| add(spread, &squares(slope), -1.0));
        }

        let key_names = sparse.iter().flat_map(|field| {
            let (name, keys) = (encoder.inputs[field.input].name(), &encoder.keys[&field.input]);
            (0..keys.len()).map(move |place| format!("{name}[{}]", keys.text(place)))
        });
        let row = |(name, ids): (String, std::ops::Range<usize>)| {
            let (view, (mean, spread)) = (shape.view_of(ids.start), moments(ids.clone()));
            let (mut slope, mut slope_spread) = (slopes[view].clone(), slope_spreads[view].clone());
            if shape.is_open(view) {
                add(&mut slope, &mean, -1.0);
                add(&mut slope_spread, &spread, -1.0);
            }
            let (effect, square) = ids.clone().fold((0.0, 0.0), |(sum, squares), id| {
                let Point { weight, vector } = machine.point(id, 1.0);
                let effect = weight + dot(&vector, &slope);
                (sum + machine.share(id) * effect, squares + machine.share(id) * effect * effect)
            });
            let variance = (square - effect * effect + dot(&spread, &slope_spread) / 2.0).max(0.0);
            let rows = ids.map(|id| f64::from(machine.rows.0[id])).sum();
            (name, f64::from(machine.scale).powi(2) * variance, rows)
        };
        encoder.feature_names().into_iter().chain(key_names).zip(parts()).map(row).collect()
    }
}

fn squares(vector: &[f64]) -> Vec<f64> {
    vector.iter().map(|factor| factor * factor).collect()
}
