//! A dump's rows on their way into the same blocks, and through the same writer, as those of a live load.

use std::collections::HashSet;
use std::sync::Arc;

use binhouse_clickhouse::{Block, BlockError, Commit, Image, Mirror, MirrorColumn, RowChange};
use binhouse_dump::{Part, Row, Table};
use binhouse_model::block::ColumnBuffer;
use binhouse_model::charset::Charset;
use binhouse_model::schema::{ColumnType, TableName, TableSchema};
use binhouse_model::text::TextDecoder;
use binhouse_model::version::Origin;
use binhouse_model::{DecodeError, Fidelity};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::{JoinSet, spawn_blocking};

use super::fitness::{charset, dumped_columns};
use crate::error::{Error, RESYNC, Result};
use crate::source::Server;
use crate::state::{Load, Trouble};
use crate::write::{Delivery, Writer};

/// How one table's rows are read, and where they go.
pub(crate) struct Plan {
    table: TableName,
    mirror: Mirror,
    version: u64,
    commit: Commit,
    width: usize,
    /// One for each column of the layout.
    fields: Vec<Field>,
}

struct Field {
    /// Its place in the dump's rows.
    at: usize,
    decoder: TextDecoder,
    check: Check,
}

/// What a server's reply is trusted to be, but a file is not.
enum Check {
    Nothing,
    /// `declared` is false if the dump does not name its character set.
    Utf8 {
        declared: bool,
    },
    /// A definition does not keep the character set of an ENUM or SET, so what is read must be one of its labels.
    Labels {
        charset: Charset,
        labels: HashSet<Vec<u8>>,
        several: bool,
    },
}

/// The dump is sound, but does not tell this value.
const INEXACT: DecodeError = DecodeError::Invalid("character");

impl Plan {
    pub async fn new(
        source: &Server,
        dumped: &Table,
        (table, schema): (&TableName, &TableSchema),
        mirror: &Mirror,
        load: &Load,
    ) -> Result<Self> {
        let (columns, converted_to, mut fields) = (dumped_columns(dumped, schema), charset(dumped), Vec::new());
        for MirrorColumn { source: column, .. } in &mirror.layout.columns {
            let name = match &column.ty {
                _ if converted_to != "binary" => converted_to,
                ColumnType::Text { charset, .. } => charset,
                ColumnType::Enum { .. } | ColumnType::Set { .. } => &schema.charset,
                _ => "utf8mb4",
            };
            let charset = source.learn_charset(name).await?;
            let check = match &column.ty {
                ColumnType::Text { .. } | ColumnType::Json if matches!(charset, Charset::Utf8) => {
                    Check::Utf8 { declared: dumped.charset.is_some() }
                }
                ColumnType::Enum { labels } | ColumnType::Set { labels }
                    if dumped.charset.as_deref() != Some("utf8mb4") =>
                {
                    // A `?` may stand for any character.
                    let certain = labels.iter().map(String::as_str).filter(|label| !label.contains('?')).chain([""]);
                    let several = matches!(column.ty, ColumnType::Set { .. });
                    Check::Labels { charset: charset.clone(), labels: certain.map(Vec::from).collect(), several }
                }
                _ => Check::Nothing,
            };
            let at = columns.iter().position(|&name| *name == column.name);
            let at = at.ok_or_else(|| Error::table(format!("the dump lacks the column {:?}", column.name), RESYNC))?;
            fields.push(Field { at, decoder: TextDecoder::new(&column.ty, charset), check });
        }
        Ok(Self {
            table: table.clone(),
            mirror: mirror.clone(),
            version: load.stamp.version(Origin::Loaded),
            commit: Commit { gtid: String::new(), micros: load.began_at },
            width: columns.len(),
            fields,
        })
    }

    /// Adds rows to the block until it holds about `bytes`. Returns false once there are no more.
    fn fill(&self, part: &mut Part, block: &mut Block, bytes: usize) -> Result<bool> {
        let (mut unweighed, weigh_every) = (0, (bytes / 16).min(64 << 10));
        while let Some(row) = part.next_row()? {
            if row.width() != self.width {
                let cause = format!("a row has {} values for {} columns", row.width(), self.width);
                return Err(part.damage(&cause).into());
            }
            unweighed += row.bytes();
            match block
                .record([RowChange::Load(DumpImage { row: &row, fields: &self.fields }, self.version)], &self.commit)
            {
                Ok(()) => {}
                Err(BlockError::Unreadable(column, INEXACT)) => {
                    return Err(Error::table(format!("the dump does not tell the characters of {column:?}"), RESYNC));
                }
                Err(error @ BlockError::Unreadable(..)) => return Err(part.damage(&error.to_string()).into()),
                Err(error) => return Err(error.into()),
            }
            if unweighed >= weigh_every {
                if block.bytes() >= bytes {
                    return Ok(true);
                }
                unweighed = 0;
            }
        }
        Ok(false)
    }
}

#[derive(Clone, Copy)]
struct DumpImage<'a> {
    row: &'a Row<'a>,
    fields: &'a [Field],
}

impl Image for DumpImage<'_> {
    #[inline]
    fn convert(&self, at: usize, column: &MirrorColumn, out: &mut ColumnBuffer) -> Result<Fidelity, DecodeError> {
        let field = &self.fields[at];
        let value = self.row.value(field.at);
        match value {
            Some(text) => field.check.pass(text)?,
            None if column.source.nullable => {}
            None => return Err(DecodeError::Invalid("NULL")),
        }
        field.decoder.push(value, out)
    }
}

impl Check {
    #[inline]
    fn pass(&self, text: &[u8]) -> Result<(), DecodeError> {
        match self {
            Self::Nothing => Ok(()),
            Self::Utf8 { .. } if text.is_ascii() => Ok(()),
            Self::Utf8 { declared } => str::from_utf8(text).map(drop).map_err(|error| {
                // MySQL lets surrogates in.
                let surrogate = matches!(text[error.valid_up_to()..], [0xed, 0xa0..=0xbf, ..]);
                if *declared && !surrogate {
                    DecodeError::Invalid("UTF-8 sequence, as an editor leaves")
                } else {
                    INEXACT
                }
            }),
            Self::Labels { charset, labels, several } => {
                let text = charset.decode(text);
                let known = text.split(|&byte| *several && byte == b',').all(|label| labels.contains(label));
                if known { Ok(()) } else { Err(INEXACT) }
            }
        }
    }
}

/// What feeders tell the session.
pub(crate) enum News {
    /// The answer is None if its rows are not wanted.
    Found(Box<Table>, oneshot::Sender<Result<Option<Plan>>>),
    Wrote {
        table: TableName,
        rows: u64,
        troubles: Vec<Trouble>,
    },
    /// One part's rows of the table are all in, unless the table is in trouble.
    Ended(TableName, Result<()>),
}

pub(crate) struct Feeder {
    pub writer: Arc<Writer>,
    pub news: mpsc::UnboundedSender<News>,
    /// One permit for each block that is being filled or sent.
    pub blocks: Arc<Semaphore>,
}

impl Feeder {
    /// Fails only for what is no single table's trouble.
    pub async fn feed(&self, part: Part) -> Result<()> {
        let mut part = Some(part);
        while let Some(table) = on_thread(&mut part, Part::next_table).await?? {
            let (answer, plan) = oneshot::channel();
            let _ = self.news.send(News::Found(Box::new(table), answer));
            let Some(plan) = plan.await.unwrap_or(Ok(None))?.map(Arc::new) else { continue };
            let ended = match self.feed_table(&mut part, &plan).await {
                Err(error) if !error.is_one_tables() => return Err(error),
                ended => ended,
            };
            let _ = self.news.send(News::Ended(plan.table.clone(), ended));
        }
        Ok(())
    }

    /// Parses the next block while the last ones are sent.
    async fn feed_table(&self, part: &mut Option<Part>, plan: &Arc<Plan>) -> Result<()> {
        let context = &self.writer.context;
        let (mut inserts, mut more) = (JoinSet::<Result<()>>::new(), true);
        while more {
            let permit = self.blocks.clone().acquire_owned().await.expect("the semaphore is never closed");
            while let Some(inserted) = inserts.try_join_next() {
                inserted??;
            }
            let (filler, bytes) = (plan.clone(), context.settings.tuning.block_bytes());
            let mut block = Block::new(&plan.mirror.layout, &context.hasher, true);
            let filled = on_thread(part, move |part| filler.fill(part, &mut block, bytes).map(|more| (block, more)));
            let (block, goes_on) = filled.await??;
            more = goes_on;
            let (writer, news, plan, rows) = (self.writer.clone(), self.news.clone(), plan.clone(), block.len() as u64);
            inserts.spawn(async move {
                let troubles = writer.write(&plan.table, &plan.mirror, block, Delivery::AtLeastOnce).await?;
                let _ = news.send(News::Wrote { table: plan.table.clone(), rows, troubles });
                drop(permit);
                Ok(())
            });
            context.source.pay_for(rows).await;
        }
        while let Some(inserted) = inserts.join_next().await {
            inserted??;
        }
        Ok(())
    }
}

/// Lends the part to a thread that may block.
async fn on_thread<T: Send + 'static>(
    part: &mut Option<Part>,
    work: impl FnOnce(&mut Part) -> T + Send + 'static,
) -> Result<T> {
    let mut lent = part.take().expect("a part that was lent is back");
    let (result, back) = spawn_blocking(move || (work(&mut lent), lent)).await?;
    *part = Some(back);
    Ok(result)
}
