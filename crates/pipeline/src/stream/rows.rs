//! The hot path: a row event's images go straight into the blocks of its table.

use std::time::Instant;

use binhouse_clickhouse::Block;
use binhouse_mysql::{Change, Rows};

use super::Stream;
use super::images::{Changed, Changes};
use super::route::{Reference, Route};
use crate::cascade::Leads;
use crate::error::Result;
use crate::state::{Tables, Trouble};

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
        let (has_before, has_after) = (rows.change.has_before(), rows.change.has_after());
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
        let references = if self.hides_cascades() { &route.references[..] } else { &[] };
        let Self { scratch, sinks, leads, commit, context, .. } = self;
        let (mut gaps, mut count) = (Gaps { own_rows: data.is_empty(), children: false }, 0);
        let mut changes = Changes::new(map, Rows { data, ..rows }, self.offset, scratch);
        while let Some(few) = changes.next_few()? {
            count += few.len() as u64;
            for &sink in &route.sinks {
                let sink = &mut sinks[sink];
                let layout = &sink.mirror.layout;
                if complete {
                    let new = || Block::new(layout, &context.hasher, sink.with_history);
                    let block = sink.block.get_or_insert_with(new);
                    block.record(few.clone().map(|changed| changed.in_mirror(layout)), commit)?;
                } else {
                    for key in few.clone().flat_map(|changed| changed.keys(layout)) {
                        key.map_or_else(|| gaps.own_rows = true, |key| leads.add_key(&sink.table, key));
                    }
                }
            }
            for changed in few {
                for reference in references {
                    gaps.children |= reference.note(changed, rows.checks_foreign_keys, leads).is_none();
                }
            }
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

impl Reference {
    /// Notes what a parent's change may have done to its children. None if that cannot be told.
    fn note(&self, changed: Changed, checked: bool, leads: &mut Leads) -> Option<()> {
        let (edge, columns) = (&self.edge, || self.columns.iter().copied());
        let overwrites = edge.parent_is_child && leads.has_cascades();
        if overwrites && edge.chained {
            return None;
        }
        let (old, new) = match (&changed.before(), &changed.after()) {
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
