//! What the stream shows.

use binhouse_model::gtid::Gtid;

use super::Statement;
use super::header::kind;
use crate::cursor::Cursor;

const NO_FOREIGN_KEY_CHECKS: u16 = 0x02;

/// Each transaction is `Begin`, its content, and exactly one of `Commit` and `XaPrepare`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event<'a> {
    /// `committed_at` (microseconds since 1970) and `server_version` (such as 80402) are those of the server that
    /// first ran the transaction, or 0 if it did not record them.
    Begin {
        gtid: Gtid,
        committed_at: u64,
        server_version: u32,
    },
    /// `body` starts after the table id and flags, and has no checksum.
    TableMap {
        id: u64,
        body: &'a [u8],
    },
    Rows(Rows<'a>),
    /// DDL, or DML in statement format. Never transaction control.
    Statement(Statement<'a>),
    /// Some or all of what this transaction has shown was rolled back.
    Undone,
    /// What follows belongs to an XA transaction. If `Commit` ends it, it was committed in one phase.
    XaStart,
    XaPrepare {
        xid: String,
    },
    /// `Commit` follows.
    XaCommit {
        xid: String,
    },
    /// `Commit` follows.
    XaRollback {
        xid: String,
    },
    Commit,
    Heartbeat,
    /// The server lost events. If a transaction is open, `Commit` follows.
    Incident,
    /// Takes the place of `Begin` in a transaction without a GTID.
    Anonymous,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Insert,
    Update,
    /// The after images may hold JSON differences in place of values.
    PartialUpdate,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rows<'a> {
    pub table_id: u64,
    pub change: Change,
    pub checks_foreign_keys: bool,
    /// A bit for each column that the before images hold; empty for an insert.
    pub before_present: &'a [u8],
    /// A bit for each column that the after images hold; empty for a delete.
    pub after_present: &'a [u8],
    /// The row images.
    pub data: &'a [u8],
}

impl Change {
    #[inline]
    pub fn has_before(self) -> bool {
        self != Self::Insert
    }

    #[inline]
    pub fn has_after(self) -> bool {
        self != Self::Delete
    }

    #[inline]
    pub(super) fn of(kind: u8) -> Option<Self> {
        match kind {
            kind::WRITE_ROWS | kind::WRITE_ROWS_V1 => Some(Self::Insert),
            kind::UPDATE_ROWS | kind::UPDATE_ROWS_V1 => Some(Self::Update),
            kind::PARTIAL_UPDATE_ROWS => Some(Self::PartialUpdate),
            kind::DELETE_ROWS | kind::DELETE_ROWS_V1 => Some(Self::Delete),
            _ => None,
        }
    }
}

#[inline]
pub fn parse_table_map(mut body: Cursor<'_>) -> Option<Event<'_>> {
    let (id, _flags) = (body.uint::<6>()?, body.u16()?);
    Some(Event::TableMap { id, body: body.0 })
}

#[inline]
pub fn parse_rows(kind: u8, mut body: Cursor<'_>) -> Option<Rows<'_>> {
    let change = Change::of(kind)?;
    let (table_id, flags) = (body.uint::<6>()?, body.u16()?);
    if kind >= kind::WRITE_ROWS {
        // The length of the extra data counts its own two bytes.
        let extra = body.u16()?.checked_sub(2)?;
        body.take(extra.into())?;
    }
    let bitmap = usize::try_from(body.packed()?).ok()?.div_ceil(8);
    let before_present = body.take(if change == Change::Insert { 0 } else { bitmap })?;
    let after_present = body.take(if change == Change::Delete { 0 } else { bitmap })?;
    let checks_foreign_keys = flags & NO_FOREIGN_KEY_CHECKS == 0;
    Some(Rows { table_id, change, checks_foreign_keys, before_present, after_present, data: body.0 })
}
