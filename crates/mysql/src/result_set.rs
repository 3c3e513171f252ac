//! A text-protocol result, read a few rows at a time from the connection's buffer.

use binhouse_model::block::ROWS_AT_ONCE;

use crate::cursor::Cursor;
use crate::wire::Wire;
use crate::{Connection, Error, Result};

const NULL: u8 = 0xfb;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResultColumn {
    pub name: String,
    /// The collation id of the cells' bytes; 63 for binary strings, numbers and dates.
    pub collation: u16,
}

pub enum Next<'a> {
    Rows(TextRows<'a>),
    /// Call [`ResultSet::fill`].
    NeedsData,
    End,
}

pub struct ResultSet<'a> {
    connection: &'a mut Connection,
    columns: Vec<ResultColumn>,
    state: State,
}

#[derive(Clone, Copy)]
enum State {
    Reading,
    Ended,
    /// Kept apart from `Ended`, so that a result cut short never looks complete.
    Failed,
}

impl<'a> ResultSet<'a> {
    pub(crate) async fn open(connection: &'a mut Connection) -> Result<Self> {
        let columns = read_columns(&mut connection.wire).await;
        connection.idle = columns.as_ref().map_or_else(Error::leaves_session_open, Vec::is_empty);
        let state = if connection.idle { State::Ended } else { State::Reading };
        Ok(Self { connection, columns: columns?, state })
    }

    /// Empty for a statement that returns no result.
    pub fn columns(&self) -> &[ResultColumn] {
        &self.columns
    }

    #[inline]
    #[expect(clippy::should_implement_trait, reason = "rows borrow from the result set")]
    pub fn next(&mut self) -> Result<Next<'_>> {
        match self.state {
            State::Reading => self.state = State::Failed,
            State::Ended => return Ok(Next::End),
            State::Failed => return Err(Error::Closed),
        }
        let packets = &mut self.connection.wire.packets;
        let (mut places, mut ended) = (Vec::new(), false);
        while places.len() < ROWS_AT_ONCE
            && let Some(place) = packets.next()?
        {
            match packets.get(place.clone()) {
                packet if is_end(packet) => {
                    ended = true;
                    break;
                }
                packet @ [0xff, ..] => {
                    let error = Error::from_packet(packet);
                    self.connection.idle = error.leaves_session_open();
                    return Err(error);
                }
                _ => places.push(place),
            }
        }
        let rows = TextRows::new(places.into_iter().map(|place| packets.get(place)), self.columns.len())
            .ok_or_else(|| Error::damaged("a row does not fit its columns"))?;
        self.state = if ended { State::Ended } else { State::Reading };
        self.connection.idle = ended;
        Ok(match rows.cells.is_empty() {
            false => Next::Rows(rows),
            true if ended => Next::End,
            true => Next::NeedsData,
        })
    }

    /// Waits for more of the result. Cancel-safe.
    pub async fn fill(&mut self) -> Result<()> {
        match self.state {
            State::Reading => self.connection.wire.fill().await.inspect_err(|_| self.state = State::Failed),
            State::Ended => Ok(()),
            State::Failed => Err(Error::Closed),
        }
    }
}

/// A row can start with 0xfe too, but then an 8-byte length follows.
#[inline]
fn is_end(packet: &[u8]) -> bool {
    packet.len() < 9 && packet.first() == Some(&0xfe)
}

async fn read_columns(wire: &mut Wire) -> Result<Vec<ResultColumn>> {
    let malformed = || Error::damaged("a result's list of columns is malformed");
    // An OK packet starts with a zero, and so reads as no columns.
    let count = Cursor(wire.receive().await?).packed().ok_or_else(malformed)?;
    let mut columns = Vec::new();
    for _ in 0..count {
        columns.push(parse_column(Cursor(wire.receive().await?)).ok_or_else(malformed)?);
    }
    if count == 0 || is_end(wire.receive().await?) { Ok(columns) } else { Err(malformed()) }
}

fn parse_column(mut definition: Cursor<'_>) -> Option<ResultColumn> {
    for _ in ["catalog", "database", "table alias", "table"] {
        definition.packed_bytes()?;
    }
    let name = String::from_utf8_lossy(definition.packed_bytes()?).into_owned();
    let _original_name = definition.packed_bytes()?;
    Some(ResultColumn { name, collation: Cursor(definition.packed_bytes()?).u16()? })
}

pub struct TextRows<'a> {
    cells: Vec<Option<&'a [u8]>>,
    columns: usize,
}

impl<'a> TextRows<'a> {
    fn new(packets: impl ExactSizeIterator<Item = &'a [u8]>, columns: usize) -> Option<Self> {
        let mut cells = Vec::with_capacity(packets.len() * columns);
        for packet in packets {
            let mut rest = Cursor(packet);
            for _ in 0..columns {
                cells.push(match rest.0 {
                    [NULL, after @ ..] => {
                        rest = Cursor(after);
                        None
                    }
                    _ => Some(rest.packed_bytes()?),
                });
            }
            if !rest.0.is_empty() {
                return None;
            }
        }
        Some(Self { cells, columns })
    }

    /// Each row has exactly one cell for each column, `None` for NULL.
    pub fn iter(&self) -> impl Iterator<Item = &[Option<&'a [u8]>]> {
        self.cells.chunks_exact(self.columns)
    }
}

#[cfg(test)]
mod tests {
    use mysql_common::io::BufMutExt;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_row_is_read_whole_or_refused(
            cells in prop::collection::vec(prop::option::of(prop::collection::vec(any::<u8>(), 0..300)), 1..5),
            cut in any::<prop::sample::Index>(),
        ) {
            let mut packet = Vec::new();
            for cell in &cells {
                match cell {
                    Some(bytes) => packet.put_lenenc_str(bytes),
                    None => packet.push(NULL),
                }
            }
            let twice = |packet, columns| TextRows::new([packet; 2].into_iter(), columns);
            let row: Vec<_> = cells.iter().map(Option::as_deref).collect();
            prop_assert!(twice(&packet[..], cells.len()).unwrap().iter().eq([&row; 2]));
            prop_assert!(twice(&packet, cells.len() - 1).is_none());
            prop_assert!(twice(&packet[..cut.index(packet.len())], cells.len()).is_none());
        }
    }
}
