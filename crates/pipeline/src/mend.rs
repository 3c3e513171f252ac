//! Reading single rows on both sides, and making the mirror's equal to the source's.
//!
//! Rows are mended only when all that the stream has read is in the mirror, and are stamped just above that offset.
//! So they outbid every earlier change, and lose to every later one.

use std::collections::BTreeMap;

use binhouse_clickhouse::{Block, Commit, Layout, Mirror, RowChange, StoredRow};
use binhouse_model::block::Row;
use binhouse_model::schema::TableName;
use binhouse_model::version::{Offset, Origin};

use crate::context::Context;
use crate::error::Result;
use crate::source::{RowReader, SCAN_TIMEOUT, holds_one_of};
use crate::state::Trouble;
use crate::write::{Delivery, Writer};

/// MySQL plans a longer list as a scan of the whole table.
const MOST_KEYS: usize = 5_000;
const BYTES_AT_ONCE: usize = 4 << 20;

/// What each side holds under one key. In a table without a key, the key is the whole row.
#[derive(Debug, Default)]
pub(crate) struct Pair {
    pub source: Vec<Row>,
    /// Tombstones too, and one for each place in the sort order that the key has had.
    pub mirror: Vec<StoredRow>,
}

impl Pair {
    pub fn live(&self) -> impl Iterator<Item = &Row> {
        self.mirror.iter().filter(|row| row.live).map(|row| &row.values)
    }

    pub fn newest_version(&self) -> u64 {
        self.mirror.iter().map(|row| row.version).max().unwrap_or_default()
    }

    /// Whether the two sides agree on these columns.
    pub fn agrees(&self, columns: &[usize]) -> bool {
        self.live().count() == self.source.len() && self.live().zip(&self.source).all(|(a, b)| same(columns, a, b))
    }
}

pub(crate) fn pick(columns: &[usize], row: &Row) -> Row {
    columns.iter().map(|&at| row[at].clone()).collect()
}

fn same(columns: &[usize], a: &Row, b: &Row) -> bool {
    columns.iter().all(|&at| a[at] == b[at])
}

/// Some rows of a table, as both sides hold them.
#[derive(Default)]
pub(crate) struct Sample {
    pub pairs: BTreeMap<Row, Pair>,
    bytes: usize,
}

impl Sample {
    pub async fn read_source(context: &Context, table: &TableName, mirror: &Mirror, condition: &str) -> Result<Self> {
        let mut block = Block::new(&mirror.layout, &context.hasher, false);
        let mut connection = context.source.connection().await?;
        connection.set_timeout(SCAN_TIMEOUT);
        let mut reader = RowReader::open(&context.source, &mut connection, table, &mirror.layout, condition).await?;
        reader.fill(&mut block, 0, &Commit::default(), usize::MAX).await?;
        let mut sample = Self { bytes: block.bytes(), ..Self::default() };
        for row in block.rows() {
            sample.pair(&mirror.layout, &row).source.push(row);
        }
        Ok(sample)
    }

    pub async fn read_source_keys(context: &Context, table: &TableName, mirror: &Mirror, keys: &[Row]) -> Result<Self> {
        let mut sample =
            Self::read_source(context, table, mirror, &holds_one_of(&mirror.layout, &mirror.layout.key, keys)).await?;
        for key in keys {
            sample.pairs.entry(key.clone()).or_default();
        }
        Ok(sample)
    }

    pub async fn read_mirror(&mut self, context: &Context, mirror: &Mirror, condition: &str) -> Result<()> {
        for row in mirror.stored_rows(&context.target, condition).await? {
            self.bytes += row.values.iter().flatten().map(Vec::len).sum::<usize>();
            self.pair(&mirror.layout, &row.values).mirror.push(row);
        }
        Ok(())
    }

    /// The source may have spelled a key otherwise than it was asked for, so these are the keys to look up.
    pub async fn read_mirror_keys(&mut self, context: &Context, mirror: &Mirror) -> Result<()> {
        let keys: Vec<_> = self.pairs.keys().cloned().collect();
        self.read_mirror(context, mirror, &mirror.layout.has_key_in(&keys)).await
    }

    fn pair(&mut self, layout: &Layout, row: &Row) -> &mut Pair {
        self.pairs.entry(if layout.is_keyless() { row.clone() } else { pick(&layout.key, row) }).or_default()
    }
}

/// Cuts a list of keys into portions whose rows fit in memory, learning their size as it goes.
pub(crate) struct Portions<'a> {
    rest: &'a [Row],
    size: usize,
}

impl<'a> Portions<'a> {
    pub fn new(keys: &'a [Row]) -> Self {
        Self { rest: keys, size: 64 }
    }

    pub fn next(&mut self) -> Option<&'a [Row]> {
        self.rest.split_off(..self.size.min(self.rest.len())).filter(|portion| !portion.is_empty())
    }

    pub fn learn(&mut self, sample: &Sample) {
        self.size = (BYTES_AT_ONCE * sample.pairs.len() / sample.bytes.max(1)).clamp(1, MOST_KEYS);
    }
}

/// Where the stream stands while rows are mended.
#[derive(Clone)]
pub(crate) struct Stamp {
    pub offset: Offset,
    pub commit: Commit,
}

pub(crate) struct Mender<'a> {
    pub writer: &'a Writer,
    pub table: &'a TableName,
    pub mirror: &'a Mirror,
    pub stamp: &'a Stamp,
}

impl Mender<'_> {
    /// Reads the rows with these keys again. `seen` gets each pair, and whether it was changed.
    pub async fn mend_keys(&self, keys: &[Row], mut seen: impl FnMut(&Pair, bool)) -> Result<Vec<Trouble>> {
        let (context, layout) = (&*self.writer.context, &self.mirror.layout);
        let (retired, mended) = self.versions();
        let (all, mut troubles, mut portions) = (layout.all_columns(), Vec::new(), Portions::new(keys));
        while let Some(keys) = portions.next() {
            let mut sample = Sample::read_source_keys(context, self.table, self.mirror, keys).await?;
            sample.read_mirror_keys(context, self.mirror).await?;
            portions.learn(&sample);
            let mut block = Block::new(layout, &context.hasher, true);
            for pair in sample.pairs.values() {
                let differs = !pair.agrees(&all);
                seen(pair, differs);
                if !differs {
                    continue;
                }
                let mut stale = pair.live();
                if let Some(after) = pair.source.first() {
                    let change = stale.next().map_or(RowChange::Insert(after, mended), |before| RowChange::Update {
                        moved: !same(&layout.identity, before, after),
                        before: (before, retired),
                        after: (after, mended),
                    });
                    block.record([change], &self.stamp.commit)?;
                }
                block.record(stale.map(|row| RowChange::Delete(row, retired)), &self.stamp.commit)?;
            }
            troubles.extend(self.writer.write(self.table, self.mirror, block, Delivery::AtLeastOnce).await?);
        }
        Ok(troubles)
    }

    /// In a table without a key, adds or retires so many copies of each row.
    pub async fn mend_counts(&self, shortfalls: &[(Row, i64)]) -> Result<Vec<Trouble>> {
        let (retired, mended) = self.versions();
        let mut block = Block::new(&self.mirror.layout, &self.writer.context.hasher, true);
        for (row, short) in shortfalls {
            let change = if *short > 0 { RowChange::Insert(row, mended) } else { RowChange::Delete(row, retired) };
            block.record(std::iter::repeat_n(change, short.unsigned_abs() as usize), &self.stamp.commit)?;
        }
        self.writer.write(self.table, self.mirror, block, Delivery::AtLeastOnce).await
    }

    fn versions(&self) -> (u64, u64) {
        (self.stamp.offset.version(Origin::Retired), self.stamp.offset.version(Origin::Mended))
    }
}
