//! A row event, cut into changes and the cells of their images.

use binhouse_clickhouse::{Image, Layout, MirrorColumn, RowChange};
use binhouse_model::block::{ColumnBuffer, ROWS_AT_ONCE, Row};
use binhouse_model::image::Cell;
use binhouse_model::mapping::Mapped;
use binhouse_model::table_map::TableMap;
use binhouse_model::version::{Offset, Origin};
use binhouse_model::{DecodeError, Fidelity};
use binhouse_mysql::{Change, Rows};

/// The cells of the images before and after some changes. The buffers are used again and again.
#[derive(Default)]
pub(super) struct Scratch(Vec<[Vec<Cell>; 2]>);

/// Goes through the changes of one row event.
pub(super) struct Changes<'a> {
    map: &'a TableMap,
    rows: Rows<'a>,
    scratch: &'a mut Scratch,
    /// In the event's data.
    at: usize,
    /// Each image takes the next offset.
    offset: Offset,
}

impl<'a> Changes<'a> {
    pub fn new(map: &'a TableMap, rows: Rows<'a>, offset: Offset, scratch: &'a mut Scratch) -> Self {
        Self { map, rows, scratch, at: 0, offset }
    }

    /// None after the last.
    pub fn next_few(&mut self) -> Result<Option<impl ExactSizeIterator<Item = Changed<'_>> + Clone>, DecodeError> {
        let count = self.split()?;
        let Self { map, rows: Rows { change, data, .. }, offset, .. } = *self;
        let images = u64::from(change.has_before()) + u64::from(change.has_after());
        self.offset = offset.plus(count as u64 * images);
        let few = self.scratch.0[..count].iter().enumerate().map(move |(number, cells)| Changed {
            change,
            images: cells.each_ref().map(|cells| RowImage { map, data, cells }),
            offset: offset.plus(number as u64 * images),
        });
        Ok((count > 0).then_some(few))
    }

    /// Finds the cells of the next few changes. Returns how many those are.
    fn split(&mut self) -> Result<usize, DecodeError> {
        let Self { map, rows, scratch: Scratch(cells), at, .. } = self;
        let mut count = 0;
        while *at < rows.data.len() && count < ROWS_AT_ONCE {
            if count == cells.len() {
                cells.push(Default::default());
            }
            let (start, [before, after]) = (*at, &mut cells[count]);
            if rows.change.has_before() {
                *at = map.split(rows.data, *at, rows.before_present, before)?;
            }
            if rows.change.has_after() {
                *at = map.split(rows.data, *at, rows.after_present, after)?;
            }
            if *at == start {
                return Err(DecodeError::Truncated);
            }
            count += 1;
        }
        Ok(count)
    }
}

/// One row's change.
#[derive(Clone, Copy)]
pub(super) struct Changed<'a> {
    change: Change,
    /// An insert has no first one, and a delete no second.
    images: [RowImage<'a>; 2],
    /// Just below its images' own.
    offset: Offset,
}

impl<'a> Changed<'a> {
    pub fn before(self) -> Option<RowImage<'a>> {
        self.change.has_before().then_some(self.images[0])
    }

    pub fn after(self) -> Option<RowImage<'a>> {
        self.change.has_after().then_some(self.images[1])
    }

    /// What it means to a mirror. The images are complete.
    #[inline]
    pub fn in_mirror(self, layout: &Layout) -> RowChange<RowImage<'a>> {
        let [before, after] = self.images;
        let [first, second] = [1, 2].map(|image| self.offset.plus(image).version(Origin::Streamed));
        match self.change {
            Change::Insert => RowChange::Insert(after, first),
            Change::Delete => RowChange::Delete(before, first),
            Change::Update | Change::PartialUpdate => {
                let differs = |&at: &usize| before.differs(&after, layout.columns[at].at);
                let moved = layout.is_keyless() || layout.identity.iter().any(differs);
                RowChange::Update { before: (before, first), after: (after, second), moved }
            }
        }
    }

    /// The key of each image, for a change that was logged in part. None where it was left out.
    pub fn keys(self, layout: &Layout) -> impl Iterator<Item = Option<Row>> + use<> {
        let columns = || layout.key.iter().map(|&at| layout.columns[at].at);
        let keys = [
            self.before().map(|before| before.values(None, columns())),
            self.after().map(|after| after.values(self.before().as_ref(), columns())),
        ];
        keys.into_iter().flatten().map(|key| key.filter(|key| !key.is_empty()))
    }
}

#[derive(Clone, Copy)]
pub(super) struct RowImage<'a> {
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
    pub fn differs(&self, after: &Self, at: usize) -> bool {
        !after.cells[at].is_absent()
            && (self.cells[at].is_absent() || self.cells[at].bytes(self.data) != after.cells[at].bytes(after.data))
    }

    /// These columns' values, each taken from `earlier` if this image leaves it out. None if both do.
    pub fn values(&self, earlier: Option<&Self>, columns: impl Iterator<Item = usize>) -> Option<Row> {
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
