//! The hot path: a row event's images go straight into the blocks of its table.

use std::time::Instant;

use binhouse_clickhouse::{Block, Image, Layout, MirrorColumn, RowChange};
use binhouse_model::block::{ColumnBuffer, Row};
use binhouse_model::image::Cell;
use binhouse_model::mapping::Mapped;
use binhouse_model::table_map::TableMap;
use binhouse_model::version::Origin;
use binhouse_model::{DecodeError, Fidelity};
use binhouse_mysql::{Change, Rows};

use super::Stream;
use super::route::{Reference, Route};
use crate::cascade::Leads;
use crate::error::Result;
use crate::state::{Tables, Trouble};

/// So many rows, with their cells, stay in the processor's cache.
const ROWS_AT_ONCE: usize = 128;

/// The cells of the images before and after some changes. The buffers are used again and again.
#[derive(Default)]
pub(super) struct Scratch(Vec<[Vec<Cell>; 2]>);

impl Scratch {
    /// Finds the cells of the next few changes, and moves `at` past them.
    fn split(&mut self, map: &TableMap, rows: Rows<'_>, at: &mut usize) -> Result<&[[Vec<Cell>; 2]], DecodeError> {
        let mut count = 0;
        while *at < rows.data.len() && count < ROWS_AT_ONCE {
            if count == self.0.len() {
                self.0.push(Default::default());
            }
            let (start, [before, after]) = (*at, &mut self.0[count]);
            if rows.change != Change::Insert {
                *at = map.split(rows.data, *at, rows.before_present, before)?;
            }
            if rows.change != Change::Delete {
                *at = map.split(rows.data, *at, rows.after_present, after)?;
            }
            if *at == start {
                return Err(DecodeError::Truncated);
            }
            count += 1;
        }
        Ok(&self.0[..count])
    }
}

#[derive(Clone, Copy)]
struct RowImage<'a> {
    map: &'a TableMap,
    data: &'a [u8],
    cells: &'a [Cell],
}

impl Image for RowImage<'_> {
    #[inline]
    fn convert(&self, _: usize, column: &MirrorColumn, out: &mut ColumnBuffer) -> Result<Fidelity, DecodeError> {
        self.map.push(column.at, self.cells[column.at].bytes(self.data), out)
    }
}

impl RowImage<'_> {
    /// Bytes are compared, so `abc` to `ABC` is a change.
    #[inline]
    fn differs(&self, after: &Self, at: usize) -> bool {
        !after.cells[at].is_absent()
            && (self.cells[at].is_absent() || self.cells[at].bytes(self.data) != after.cells[at].bytes(after.data))
    }

    /// These columns' values, each taken from `earlier` if this image leaves it out. None if both do.
    fn values(&self, earlier: Option<&Self>, columns: impl Iterator<Item = usize>) -> Option<Row> {
        let value = |at: usize| {
            let cell = [Some(self), earlier]
                .into_iter()
                .flatten()
                .map(|image| image.cells[at])
                .find(|cell| !cell.is_absent())?;
            let mut buffer = ColumnBuffer::new(Mapped::of(&self.map.columns[at]).plain());
            self.map.push(at, cell.bytes(self.data), &mut buffer).ok()?;
            buffer.cells().next().map(|cell| cell.map(<[u8]>::to_vec))
        };
        columns.map(value).collect()
    }
}

/// What could not be followed row by row.
#[derive(Default)]
struct Gaps {
    own_rows: bool,
    children: bool,
}

impl Stream {
    pub(super) fn decode(&mut self, rows: Rows<'_>, tables: &mut Tables) {
        let Some(route) = self.mappings.get_mut(&rows.table_id).and_then(|mapping| mapping.route.take()) else {
            return;
        };
        let name = &route.map.name;
        match self.decode_images(&route, rows) {
            Ok(gaps) => {
                if gaps.own_rows || route.races_load {
                    let cause = if gaps.own_rows {
                        "rows were logged without their key"
                    } else {
                        "it has no key, and changed during its load"
                    };
                    tables.suffer(name, Trouble::Doubt(cause.into()));
                }
                if gaps.children {
                    let children: Vec<_> =
                        route.references.iter().map(|reference| reference.edge.child.clone()).collect();
                    self.doubt_with_descendants(
                        &children,
                        "a foreign key may have changed rows that cannot be traced",
                        tables,
                    );
                }
            }
            Err(error) => {
                route.sinks.iter().for_each(|&sink| self.sinks[sink].block = None);
                tables.suffer(name, Trouble::Failed(error));
                self.doubt_with_descendants(std::slice::from_ref(name), "a parent's rows cannot be read", tables);
            }
        }
        if let Some(mapping) = self.mappings.get_mut(&rows.table_id) {
            mapping.route = Some(route);
        }
    }

    fn decode_images(&mut self, route: &Route, rows: Rows<'_>) -> Result<Gaps> {
        let map = &route.map;
        let (has_before, has_after) = (rows.change != Change::Insert, rows.change != Change::Delete);
        let complete = (!has_before || map.is_complete(rows.before_present))
            && (!has_after || map.is_complete(rows.after_present));
        let mut completed = Vec::new();
        let data = match rows.change {
            Change::PartialUpdate if !complete => return Ok(Gaps { own_rows: true, children: true }),
            Change::PartialUpdate => {
                map.complete_partial_update(rows.data, rows.before_present, rows.after_present, &mut completed)?;
                &completed
            }
            _ => rows.data,
        };
        if route.needs_gtid && self.commit.gtid.is_empty() {
            self.commit.gtid = self.gtid().map(|gtid| gtid.to_string()).unwrap_or_default();
        }
        let cascades = !route.references.is_empty() && self.hides_cascades();
        let Self { scratch, sinks, leads, commit, context, .. } = self;
        let (mut gaps, mut at, mut count) = (Gaps { own_rows: data.is_empty(), children: false }, 0, 0);
        // Each image takes the next offset.
        let (first, images_per_change) = (self.offset, u64::from(has_before) + u64::from(has_after));
        let version = |image: u64| first.plus(image).version(Origin::Streamed);
        while at < data.len() {
            let split = scratch.split(map, Rows { data, ..rows }, &mut at)?;
            let images = split.iter().map(|[before, after]| {
                let image = |cells| RowImage { map, data, cells };
                (has_before.then(|| image(before)), has_after.then(|| image(after)))
            });
            for &sink in &route.sinks {
                let sink = &mut sinks[sink];
                let layout = &sink.mirror.layout;
                if !complete {
                    for key in images.clone().flat_map(|(before, after)| keys(layout, before, after)) {
                        key.map_or_else(|| gaps.own_rows = true, |key| leads.add_key(&sink.table, key));
                    }
                    continue;
                }
                let changes = images.clone().zip(count + 1..).filter_map(|((before, after), number)| {
                    let last = number * images_per_change;
                    Some(match (before, after) {
                        (Some(before), Some(after)) => RowChange::Update {
                            before: (before, version(last - 1)),
                            after: (after, version(last)),
                            moved: layout.is_keyless()
                                || layout.identity.iter().any(|&at| before.differs(&after, layout.columns[at].at)),
                        },
                        (Some(before), None) => RowChange::Delete(before, version(last)),
                        (None, after) => RowChange::Insert(after?, version(last)),
                    })
                });
                sink.block
                    .get_or_insert_with(|| Block::new(layout, &context.hasher, sink.with_history))
                    .record(changes, commit)?;
            }
            if cascades {
                for (before, after) in images {
                    for reference in &route.references {
                        gaps.children |=
                            reference.note(before.as_ref(), after.as_ref(), rows.checks_foreign_keys, leads).is_none();
                    }
                }
            }
            count += split.len() as u64;
        }
        if let Some(counters) = &route.counters {
            counters[usize::from(has_before) + usize::from(!has_after)].increment(count);
            self.changes += count;
        }
        self.weigh(route);
        Ok(gaps)
    }

    /// Counts what a route's blocks have gained.
    fn weigh(&mut self, route: &Route) {
        for &sink in &route.sinks {
            let sink = &mut self.sinks[sink];
            let bytes = sink.block.as_ref().map_or(0, Block::bytes);
            self.bytes += bytes.saturating_sub(std::mem::replace(&mut sink.counted, bytes));
        }
        if self.since.is_none() && (self.bytes > 0 || !self.leads.is_empty()) {
            self.since = Some(Instant::now());
        }
    }
}

/// The key of each image of a change that was logged in part. None where it was left out.
fn keys(
    layout: &Layout,
    before: Option<RowImage>,
    after: Option<RowImage>,
) -> impl Iterator<Item = Option<Row>> + use<> {
    let columns = || layout.key.iter().map(|&at| layout.columns[at].at);
    let keys = [
        before.map(|before| before.values(None, columns())),
        after.map(|after| after.values(before.as_ref(), columns())),
    ];
    keys.into_iter().flatten().map(|key| key.filter(|key| !key.is_empty()))
}

impl Reference {
    /// Notes what a parent's change may have done to its children. None if that cannot be told.
    fn note(
        &self,
        before: Option<&RowImage>,
        after: Option<&RowImage>,
        checked: bool,
        leads: &mut Leads,
    ) -> Option<()> {
        let (edge, columns) = (&self.edge, || self.columns.iter().copied());
        let overwrites = edge.parent_is_child && leads.has_cascades();
        if overwrites && edge.chained {
            return None;
        }
        let (old, new) = match (before, after) {
            (Some(before), None) if checked && edge.on_delete => (Some(before.values(None, columns())?), None),
            (Some(before), Some(after)) if columns().any(|at| before.differs(after, at)) => {
                let new = after.values(Some(before), columns())?;
                if overwrites {
                    leads.add_values(edge, &self.types, Some(new.clone()), None);
                }
                if checked && edge.on_update {
                    (Some(before.values(None, columns())?), Some(new))
                } else {
                    (None, None)
                }
            }
            (None, Some(after)) if overwrites => (Some(after.values(None, columns())?), None),
            _ => (None, None),
        };
        leads.add_values(edge, &self.types, old, new);
        Some(())
    }
}
