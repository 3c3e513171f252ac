//! Sending batches off while the stream reads on, and saving how far they got.

use std::time::{Duration, Instant};

use binhouse_clickhouse::Record;
use binhouse_model::schema::TableName;
use jiff::Timestamp;
use tokio_util::task::AbortOnDropHandle;

use super::{Session, outcome};
use crate::cascade::Aftermath;
use crate::error::Result;
use crate::metrics::BUFFERED_BYTES;
use crate::state::{Checkpoint, Contents, Table, Trouble};
use crate::write::{Batch, Flushed, Mark};

const SAVE_EVERY: Duration = Duration::from_millis(250);
/// An idle pipeline saves only to show that it is fresh.
const IDLE_SAVE_EVERY: Duration = Duration::from_secs(10);

impl Session {
    /// A batch may run a little over, so that it can end with its transaction.
    pub(super) fn is_full(&self) -> bool {
        let limit = self.context.settings.tuning.batch_bytes();
        self.stream.bytes() >= if self.stream.is_between_transactions() { limit } else { limit + limit / 8 }
    }

    /// Sends the batch if it is due. Otherwise returns when it will be.
    pub(super) fn start_flush(&mut self, now: Instant) -> Option<Instant> {
        if self.frontier.is_busy() {
            return None;
        }
        while self.stream.is_between_transactions()
            && let Some((_, leads)) = self.echoes.pop_front_if(|(horizon, _)| *horizon <= self.stream.cursor.log)
        {
            self.stream.follow_up(leads);
        }
        if let Some(since) = self.stream.waiting_since().filter(|_| !self.is_full()) {
            let log_end = self.writer.lease.pulse().log_end.max(self.backlog_end);
            let behind = self.stream.cursor.log < log_end || !self.stream.is_between_transactions();
            let due = self.pacer.due(since, behind);
            // Leads alone cannot leave before their transaction ends.
            if self.stream.bytes() == 0 {
                return None;
            } else if due > now {
                return Some(due);
            }
        } else if self.stream.cursor.log == self.frontier.durable().log && !self.is_full() {
            return None;
        }
        let cut = self.stream.cut(&self.tables);
        self.depart(cut, now);
        None
    }

    fn depart(&mut self, (batch, boundary): (Batch, Option<Mark>), now: Instant) {
        self.frontier.depart(boundary);
        if batch.is_empty() {
            return self.flushed(Flushed::default());
        }
        self.pacer.spend(batch.blocks.len(), now);
        metrics::gauge!(BUFFERED_BYTES)
            .set(batch.blocks.iter().map(|outgoing| outgoing.block.bytes()).sum::<usize>() as f64);
        self.flush = Some(AbortOnDropHandle::new(tokio::spawn(batch.flush(self.writer.clone()))));
    }

    pub(super) fn flushed(&mut self, Flushed { written, aftermath }: Flushed) {
        let was_behind = self.frontier.durable().log < self.backlog_end;
        self.frontier.arrive();
        for (name, mirror, troubles) in written {
            self.wrote(&name, &mirror, troubles);
        }
        if let Some(aftermath) = aftermath {
            self.mended(aftermath);
        }
        let durable = self.frontier.durable();
        self.progress.send_replace(durable.position.clone());
        if was_behind && durable.log >= self.backlog_end {
            for name in self.writer.end_replay() {
                self.tables
                    .suffer(&name, Trouble::Doubt("it holds rows that the replay of the binlog did not bring".into()));
            }
            self.chores.hasten();
        }
    }

    /// What befell a mirror that has been given up since does not matter.
    pub(super) fn wrote(&mut self, name: &TableName, mirror: &str, troubles: Vec<Trouble>) {
        let Some(table) = self.tables.get(name).filter(|table| table.sinks().any(|sink| sink.id == mirror)) else {
            return;
        };
        if table.contents == Contents::Unknown && table.shadow.is_none() && troubles.is_empty() {
            self.tables.edit(name).contents = Contents::Filled;
        }
        for trouble in troubles {
            self.tables.suffer(name, trouble);
        }
    }

    pub(super) fn mended(&mut self, Aftermath { troubles, read, horizon, echo }: Aftermath) {
        for (name, trouble) in troubles {
            self.tables.suffer(&name, trouble);
        }
        if horizon > self.frontier.durable().log {
            for name in read {
                self.tables.work(&name).into_iter().for_each(|work| work.mended_to = horizon);
            }
            self.echoes.extend((!echo.is_empty()).then_some((horizon, echo)));
        }
    }

    /// Writes all that was read up to the last boundary. Nothing may have been read since.
    pub(super) async fn pause(&mut self) -> Result<()> {
        self.await_flush().await?;
        let cut = self.stream.cut_at_boundary(&self.tables);
        self.depart(cut, Instant::now());
        self.await_flush().await?;
        self.chores.pauses += 1;
        // DDL follows, and must not come from a writer that has been replaced.
        self.writer.lease.check()
    }

    async fn await_flush(&mut self) -> Result<()> {
        if self.flush.is_some() {
            let flushed = outcome(&mut self.flush).await?;
            self.flushed(flushed);
        }
        Ok(())
    }

    pub(super) async fn pause_and_save(&mut self) -> Result<()> {
        self.pause().await?;
        self.save_now().await
    }

    /// Writes and saves what can be, wherever the stream stands.
    pub(super) async fn part(&mut self) -> Result<()> {
        // A flush that failed never arrives, and nothing after it may.
        if self.frontier.is_busy() && self.flush.is_none() {
            return Ok(());
        }
        self.await_flush().await?;
        let cut = self.stream.cut(&self.tables);
        self.depart(cut, Instant::now());
        self.await_flush().await?;
        self.save_now().await
    }

    /// Starts a save if one is due. Otherwise returns when one will be.
    pub(super) fn start_save(&mut self, now: Instant) -> Option<Instant> {
        let (saved, at) = self.saved.as_ref().filter(|_| self.save.is_none())?;
        let changed = saved.position.offset != self.frontier.durable().position.offset
            || self.tables.has_changes()
            || !self.done_requests.is_empty();
        let due = *at + if changed { SAVE_EVERY } else { IDLE_SAVE_EVERY };
        if due > now {
            return Some(due);
        }
        let (records, writer, store) = (self.records(), self.writer.clone(), self.store.clone());
        self.save = Some(AbortOnDropHandle::new(tokio::spawn(async move { writer.save(&store, &records).await })));
        None
    }

    pub(super) async fn save_now(&mut self) -> Result<()> {
        if self.save.is_some() {
            outcome(&mut self.save).await?;
        }
        let records = self.records();
        self.writer.save(&self.store, &records).await
    }

    fn records(&mut self) -> Vec<Record> {
        self.refresh();
        let durable = self.frontier.durable();
        let echoing = !self.echoes.is_empty() || self.stream.has_leads();
        let reads_ahead = |table: &Table| table.work.mended_to > durable.log || table.reads_ahead && echoing;
        for name in self.tables.names(|table| table.reads_ahead != reads_ahead(table)) {
            self.tables.edit(&name).reads_ahead ^= true;
        }
        let settled = self.tables.iter().all(Table::is_settled);
        let checkpoint = Checkpoint::new(
            durable.position.clone(),
            self.tables.all_fresh_at(),
            settled,
            self.tables.stopped().count(),
        );
        let records =
            self.journal.records(&checkpoint, &mut self.tables, &self.privacy, std::mem::take(&mut self.done_requests));
        self.saved = Some((checkpoint, Instant::now()));
        records
    }

    /// Works out up to when the mirror is current. That stands still while ClickHouse cannot be seen.
    pub(super) fn refresh(&mut self) {
        let (durable, pulse) = (self.frontier.durable(), self.writer.lease.pulse());
        // A first position, or a replica's own write, is newer than what the replica holds of its primary.
        let committed = Timestamp::from_microsecond(durable.position.committed_at as i64).ok();
        let committed = committed.min(pulse.replication.fresh_at(Timestamp::now()));
        let level = pulse.fresh_at.filter(|_| durable.log >= pulse.log_end);
        if self.writer.health.0.borrow().problem.is_none() {
            self.tables.fresh_at = self.tables.fresh_at.max(committed).max(level);
        }
    }
}
