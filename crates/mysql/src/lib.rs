//! A small MySQL client: text queries and the binlog, both read in place from one reused buffer.

mod binlog;
mod connection;
mod cursor;
mod error;
mod login;
mod packets;
mod quote;
mod result_set;
mod server;
mod source;
mod tls;
mod wire;

pub use binlog::{Binlog, Change, Event, LogPosition, Rows, Statement};
pub use connection::Connection;
pub use error::{Error, Refusal, Result};
pub use quote::{quote_name, quote_table, quote_text};
pub use result_set::{Next, ResultColumn, ResultSet, TextRows};
pub use source::{Host, InvalidSource, Source};
pub use tls::{SslMode, Tls};

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
