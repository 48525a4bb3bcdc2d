//! What the pages and the API show. Everything here only reads.
//!
//! A page and its JSON are made from the same value, and the field names of these types are those
//! of `/api/v1`. Differences and noise are fractions.

mod branch;
mod catalog;
mod change;
mod metrics;
mod queue;
pub mod subject;
mod trend;
mod trends;
pub mod waivers;

pub use branch::{Benchmark, Branch, Order, Selection, Sort};
pub use catalog::{Catalog, OpenPull, Repository};
pub use metrics::MetricsReport;
pub use queue::{Job, Queue, QueueReport};
pub use trend::{Run, Trend, benchmark_id};
pub use trends::Trends;

/// The records that this service may read.
type QueryState = crate::state::State<crate::state::service::Query>;
