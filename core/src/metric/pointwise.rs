//! Each row's part in the metrics that look at one row at a time.

use super::Metric;
use crate::kernels::math::{exp, larger, ln, ln_factorial, softplus};
use crate::objective::{CHUNK, Link, Objective, Scored};

/// Writes each row's loss; for the root metrics its error, and for the area metrics its score.
#[inline(always)]
pub(super) fn measure(metric: Metric, objective: Objective, rows: Scored, values: &mut [f32]) {
    macro_rules! replace {
        (|$value:ident, $label:pat_param| $loss:expr) => {
            for (value, &$label) in values.iter_mut().zip(rows.labels) {
                let $value = *value;
                *value = $loss;
            }
        };
    }
    match rows.scores.len() {
        1 => values.copy_from_slice(rows.output(0)),
        // Two softmax scores say no more than their difference.
        2 => (0..values.len()).for_each(|row| values[row] = rows.output(1)[row] - rows.output(0)[row]),
        _ if metric == Metric::MultiLogLoss => return multi_log_loss(rows, values),
        _ => return multi_error(rows, values),
    }
    match (metric, objective.link()) {
        (Metric::LogLoss | Metric::MultiLogLoss, _) => {
            return replace!(|score, label| {
                softplus(-score.abs()) + if score > 0.0 { score * (1.0 - label) } else { -score * label }
            });
        }
        (Metric::Error | Metric::MultiError, _) => {
            return replace!(|score, label| f32::from((score > 0.0) != (label > 0.0)));
        }
        (Metric::RocAuc | Metric::PrAuc, _) => return,
        (_, Link::Identity) => {}
        (_, Link::Log) => replace!(|score, _| exp(score)),
        (_, Link::Logit) => replace!(|score, _| 1.0 / (1.0 + exp(-score))),
    }
    let center = rows.center as f32;
    let positive = |centered: f32| larger(centered + center, 1e-30);
    match metric {
        Metric::Rmsle => {
            replace!(|guess, label| ln(larger(guess + center + 1.0, 1e-6))
                - ln(larger(label + center + 1.0, 1e-6)))
        }
        Metric::Mape => {
            replace!(|guess, label| (guess - label).abs() / larger((label + center).abs(), 1e-15))
        }
        Metric::Quantile(share) => {
            let share = share.unwrap_or(0.5);
            replace!(|guess, label| (label - guess) * (share - f32::from(guess > label)))
        }
        Metric::PseudoHuber(slope) => {
            let slope = slope.unwrap_or(1.0);
            replace!(|guess, label| {
                let error = (guess - label).abs();
                let ratio = error / slope;
                error * (error / (larger((1.0 + (ratio * ratio).min(1e36)).sqrt(), ratio) + 1.0))
            })
        }
        Metric::Poisson => replace!(|guess, label| {
            positive(guess) - (label + center) * ln(positive(guess)) + ln_factorial(label + center)
        }),
        Metric::Gamma => replace!(|guess, label| positive(label) / positive(guess) + ln(positive(guess))),
        Metric::GammaDeviance => replace!(|guess, label| {
            let ratio = larger(positive(label) / positive(guess), 1e-30);
            2.0 * (ratio - 1.0 - ln(ratio))
        }),
        Metric::Tweedie(power) => {
            let power = power.unwrap_or(1.5);
            replace!(|guess, label| {
                let log = ln(positive(guess));
                exp((2.0 - power) * log) / (2.0 - power)
                    - (label + center) * exp((1.0 - power) * log) / (1.0 - power)
            })
        }
        _ => replace!(|guess, label| (guess - label).abs()),
    }
}

#[inline(always)]
fn multi_log_loss(rows: Scored, values: &mut [f32]) {
    let (tops, totals) = rows.softmax_terms();
    for (row, (value, &label)) in values.iter_mut().zip(rows.labels).enumerate() {
        *value = rows.output(label as usize)[row];
    }
    for ((value, top), &total) in values.iter_mut().zip(&tops).zip(&totals) {
        *value = (top - *value) + ln(total);
    }
}

#[inline(always)]
fn multi_error(rows: Scored, values: &mut [f32]) {
    let mut tops = [f32::NEG_INFINITY; CHUNK];
    for class in 0..rows.scores.len() {
        for (((value, top), &score), &label) in
            values.iter_mut().zip(&mut tops).zip(rows.output(class)).zip(rows.labels)
        {
            *value = if score > *top { f32::from(label != class as f32) } else { *value };
            *top = if score > *top { score } else { *top };
        }
    }
}
