//! Models in a folder or object store that several sessions share.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bowyer::arrow::util::display::array_value_to_string;
use bowyer::object_store::memory::InMemory;
use bowyer::object_store::throttle::{ThrottleConfig, ThrottledStore};
use bowyer::object_store::{ObjectStoreExt, path};
use bowyer::prelude::*;
use bowyer::udfs::ModelSource;

use crate::support::{assert_fails, cell, one_batch, run, try_rows};

fn session(folder: &Path) -> SessionContext {
    SessionContext::new().with_bowyer_config(Config::new().models(folder.to_str().unwrap())).unwrap()
}

/// Trains `m` to predict `label`, an expression over x, which is 0 or 1.
async fn train(ctx: &SessionContext, label: &str) {
    let rows = "(SELECT value % 2 AS x FROM range(40))";
    run(
        ctx,
        &format!(
            "CREATE OR REPLACE MODEL m OPTIONS (n_estimators = 5) AS SELECT x, {label} AS label FROM {rows}"
        ),
    )
    .await;
}

/// Goes through DataFusion alone.
async fn plain_cell(ctx: &SessionContext, query: &str) -> String {
    array_value_to_string(one_batch(ctx.sql(query).await.unwrap()).await.column(0), 0).unwrap()
}

#[tokio::test]
async fn the_next_query_sees_what_another_session_stored() {
    let folder = tempfile::tempdir().unwrap();
    let models = folder.path().join("not yet made");
    let (writer, reader) = (session(&models), session(&models));
    assert!(try_rows(&reader, "SHOW MODELS").await.unwrap().is_empty());

    train(&writer, "x * 5").await;
    assert_eq!(plain_cell(&reader, "SELECT predict('m', 1)").await, "5");
    reader.sql("CREATE VIEW v AS SELECT predict('m') FROM (SELECT 1 AS x)").await.unwrap();

    train(&writer, "x * 7").await;
    assert_eq!(plain_cell(&reader, "SELECT * FROM v").await, "7");

    train(&writer, "x = 1").await;
    assert_eq!(plain_cell(&reader, "SELECT predict('m', 1)").await, "true");
    assert_fails(try_rows(&reader, "SELECT * FROM v").await, "changed from Int64 to Boolean");
    assert_eq!(
        std::fs::read_dir(&models).unwrap().map(|file| file.unwrap().file_name()).collect::<Vec<_>>(),
        ["m.bowyer"]
    );

    run(&writer, "DROP MODEL m").await;
    assert_fails(reader.sql("SELECT predict('m', 1)").await, "model 'm' does not exist");
}

#[tokio::test]
async fn an_unchanged_file_is_not_read_again() {
    let folder = tempfile::tempdir().unwrap();
    train(&session(folder.path()), "x * 5").await;
    let reader = session(folder.path());
    assert_eq!(cell(&reader, "SELECT predict('m', 1)").await, "5");

    // Spoil the content, and keep all that the file system tells about the file.
    let path = folder.path().join("m.bowyer");
    let before = path.metadata().unwrap();
    std::fs::write(&path, vec![0; before.len() as usize]).unwrap();
    std::fs::File::options()
        .write(true)
        .open(&path)
        .unwrap()
        .set_modified(before.modified().unwrap())
        .unwrap();
    assert_eq!(cell(&reader, "SELECT predict('m', 1)").await, "5");

    let fresh = session(folder.path());
    assert_fails(try_rows(&fresh, "SELECT predict('m', 1)").await, "m.bowyer");
    run(&fresh, "DROP MODEL m").await;
}

#[tokio::test]
async fn a_query_uses_one_version_throughout() {
    /// Replaces its model after every lookup.
    #[derive(Debug)]
    struct Restless(Vec<Model>, AtomicUsize);

    impl ModelSource for Restless {
        fn current(&self, _: &str) -> bowyer::datafusion::error::Result<Model> {
            Ok(self.0[self.1.fetch_add(1, Ordering::SeqCst) % self.0.len()].clone())
        }
    }

    let trainer = SessionContext::new().with_bowyer();
    let mut versions = Vec::new();
    for label in ["x * 5", "x * 7", "x * 9"] {
        train(&trainer, label).await;
        versions.push(trainer.model("m").await.unwrap());
    }
    let ctx = bowyer::udfs::install(SessionContext::new(), Arc::new(Restless(versions, AtomicUsize::new(0))));
    let query = "SELECT count(DISTINCT p) FROM (SELECT predict('m', 1) AS p UNION ALL SELECT (SELECT predict('m', 1)))";
    assert_eq!(plain_cell(&ctx, query).await, "1");
}

#[tokio::test]
async fn names_cannot_reach_outside_the_store() {
    let folder = tempfile::tempdir().unwrap();
    train(&session(folder.path()), "x * 5").await;
    let ctx = session(&folder.path().join("inner"));
    train(&ctx, "x * 7").await;
    for name in ["../m", "..", "/m", "a/b", "..\\m", "a\nb", ""] {
        assert_fails(
            try_rows(&ctx, &format!("CREATE OR REPLACE MODEL '{name}' FROM MODEL m")).await,
            "cannot name",
        );
        assert_fails(try_rows(&ctx, &format!("DROP MODEL '{name}'")).await, "cannot name");
        assert_fails(try_rows(&ctx, &format!("SELECT predict('{name}', 1)")).await, "cannot name");
    }
    run(&ctx, "CREATE MODEL '%2e%2e%2fm' FROM MODEL m").await;
    assert!(folder.path().join("inner/%2e%2e%2fm.bowyer").exists());
    assert_eq!(cell(&session(folder.path()), "SELECT predict('m', 1)").await, "5");
}

#[tokio::test]
async fn models_travel_through_a_registered_object_store() {
    let bucket = Arc::new(InMemory::new());
    let ctx = SessionContext::new();
    ctx.register_object_store(&url::Url::parse("memory://bucket").unwrap(), Arc::clone(&bucket) as _);
    let ctx = ctx.with_bowyer_config(Config::new().models("memory://bucket/models/")).unwrap();
    train(&ctx, "x * 5").await;

    let script = "EXPORT MODEL m TO 'memory://bucket/out.bin' OPTIONS (format = 'bowyer');
                  CREATE MODEL loaded FROM 'memory://bucket/out.bin';
                  SELECT predict('loaded', 1)";
    assert_eq!(cell(&ctx, script).await, "5");
    let stored = bucket.get(&path::Path::from("models/loaded.bowyer")).await.unwrap().bytes().await.unwrap();
    assert_eq!(stored, ctx.model("m").await.unwrap().to_bytes());

    let described = one_batch(ctx.ml_sql("DESCRIBE MODEL loaded").await.unwrap()).await;
    assert_eq!(described, ctx.model("m").await.unwrap().describe());

    ctx.register_model("third", Model::from_bytes(&stored).unwrap()).await.unwrap();
    let listed = try_rows(&ctx, "SHOW MODELS").await.unwrap();
    assert_eq!(listed.iter().map(|row| &row[0]).collect::<Vec<_>>(), ["loaded", "m", "third"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn two_writers_leave_one_whole_model() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second, reader] = [(); 3].map(|()| session(folder.path()));
    train(&first, "x * 5").await;
    run(&first, "CREATE MODEL five FROM MODEL m").await;
    train(&second, "x * 7000000").await;
    run(&second, "CREATE MODEL seven FROM MODEL m").await;
    for round in 0..20 {
        let (_, _, seen) = tokio::join!(
            run(&first, "CREATE OR REPLACE MODEL m FROM MODEL five"),
            run(&second, "CREATE OR REPLACE MODEL m FROM MODEL seven"),
            cell(&reader, "SELECT predict('m', 1)"),
        );
        assert!(["5", "7000000"].contains(&seen.as_str()), "{seen}");
        assert!(first.model("m").await.unwrap() == second.model("m").await.unwrap());

        let [five, seven] = ["five", "seven"].map(|from| format!("CREATE MODEL n{round} FROM MODEL {from}"));
        let (five, seven) = tokio::join!(try_rows(&first, &five), try_rows(&second, &seven));
        let (winner, refusal) = if five.is_ok() { ("5", seven) } else { ("7000000", five) };
        assert_fails(refusal, "already exists");
        assert_eq!(cell(&reader, &format!("SELECT predict('n{round}', 1)")).await, winner);
    }
}

#[tokio::test]
async fn a_slow_store_does_not_block_the_thread() {
    let bucket = Arc::new(ThrottledStore::new(InMemory::new(), ThrottleConfig::default()));
    let ctx = SessionContext::new();
    ctx.register_object_store(&url::Url::parse("memory://bucket").unwrap(), Arc::clone(&bucket) as _);
    let ctx = ctx.with_bowyer_config(Config::new().models("memory://bucket")).unwrap();
    train(&ctx, "x * 5").await;
    run(&ctx, "CREATE VIEW v AS SELECT predict('m', 1)").await;

    bucket.config_mut(|config| config.wait_get_per_call = Duration::from_secs(20));
    for query in ["SELECT predict('m', 1)", "SELECT * FROM v", "SELECT * FROM trees('m')"] {
        // This runtime has one thread, so the timer can fire only if the query yields it.
        assert!(
            tokio::time::timeout(Duration::from_millis(50), try_rows(&ctx, query)).await.is_err(),
            "{query}"
        );
    }
}
