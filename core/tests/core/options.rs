//! Checking options, and the manual's table of them.

use bowyer_core::{DataParams, Options, Params, options_markdown};

use crate::support::*;

fn complaint(options: &Options) -> String {
    Params::parse(options).unwrap_err().to_string()
}

#[test]
fn mistakes_are_named() {
    assert_mentions(
        &complaint(&options![max_dept = 3]),
        &["unknown option max_dept", "did you mean max_depth?"],
    );
    assert_mentions(&complaint(&options![subsample = 1.5]), &["subsample = 1.5", "above 0 and at most 1"]);
    assert_mentions(&complaint(&options![max_depth = 2.5]), &["max_depth = 2.5", "whole number from 0 to"]);
    assert_mentions(&complaint(&options![eta = f64::NAN]), &["eta = NaN"]);
    assert_mentions(
        &complaint(&options![eta = 0.1, learning_rate = 0.2]),
        &["learning_rate or eta", "twice"],
    );
    assert_mentions(&complaint(&options![objective = "logistic"]), &["'binary:logistic'"]);
    assert_mentions(&complaint(&options![nthread = 4]), &["--threads"]);
    assert_mentions(&DataParams::parse(&options![eta = 0.1]).unwrap_err().to_string(), &["not of a dataset"]);
    assert_mentions(
        &refusal(&mixed_table(200, 0, 1), &options![eval_metric = "auc"]),
        &["'auc'", "numeric label"],
    );
}

#[test]
fn a_dataset_fixes_its_roles_and_bins() {
    let data = load(&[mixed_table(200, 2, 1)], &Params::parse(&options![max_bin = 16]).unwrap()).unwrap();
    assert!(data.params_for(&options![max_bin = 16, label = "label", eta = 0.5]).is_ok());
    assert_mentions(
        &data.params_for(&options![max_bin = 32]).unwrap_err().to_string(),
        &["max_bin = 32", "dataset"],
    );
}

#[test]
fn the_manual_lists_the_parsers_options() {
    let path = testdata("../docs/options.md");
    let page = std::fs::read_to_string(&path).unwrap();
    let (start, end) = ("<!-- options -->\n", "<!-- end of options -->");
    let (before, after) = (page.split_once(start).unwrap().0, page.split_once(end).unwrap().1);
    let current = [before, start, &options_markdown(), end, after].concat();
    if std::env::var_os("BOWYER_UPDATE_DOCS").is_some() {
        return std::fs::write(path, current).unwrap();
    }
    assert!(page == current, "docs/options.md is stale: run this test with BOWYER_UPDATE_DOCS=1");
}
