//! Fits a model to a DataFrame, and scores held-out rows with it. Run from the repository's root.

use bowyer::prelude::*;

/// Predicts incomes in the census data.
#[tokio::main]
pub async fn main() -> bowyer::Result<()> {
    let ctx = SessionContext::new().with_bowyer();
    let train = ctx.read_parquet("testdata/adult_train.parquet", Default::default()).await?;
    let test = ctx.read_parquet("testdata/adult_test.parquet", Default::default()).await?;

    let model = Gbdt::new().label("income").positive_class(">50K").n_estimators(100).fit(train).await?;

    ctx.register_table("scored", model.transform(test)?.into_view())?;
    ctx.sql("SELECT age, occupation, income, prediction, probability FROM scored LIMIT 5")
        .await?
        .show()
        .await?;
    ctx.sql("SELECT roc_auc(income = '>50K', probability) AS auc FROM scored").await?.show().await?;
    Ok(())
}
