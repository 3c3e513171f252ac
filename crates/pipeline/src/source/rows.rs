//! Reading a table's rows into the same column buffers that the stream fills.

use binhouse_clickhouse::{Block, Commit, Image, Layout, MirrorColumn, RowChange};
use binhouse_model::block::{ColumnBuffer, Row};
use binhouse_model::literal::mysql_literal;
use binhouse_model::mapping::Mapped;
use binhouse_model::schema::{Column, ColumnType, TableName};
use binhouse_model::text::{TextDecoder, select_expression};
use binhouse_model::{DecodeError, Fidelity};
use binhouse_mysql::{Connection, Next, ResultSet, quote_name, quote_table};

use super::{SCAN_TIMEOUT, Server};
use crate::error::{Error, RESYNC, Result};

/// A SELECT under way.
pub(crate) struct RowReader<'a> {
    result: ResultSet<'a>,
    decoders: Vec<TextDecoder>,
}

#[derive(Clone, Copy)]
struct TextImage<'a> {
    cells: &'a [Option<&'a [u8]>],
    decoders: &'a [TextDecoder],
}

impl Image for TextImage<'_> {
    #[inline]
    fn convert(&self, at: usize, _: &MirrorColumn, out: &mut ColumnBuffer) -> Result<Fidelity, DecodeError> {
        self.decoders[at].push(*self.cells.get(at).ok_or(DecodeError::Truncated)?, out)
    }
}

/// Some columns of some rows.
pub(crate) struct Cells {
    pub rows: Vec<Row>,
    /// No value changed in conversion.
    pub exact: bool,
}

/// True for the rows whose columns hold one of these values.
pub(crate) fn holds_one_of(layout: &Layout, columns: &[usize], values: &[Row]) -> String {
    let columns: Vec<_> = columns.iter().map(|&at| &layout.columns[at].source).collect();
    let tuple =
        |items: Vec<String>| if let [one] = &items[..] { one.clone() } else { format!("({})", items.join(", ")) };
    let value = |row: &Row| {
        tuple(columns.iter().zip(row).map(|(column, cell)| mysql_literal(&column.ty, cell.as_deref())).collect())
    };
    let names = tuple(columns.iter().map(|column| quote_name(&column.name)).collect());
    format!("{names} IN ({})", values.iter().map(value).collect::<Vec<_>>().join(", "))
}

impl<'a> RowReader<'a> {
    /// Selects the layout's columns of the rows that meet a condition.
    pub async fn open(
        server: &Server,
        connection: &'a mut Connection,
        table: &TableName,
        layout: &Layout,
        condition: &str,
    ) -> Result<Self> {
        let columns: Vec<_> = layout.columns.iter().map(|column| &column.source).collect();
        let reader = Self::select(server, connection, table, &columns, None, &format!("WHERE {condition}")).await?;
        if !layout.shape.excluded.is_empty() || !layout.shape.hashed.is_empty() {
            // A rename that the stream has yet to see could have given a hidden column a name that we read.
            let schema = server.connection().await?.definition(table).await?;
            let stands = |column: &MirrorColumn| {
                schema.as_ref()?.columns.get(column.at).filter(|now| now.name == column.source.name).map(drop)
            };
            if !layout.columns.iter().all(|column| stands(column).is_some()) {
                return Err(Error::table("its columns changed during a read", RESYNC));
            }
        }
        Ok(reader)
    }

    async fn select(
        server: &Server,
        connection: &'a mut Connection,
        table: &TableName,
        columns: &[&Column],
        checksum: Option<&str>,
        rest: &str,
    ) -> Result<Self> {
        let values = columns
            .iter()
            .map(|column| select_expression(column, &quote_name(&column.name)))
            .chain(checksum.map(String::from));
        let sql = format!("SELECT {} FROM {} {rest}", values.collect::<Vec<_>>().join(", "), quote_table(table));
        let result = connection.stream(&sql).await?;
        let mut decoders = Vec::new();
        for (ty, sent) in columns.iter().map(|column| &column.ty).chain([&CHECKSUM]).zip(result.columns()) {
            decoders.push(TextDecoder::selected(ty, server.charset_of(sent.collation).await?));
        }
        Ok(Self { result, decoders })
    }

    /// Adds rows to the block until it holds about `bytes`. Returns false once there are no more.
    pub async fn fill(&mut self, block: &mut Block, version: u64, commit: &Commit, bytes: usize) -> Result<bool> {
        loop {
            match self.result.next()? {
                Next::Rows(rows) => {
                    let images = rows.iter().map(|cells| TextImage { cells, decoders: &self.decoders });
                    block.record(images.map(|image| RowChange::Load(image, version)), commit)?;
                }
                Next::NeedsData if block.bytes() >= bytes => return Ok(true),
                Next::NeedsData => {
                    // With more always ready, a read would keep its thread from the stream for a whole block.
                    tokio::task::yield_now().await;
                    self.result.fill().await?;
                }
                Next::End => return Ok(false),
            }
        }
    }
}

const CHECKSUM: ColumnType = ColumnType::Int { bytes: 4, unsigned: true };

impl Server {
    /// Selects some columns, followed by a 32-bit checksum if one is given. `rest` follows the table's name.
    pub async fn select_cells(
        &self,
        table: &TableName,
        columns: &[&Column],
        checksum: Option<&str>,
        rest: &str,
    ) -> Result<Cells> {
        let mut connection = self.connection().await?;
        connection.set_timeout(SCAN_TIMEOUT);
        let mut reader = RowReader::select(self, &mut connection, table, columns, checksum, rest).await?;
        let types = columns.iter().map(|column| Mapped::of(column).plain());
        let sum = checksum.map(|_| Mapped { ty: binhouse_model::mapping::MirrorType::of(&CHECKSUM), nullable: false });
        let mut buffers: Vec<_> = types.chain(sum).map(ColumnBuffer::new).collect();
        let mut cells = Cells { rows: Vec::new(), exact: true };
        loop {
            match reader.result.next()? {
                Next::Rows(rows) => {
                    for row in rows.iter() {
                        let mut converted = Row::new();
                        for ((value, decoder), buffer) in row.iter().copied().zip(&reader.decoders).zip(&mut buffers) {
                            buffer.clear();
                            cells.exact &= decoder.push(value, buffer)? == Fidelity::Exact;
                            converted.push(buffer.cells().next().flatten().map(<[u8]>::to_vec));
                        }
                        cells.rows.push(converted);
                    }
                }
                Next::NeedsData => reader.result.fill().await?,
                Next::End => return Ok(cells),
            }
        }
    }
}
