//! A self-hosted GitHub App that benchmarks each pull request on a team's own GPUs.
//!
//! The product is the `benchwarden` binary. This library exists only to be that binary, and
//! [`main`] is all of its interface. `docs/architecture.md` maps the modules.

mod cli;
mod clock;
mod config;
mod engine;
mod error;
mod exchange;
mod formats;
mod github;
mod launch;
mod mail;
mod model;
mod plan;
mod protocol;
mod report;
mod runner;
mod server;
mod store;
mod tool;
mod trend;
mod verdict;

pub use cli::main;
