//! Row changes on their way into one mirror, held as columns.

use std::sync::Arc;

use binhouse_model::block::{ColumnBuffer, Row, native_block};
use binhouse_model::{DecodeError, Fidelity};

use binhouse_model::literal::mysql_literal;
use binhouse_model::mapping::{Mapped, MirrorType};
use binhouse_model::version::Origin;
use ring::hmac;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::insert::Insert;
use crate::layout::{Layout, MirrorColumn};
use crate::mirror::Mirror;

const fn required(ty: MirrorType) -> Mapped {
    Mapped { ty, nullable: false }
}

pub(crate) const VERSION: Mapped = required(MirrorType::Int { bytes: 8, unsigned: true });
pub(crate) const SIGN: Mapped = required(MirrorType::Int { bytes: 1, unsigned: true });
pub(crate) const KEY: Mapped = required(MirrorType::Int { bytes: 16, unsigned: true });
pub(crate) const METADATA: [(&str, Mapped); 3] = [
    ("_op", required(MirrorType::Label)),
    ("_gtid", required(MirrorType::String)),
    ("_commit_time", required(MirrorType::DateTime64 { digits: 6 })),
];

/// A row of the source, in whatever form it came.
pub trait Image: Copy {
    /// Its values come from a mirror or were converted for one, so they are hashed already.
    const MIRRORED: bool = false;

    /// Converts the value of the layout's column `at`.
    fn convert(&self, at: usize, column: &MirrorColumn, out: &mut ColumnBuffer) -> Result<Fidelity, DecodeError>;
}

impl Image for &Row {
    const MIRRORED: bool = true;

    fn convert(&self, at: usize, _: &MirrorColumn, out: &mut ColumnBuffer) -> Result<Fidelity, DecodeError> {
        out.push_cell(self[at].as_deref());
        Ok(Fidelity::Exact)
    }
}

/// Each image comes with its version.
#[derive(Clone, Copy)]
pub enum RowChange<I> {
    Load(I, u64),
    Insert(I, u64),
    /// `moved`: a column of the layout's identity changed, so the old row needs a tombstone.
    Update {
        before: (I, u64),
        after: (I, u64),
        moved: bool,
    },
    Delete(I, u64),
}

/// The transaction that a change belongs to.
#[derive(Clone, Debug, Default)]
pub struct Commit {
    /// Empty for rows that were read, not streamed.
    pub gtid: String,
    pub micros: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum BlockError {
    #[error("the column {0:?} cannot be read: {1}")]
    Unreadable(String, DecodeError),
    #[error("the key column {0:?} holds a value that ClickHouse cannot tell from another")]
    AmbiguousKey(String),
}

/// Hides a column's values behind HMAC-SHA-256.
#[derive(Clone)]
pub struct Hasher(hmac::Key);

impl Hasher {
    pub fn new(key: &str) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()))
    }

    pub fn digest(&self, value: &[u8]) -> String {
        hex::encode(hmac::sign(&self.0, value))
    }

    /// Strings are hashed as they are and other types as text, so that equal values join whatever their width.
    pub fn digest_cell(&self, column: &MirrorColumn, cell: &[u8]) -> String {
        match Mapped::of(&column.source).plain().ty {
            MirrorType::String => self.digest(cell),
            _ => self.digest(mysql_literal(&column.source.ty, Some(cell)).as_bytes()),
        }
    }

    #[inline(never)]
    fn push<I: Image>(
        &self,
        image: &I,
        at: usize,
        column: &MirrorColumn,
        out: &mut ColumnBuffer,
    ) -> Result<Fidelity, DecodeError> {
        let mapped = Mapped::of(&column.source).plain();
        let mut plain = ColumnBuffer::new(mapped);
        image.convert(at, column, &mut plain)?;
        let digest = plain.cells().next().flatten().map(|cell| self.digest_cell(column, cell));
        out.push_cell(digest.as_ref().map(String::as_bytes));
        Ok(Fidelity::Exact)
    }
}

/// One buffer for each column of a layout.
struct Values(Vec<ColumnBuffer>);

impl Values {
    fn new(layout: &Layout) -> Self {
        Self(layout.columns.iter().map(|column| ColumnBuffer::new(column.mapped())).collect())
    }

    /// Returns how many dates were adjusted. It goes column by column, so that one conversion runs many times over.
    #[inline]
    fn push<I: Image>(&mut self, layout: &Layout, hasher: &Hasher, images: &[I]) -> Result<u64, BlockError> {
        let mut adjusted = 0;
        for (at, (column, out)) in layout.columns.iter().zip(&mut self.0).enumerate() {
            let hashed = column.hashed && !I::MIRRORED;
            for image in images {
                match if hashed { hasher.push(image, at, column, out) } else { image.convert(at, column, out) } {
                    Ok(Fidelity::Exact) => {}
                    Ok(_) if layout.key.contains(&at) => {
                        return Err(BlockError::AmbiguousKey(column.source.name.clone()));
                    }
                    Ok(Fidelity::AdjustedDate) => adjusted += 1,
                    Ok(Fidelity::Lossy) => {}
                    Err(error) => return Err(BlockError::Unreadable(column.source.name.clone(), error)),
                }
            }
        }
        Ok(adjusted)
    }
}

/// The buffers of `METADATA`.
struct Metadata([ColumnBuffer; 3]);

impl Metadata {
    fn new() -> Self {
        Self(METADATA.map(|(_, mapped)| ColumnBuffer::new(mapped)))
    }

    fn push(&mut self, operation: &str, commit: &Commit) {
        let [op, gtid, time] = &mut self.0;
        op.push_cell(Some(operation.as_bytes()));
        gtid.push_cell(Some(commit.gtid.as_bytes()));
        time.push_cell(Some(&commit.micros.to_le_bytes()));
    }
}

/// One row a change, with both images.
struct History {
    before: Values,
    after: Values,
    metadata: Metadata,
    versions: Vec<u64>,
}

pub struct Block {
    layout: Arc<Layout>,
    hasher: Hasher,
    values: Values,
    metadata: Option<Metadata>,
    versions: Vec<u64>,
    deleted: Vec<bool>,
    history: Option<History>,
    pub adjusted_dates: u64,
}

/// A block, ready to be sent.
pub struct Sealed {
    pub mirror: Insert,
    pub history: Option<Insert>,
}

impl Block {
    /// `with_history` is false where another copy of the table writes the history.
    pub fn new(layout: &Arc<Layout>, hasher: &Hasher, with_history: bool) -> Self {
        let history = || History {
            before: Values::new(layout),
            after: Values::new(layout),
            metadata: Metadata::new(),
            versions: Vec::new(),
        };
        Self {
            layout: layout.clone(),
            hasher: hasher.clone(),
            values: Values::new(layout),
            metadata: layout.shape.metadata.then(Metadata::new),
            versions: Vec::new(),
            deleted: Vec::new(),
            history: (with_history && layout.shape.history).then(history),
            adjusted_dates: 0,
        }
    }

    /// After an error the block is unusable.
    #[inline]
    pub fn record<I: Image>(
        &mut self,
        changes: impl IntoIterator<Item = RowChange<I>>,
        commit: &Commit,
    ) -> Result<(), BlockError> {
        let changes = changes.into_iter();
        let mut images = Vec::with_capacity(changes.size_hint().0);
        for change in changes {
            let (operation, before, after, retires) = match change {
                RowChange::Load(image, version) => ("load", None, Some((image, version)), false),
                RowChange::Insert(image, version) => ("insert", None, Some((image, version)), false),
                RowChange::Update { before, after, moved } => ("update", Some(before), Some(after), moved),
                RowChange::Delete(image, version) => ("delete", Some((image, version)), None, true),
            };
            let mut add = |(image, version), deleted| {
                images.push(image);
                self.versions.push(version);
                self.deleted.push(deleted);
                if let Some(metadata) = &mut self.metadata {
                    metadata.push(operation, commit);
                }
            };
            before.filter(|_| retires).into_iter().for_each(|row| add(row, true));
            after.into_iter().for_each(|row| add(row, false));
            if let Some(history) = &mut self.history {
                for (row, values) in [(before, &mut history.before), (after, &mut history.after)] {
                    match row {
                        Some((image, _)) => drop(values.push(&self.layout, &self.hasher, &[image])?),
                        None => values.0.iter_mut().for_each(ColumnBuffer::push_null),
                    }
                }
                history.metadata.push(operation, commit);
                history.versions.extend(after.or(before).map(|(_, version)| version));
            }
        }
        self.adjusted_dates += self.values.push(&self.layout, &self.hasher, &images)?;
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.versions.len()
    }

    pub fn is_empty(&self) -> bool {
        self.versions.is_empty()
    }

    pub fn bytes(&self) -> usize {
        let of = |columns: &[ColumnBuffer]| columns.iter().map(ColumnBuffer::bytes).sum::<usize>();
        let history = |history: &History| of(&history.before.0) + of(&history.after.0) + of(&history.metadata.0);
        let metadata = self.metadata.as_ref().map_or(0, |metadata| of(&metadata.0));
        of(&self.values.0) + metadata + self.history.as_ref().map_or(0, history) + self.len() * 9
    }

    pub fn versions(&self) -> &[u64] {
        &self.versions
    }

    pub fn deleted(&self) -> &[bool] {
        &self.deleted
    }

    /// The rows' values, for the slow paths that compare them.
    pub fn rows(&self) -> Vec<Row> {
        let mut rows = vec![Row::with_capacity(self.values.0.len()); self.len()];
        for column in &self.values.0 {
            rows.iter_mut().zip(column.cells()).for_each(|(row, cell)| row.push(cell.map(<[u8]>::to_vec)));
        }
        rows
    }

    /// For a table without a key, a new `_key` for each row: the hash of its values above a serial number.
    /// A streamed row's serial is its version, so that a replay gives the same key.
    pub fn fresh_keys(&self) -> Vec<u128> {
        let mut hashes = vec![0; self.len()];
        for column in &self.values.0 {
            for (hash, cell) in hashes.iter_mut().zip(column.cells()) {
                *hash = xxh3_64_with_seed(cell.unwrap_or_default(), *hash ^ u64::from(cell.is_none()));
            }
        }
        let serial =
            |version: u64| if version & Origin::MASK == Origin::Streamed as u64 { version } else { fastrand::u64(..) };
        hashes
            .into_iter()
            .zip(&self.versions)
            .map(|(hash, &version)| u128::from(hash) << 64 | u128::from(serial(version)))
            .collect()
    }

    /// `keys` are the rows' `_key`s, if the table has no key.
    pub fn seal(self, mirror: &Mirror, keys: Option<Vec<u128>>) -> Sealed {
        fn column<const N: usize>(mapped: Mapped, values: impl Iterator<Item = [u8; N]>) -> ColumnBuffer {
            let mut column = ColumnBuffer::new(mapped);
            values.for_each(|value| column.push_cell(Some(&value)));
            column
        }
        let version_column = |versions: &[u64]| column(VERSION, versions.iter().map(|version| version.to_le_bytes()));
        let mut columns = self.values.0;
        columns.extend(keys.map(|keys| column(KEY, keys.into_iter().map(u128::to_le_bytes))));
        columns.extend(self.metadata.into_iter().flat_map(|metadata| metadata.0));
        columns.extend([
            version_column(&self.versions),
            column(SIGN, self.deleted.iter().map(|&deleted| [deleted.into()])),
        ]);
        let insert = |plan: crate::insert::Plan, columns, versions| {
            let names: Vec<_> = plan.sent.iter().map(|(name, _)| name.clone()).collect();
            Insert::new(plan, native_block(&names, columns), versions)
        };
        let history = self.history.map(|History { before, after, metadata, versions }| {
            let columns = before.0.into_iter().chain(after.0).chain(metadata.0).chain([version_column(&versions)]);
            insert(mirror.history_plan(), columns.collect(), versions)
        });
        Sealed { mirror: insert(mirror.insert_plan(), columns, self.versions), history }
    }
}
