//! Installs file tables in a session.

use std::sync::Arc;

use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, DynamicFileSchemaProvider, SchemaProvider, UrlTableFactory,
};
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::SessionContext;
use object_store::ObjectStore;
use url::Url;

use super::factory::{ExternalTables, LocationTables};
use super::format::Format;
use super::stores::find_or_connect;

/// Makes files, globs, folders and `s3://` URLs tables in `ctx`, and has every scan list its files anew.
pub fn enable(ctx: &SessionContext) {
    let mut runtime = RuntimeEnvBuilder::from_runtime_env(&ctx.runtime_env()).with_object_list_cache_limit(0);
    runtime.object_store_registry = Arc::new(OnDemand(runtime.object_store_registry));
    let mut state = SessionStateBuilder::new_from_existing(ctx.state())
        .with_session_id(ctx.session_id())
        .with_runtime_env(runtime.build_arc().expect("only a new disk manager can fail"))
        .build();

    let factories = state.table_factories_mut();
    for format in [Format::Parquet, Format::Csv, Format::Json, Format::Arrow, Format::Libsvm] {
        factories.insert(format.name().into(), Arc::new(ExternalTables(format)));
    }
    factories.insert("NDJSON".into(), Arc::new(ExternalTables(Format::Json)));

    // The catalog outlives `ctx` if a new context is built from its state.
    let (live, initial) = (ctx.state_weak_ref(), state.clone());
    let tables = LocationTables {
        state: Box::new(move || live.upgrade().map_or_else(|| initial.clone(), |state| state.read().clone())),
        known: Arc::default(),
    };
    let catalogs = WithLocations { inner: Arc::clone(state.catalog_list()), tables: Arc::new(tables) };
    state.register_catalog_list(Arc::new(catalogs));
    *ctx.state_ref().write() = state;
}

/// Connects to a bucket when it is first named.
#[derive(Debug)]
struct OnDemand(Arc<dyn ObjectStoreRegistry>);

impl ObjectStoreRegistry for OnDemand {
    fn register_store(&self, url: &Url, store: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        self.0.register_store(url, store)
    }

    fn deregister_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        self.0.deregister_store(url)
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        find_or_connect(self.0.as_ref(), url)
    }
}

/// Catalogs whose schemas also know locations. DataFusion's `DynamicFileCatalog` cannot `DROP SCHEMA`.
#[derive(Debug)]
struct WithLocations<T> {
    inner: T,
    tables: Arc<dyn UrlTableFactory>,
}

impl CatalogProviderList for WithLocations<Arc<dyn CatalogProviderList>> {
    fn register_catalog(
        &self,
        name: String,
        catalog: Arc<dyn CatalogProvider>,
    ) -> Option<Arc<dyn CatalogProvider>> {
        self.inner.register_catalog(name, catalog)
    }

    fn catalog_names(&self) -> Vec<String> {
        self.inner.catalog_names()
    }

    fn catalog(&self, name: &str) -> Option<Arc<dyn CatalogProvider>> {
        Some(Arc::new(WithLocations { inner: self.inner.catalog(name)?, tables: Arc::clone(&self.tables) }))
    }
}

impl CatalogProvider for WithLocations<Arc<dyn CatalogProvider>> {
    fn schema_names(&self) -> Vec<String> {
        self.inner.schema_names()
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        Some(Arc::new(DynamicFileSchemaProvider::new(self.inner.schema(name)?, Arc::clone(&self.tables))))
    }

    fn register_schema(
        &self,
        name: &str,
        schema: Arc<dyn SchemaProvider>,
    ) -> Result<Option<Arc<dyn SchemaProvider>>> {
        self.inner.register_schema(name, schema)
    }

    fn deregister_schema(&self, name: &str, cascade: bool) -> Result<Option<Arc<dyn SchemaProvider>>> {
        self.inner.deregister_schema(name, cascade)
    }
}
