//! Mutated model files and worker messages never panic. `BOWYER_FUZZ=100` runs 100 times as many.

use bowyer_core::{
    Command, Encoding, Hooks, Memory, Model, Output, Params, Reply, Result, Shard, Shards, Summary, Survey,
    XgboostSyntax, train_on,
};
use serde::de::DeserializeOwned;

use crate::peer_files::{bytes, inputs};
use crate::support::*;

/// Copies of `whole`, each damaged in one or two places.
fn mutants(whole: &[u8], usual: usize) -> impl Iterator<Item = Vec<u8>> {
    // Text for the text formats, and huge counts for UBJSON and MessagePack.
    const PIECES: [&[u8]; 9] = [
        b"9",
        b"-",
        b"99999999",
        b"e99",
        b"0 ",
        b"1,",
        b"\x7f\xff\xff\xff",
        b"\xce\x7f\xff\xff\xff",
        b"\xdd\x7f\xff\xff\xff",
    ];
    let factor = std::env::var("BOWYER_FUZZ").map_or(1, |factor| factor.parse().unwrap());
    let mut random = Random(1);
    (0..usual * factor).map(move |_| {
        let mut bytes = whole.to_vec();
        for _ in 0..whole.len().min(1 + random.below(2)) {
            let at = random.below(bytes.len());
            match random.below(7) {
                0 => bytes.truncate(at + 1),
                1 => bytes[at] = random.next() as u8,
                2 if at > 0 => _ = bytes.remove(at),
                3 => bytes[at] = b"0123456789-"[random.below(11)],
                _ => {
                    _ = bytes
                        .splice(at..at + random.below(2), PIECES[random.below(PIECES.len())].iter().copied())
                }
            }
        }
        bytes
    })
}

/// Whether `file` loads. If it does, everything can be asked of it.
fn loads(file: &[u8], rows: &arrow::array::RecordBatch) -> bool {
    let Ok(model) = Model::from_any_format(file) else { return false };
    Output::ALL.into_iter().for_each(|output| drop(model.predict_batch(output, rows)));
    drop((model.trees(), model.to_html("m"), model.to_xgboost(XgboostSyntax::Ubjson)));
    true
}

#[test]
fn other_trainers_files() {
    for file in [
        "xgb_binary.json",
        "xgb_dart.ubj",
        "xgb_sparse.json",
        "lgb_binary.txt",
        "lgb_plain.txt",
        "lgb_sparse.txt",
        "edges/xgb_1_5_estimator.json",
    ] {
        let rows = inputs(file).remove(0).slice(0, 20);
        let loaded = Vec::from_iter(mutants(&bytes(file), 1500).map(|mutant| loads(&mutant, &rows)));
        assert!(loaded.contains(&true) && loaded.contains(&false), "{file}");
    }
}

#[test]
fn our_own_files_with_a_right_length_and_checksum() {
    let maps = sparse_column((0..200).map(|row| vec![(row % 3, row as f64)]));
    let rows = with_column(&mixed_table(200, 2, 1), "m", maps);
    for options in
        [options![n_estimators = 2, max_depth = 3], options![model_type = "fm", epochs = 2, rank = 2]]
    {
        let file = fit(&rows, &options.with("max_bin", 4).with("max_categories", 3)).to_bytes();
        let seal = |contents: Vec<u8>| {
            let (length, checksum) = (contents.len() as u64, crc32fast::hash(&contents));
            [&file[..12], &length.to_le_bytes(), &checksum.to_le_bytes(), &contents].concat()
        };
        let loaded =
            Vec::from_iter(mutants(&file[24..], 5000).map(|mutant| loads(&seal(mutant), &rows.slice(0, 20))));
        assert!(loaded.contains(&true) && loaded.contains(&false));
    }
}

/// Keeps each command and its reply, encoded.
struct Recorder(Shard, Vec<[Vec<u8>; 2]>);

impl Shards for Recorder {
    fn ask(&mut self, command: &Command) -> Result<Reply> {
        let reply = self.0.ask(command)?;
        self.1.push([rmp_serde::to_vec(command).unwrap(), rmp_serde::to_vec(&reply).unwrap()]);
        Ok(reply)
    }
}

fn decode_mutants<T: DeserializeOwned>(message: &[u8]) {
    let decodes = |bytes: &[u8]| rmp_serde::from_slice::<T>(bytes).is_ok();
    assert!(decodes(message));
    assert!(mutants(message, 500).filter(|mutant| !decodes(mutant)).count() > 0);
}

#[test]
fn worker_messages() {
    let options = options![n_estimators = 2, max_depth = 2, max_bin = 4, max_categories = 3, subsample = 0.8];
    let (rows, params) = (mixed_table(60, 2, 1), Params::parse(&options).unwrap());
    let survey = Survey::new(&rows.schema(), &params.data, &Memory::unlimited()).unwrap();
    survey.add(&rows).unwrap();
    decode_mutants::<Summary>(&rmp_serde::to_vec(&survey.into_summary()).unwrap());

    let data = load(&[rows], &params).unwrap();
    decode_mutants::<Encoding>(&rmp_serde::to_vec(data.encoding()).unwrap());
    let mut recorder = Recorder(Shard::new(data.clone()), Vec::new());
    train_on(&mut recorder, data.encoding(), &params, &Hooks::default()).unwrap();
    for [command, reply] in &recorder.1 {
        decode_mutants::<Command>(command);
        decode_mutants::<Reply>(reply);
    }
}
