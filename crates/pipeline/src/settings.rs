//! Everything that a user decides about one pipeline.

use std::time::Duration;

use binhouse_clickhouse::Target;
use binhouse_mysql::Source;

use crate::rules::Rules;

#[derive(Clone)]
pub struct Settings {
    /// State is kept under this name.
    pub name: String,
    /// Tells this server from others that write into the same tables; it starts their `_source`.
    pub shard: Option<String>,
    pub source: Source,
    pub target: Target,
    pub rules: Rules,
    /// The key of hashed columns.
    pub hash_key: Option<String>,
    pub tuning: Tuning,
}

#[derive(Clone, Debug)]
pub struct Tuning {
    /// Bytes that buffered rows may take, for the stream and the load together.
    pub memory: usize,
    /// The longest that a change is held back to make batches larger.
    pub flush_delay: Duration,
    pub concurrent_inserts: usize,
    /// A fixed chunk size; by default chunks are sized by bytes and time.
    pub chunk_rows: Option<u64>,
    /// Connections that read tables at the same time.
    pub load_connections: usize,
    pub load_rows_per_second: Option<u64>,
    /// Reads of tables pause while the source runs more statements than this.
    pub busy_threads: u64,
    /// Reads of tables pause while a source that is a replica is further behind than this.
    pub busy_replica_lag: Duration,
    /// The share of one source connection's time that background verification may take; 0 turns it off.
    pub reconcile_share: f64,
}

/// The stream and the load each take a third of `memory`. Every block becomes a part, so larger ones spare merges.
impl Tuning {
    /// The size of a batch of changes. One is gathered while one is sent.
    pub(crate) fn batch_bytes(&self) -> usize {
        self.memory / 6
    }

    /// The size of a block of loaded rows. Each connection fills one.
    pub(crate) fn block_bytes(&self) -> usize {
        self.memory / 3 / self.load_connections.max(1)
    }
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            memory: 256 << 20,
            flush_delay: Duration::from_secs(5),
            concurrent_inserts: 4,
            chunk_rows: None,
            load_connections: 4,
            load_rows_per_second: None,
            busy_threads: 64,
            busy_replica_lag: Duration::from_mins(1),
            reconcile_share: 0.04,
        }
    }
}
