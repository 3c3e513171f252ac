//! Columns in ClickHouse's Native layout, and rows read back from it.
//!
//! A *cell* is one value outside a column: little-endian bytes for the types of fixed width, and the bare content for
//! strings, labels and vectors.

use bytes::Bytes;

use crate::DecodeError;
use crate::dictionary::Dictionary;
use crate::mapping::{Mapped, MirrorType};
use crate::page;
use crate::reader::{Reader, little_endian};

/// A row's cells, for slow paths.
pub type Row = Vec<Option<Vec<u8>>>;

/// How many rows to convert together. So many, with their cells, stay in the processor's cache.
pub const ROWS_AT_ONCE: usize = 128;

const KEY_WIDTH: usize = size_of::<u32>();
const ELEMENT_WIDTH: usize = size_of::<f32>();

/// Smaller pieces of a block are joined, larger ones are sent from where they are.
const COPY_LIMIT: usize = 16 << 10;

#[derive(Clone, Debug)]
enum Layout {
    Fixed(usize),
    /// Each value follows its length.
    String,
    /// The data holds keys.
    Label(Box<Dictionary>),
    /// For each row, the count of elements up to its end.
    Vector(Vec<u8>),
}

#[derive(Clone, Debug)]
pub struct ColumnBuffer {
    mapped: Mapped,
    layout: Layout,
    rows: usize,
    /// A byte a row, in a nullable column.
    nulls: Vec<u8>,
    full_pages: Vec<Bytes>,
    full_bytes: usize,
    /// The values after the last page.
    data: Vec<u8>,
}

impl ColumnBuffer {
    pub fn new(mapped: Mapped) -> Self {
        let mapped = Mapped { nullable: mapped.holds_null(), ..mapped };
        let layout = match mapped.ty {
            MirrorType::Label => Layout::Label(Box::new(Dictionary::new(mapped.nullable))),
            MirrorType::Vector => Layout::Vector(Vec::new()),
            ty => ty.width().map_or(Layout::String, Layout::Fixed),
        };
        Self { mapped, layout, rows: 0, nulls: Vec::new(), full_pages: Vec::new(), full_bytes: 0, data: Vec::new() }
    }

    pub fn mapped(&self) -> Mapped {
        self.mapped
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.rows
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    /// The memory that the values take, without spare capacity.
    #[inline]
    pub fn bytes(&self) -> usize {
        let extra = match &self.layout {
            Layout::Label(dictionary) => dictionary.bytes(),
            Layout::Vector(ends) => ends.len(),
            Layout::Fixed(_) | Layout::String => 0,
        };
        self.nulls.len() + self.full_bytes + self.data.len() + extra
    }

    pub fn clear(&mut self) {
        self.rows = 0;
        self.nulls.clear();
        self.full_pages.clear();
        self.full_bytes = 0;
        self.data.clear();
        match &mut self.layout {
            Layout::Label(dictionary) => **dictionary = Dictionary::new(self.mapped.nullable),
            Layout::Vector(ends) => ends.clear(),
            Layout::Fixed(_) | Layout::String => {}
        }
    }

    /// Adds NULL, or the type's zero value if the column is not nullable.
    #[inline]
    pub fn push_null(&mut self) {
        match self.layout {
            Layout::Label(_) => self.data.extend_from_slice(&[0; KEY_WIDTH]),
            _ => self.write(&[]),
        }
        self.end_row(true);
    }

    /// Adds to an integer column of any width.
    #[inline(always)]
    pub fn push_u64(&mut self, value: u64) {
        let bytes = value.to_le_bytes();
        if let Layout::Fixed(width @ ..=8) = self.layout {
            // A constant length compiles to a single move.
            let end = self.data.len() + width;
            self.data.extend_from_slice(&bytes);
            self.data.truncate(end);
        } else {
            self.write(&bytes);
        }
        self.end_row(false);
    }

    #[inline]
    pub fn push_u8(&mut self, value: u8) {
        self.push_u64(value.into());
    }

    /// Adds to a column of at most 8 bytes.
    #[inline]
    pub(crate) fn push_i64(&mut self, value: i64) {
        self.push_u64(value.cast_unsigned());
    }

    /// Adds a cell. A column of fixed width takes the low bytes of a longer one, and fills a shorter one with zeros.
    #[inline(always)]
    pub fn push_cell(&mut self, cell: Option<&[u8]>) {
        let Some(cell) = cell else { return self.push_null() };
        match self.layout {
            Layout::String => write_string(&mut self.data, cell),
            _ => self.write(cell),
        }
        self.end_row(false);
    }

    /// Adds the cell that `fill` appends to the vector that it is given. On an error the column stays as it was.
    #[inline]
    pub(crate) fn push_with<T>(
        &mut self,
        fill: impl FnOnce(&mut Vec<u8>) -> Result<T, DecodeError>,
    ) -> Result<T, DecodeError> {
        if !matches!(self.layout, Layout::String) {
            let mut cell = Vec::new();
            return fill(&mut cell).inspect(|_| self.push_cell(Some(&cell)));
        }
        let start = self.data.len();
        self.data.push(0);
        let result = fill(&mut self.data).inspect_err(|_| self.data.truncate(start))?;
        let end = self.data.len();
        let length = end - start - 1;
        if length < 0x80 {
            self.data[start] = length as u8;
        } else {
            let (prefix, width) = varint(length);
            self.data.resize(end + width - 1, 0);
            self.data.copy_within(start + 1..end, start + width);
            self.data[start..start + width].copy_from_slice(&prefix[..width]);
        }
        self.end_row(false);
        Ok(result)
    }

    fn write(&mut self, cell: &[u8]) {
        match &mut self.layout {
            Layout::Fixed(width) => {
                let end = self.data.len() + *width;
                self.data.extend_from_slice(cell);
                self.data.resize(end, 0);
            }
            Layout::String => write_string(&mut self.data, cell),
            Layout::Label(dictionary) => self.data.extend_from_slice(&dictionary.key(cell).to_le_bytes()),
            Layout::Vector(ends) => {
                self.data.extend_from_slice(cell.as_chunks::<ELEMENT_WIDTH>().0.as_flattened());
                write_u64(ends, (self.full_bytes + self.data.len()) / ELEMENT_WIDTH);
            }
        }
    }

    #[inline]
    fn end_row(&mut self, null: bool) {
        self.rows += 1;
        if self.mapped.nullable {
            self.nulls.push(null.into());
        }
        if self.data.len() >= page::DUE {
            self.turn_page();
        }
    }

    #[cold]
    fn turn_page(&mut self) {
        self.full_bytes += self.data.len();
        self.full_pages.push(page::take(&mut self.data));
    }

    pub fn cells(&self) -> impl Iterator<Item = Option<&[u8]>> {
        let mut pages = self.full_pages.iter().map(|page| &page[..]).chain([&self.data[..]]);
        let (mut data, mut elements) = (Reader(&[]), 0);
        (0..self.rows).map(move |row| {
            if data.is_empty() {
                data = Reader(pages.next().unwrap_or_default());
            }
            let cell = match &self.layout {
                Layout::Fixed(width) => data.take(*width),
                Layout::String => data.varint_bytes(),
                Layout::Label(dictionary) => data.size(KEY_WIDTH).map(|key| &*dictionary.labels()[key]),
                Layout::Vector(ends) => {
                    let end = little_endian(&ends[row * 8..][..8]) as usize;
                    data.take((end - std::mem::replace(&mut elements, end)) * ELEMENT_WIDTH)
                }
            };
            (self.nulls.get(row) != Some(&1)).then_some(cell.expect("every row was written whole"))
        })
    }

    fn write_native(self, block: &mut Pieces) {
        let pages = self.full_pages.into_iter().chain([self.data.into()]);
        match self.layout {
            Layout::Label(dictionary) => return write_labels(&dictionary, self.rows, pages, block),
            Layout::Vector(ends) => block.append(ends.into()),
            Layout::Fixed(_) | Layout::String => block.append(self.nulls.into()),
        }
        pages.for_each(|page| block.append(page));
    }
}

fn write_labels(dictionary: &Dictionary, rows: usize, pages: impl Iterator<Item = Bytes>, block: &mut Pieces) {
    const FORMAT_VERSION: usize = 1;
    const OWN_DICTIONARY: usize = 1 << 9 | 1 << 10;
    const BYTE_KEYS: usize = 0;
    const U32_KEYS: usize = 2;

    let labels = dictionary.labels();
    let narrow = labels.len() < 256;
    write_u64(&mut block.open, FORMAT_VERSION);
    write_u64(&mut block.open, OWN_DICTIONARY | if narrow { BYTE_KEYS } else { U32_KEYS });
    write_u64(&mut block.open, labels.len());
    for label in labels {
        write_string(&mut block.open, label);
    }
    write_u64(&mut block.open, rows);
    for keys in pages {
        block.append(if narrow { keys.into_iter().step_by(KEY_WIDTH).collect() } else { keys });
    }
}

#[derive(Default)]
struct Pieces {
    closed: Vec<Bytes>,
    open: Vec<u8>,
}

impl Pieces {
    fn append(&mut self, data: Bytes) {
        if data.len() < COPY_LIMIT {
            self.open.extend_from_slice(&data);
        } else {
            self.close();
            self.closed.push(data);
        }
    }

    fn close(&mut self) {
        if !self.open.is_empty() {
            self.closed.push(std::mem::take(&mut self.open).into());
        }
    }
}

/// The body of an `INSERT ... FORMAT Native`, as one block.
///
/// # Panics
/// Unless each column has a name and all are equally long: ClickHouse could take such a block for other values.
pub fn native_block(names: &[String], columns: Vec<ColumnBuffer>) -> Vec<Bytes> {
    let rows = columns.first().map_or(0, ColumnBuffer::len);
    assert!(names.len() == columns.len() && columns.iter().all(|column| column.len() == rows), "uneven block");
    let mut block = Pieces::default();
    write_varint(&mut block.open, columns.len());
    write_varint(&mut block.open, rows);
    for (name, column) in names.iter().zip(columns) {
        write_string(&mut block.open, name.as_bytes());
        write_string(&mut block.open, column.mapped.to_string().as_bytes());
        if rows > 0 {
            column.write_native(&mut block);
        }
    }
    block.close();
    block.closed
}

/// Reads the reply to a `SELECT ... FORMAT RowBinary`.
pub fn read_row_binary(types: &[Mapped], body: &[u8]) -> Result<Vec<Row>, DecodeError> {
    let mut body = Reader(body);
    let mut rows = Vec::new();
    while !body.is_empty() {
        if types.is_empty() {
            return Err(DecodeError::Invalid("row without columns"));
        }
        rows.push(types.iter().map(|&mapped| read_cell(mapped, &mut body)).collect::<Result<_, _>>()?);
    }
    Ok(rows)
}

fn read_cell(mapped: Mapped, body: &mut Reader) -> Result<Option<Vec<u8>>, DecodeError> {
    if mapped.holds_null() && body.byte()? != 0 {
        return Ok(None);
    }
    let length = match mapped.ty.width() {
        Some(width) => width,
        None if mapped.ty == MirrorType::Vector => body.varint()?.saturating_mul(ELEMENT_WIDTH),
        None => body.varint()?,
    };
    Ok(Some(body.take(length)?.to_vec()))
}

fn varint(mut value: usize) -> ([u8; 10], usize) {
    let mut bytes = [0; 10];
    let mut last = 0;
    while value >= 0x80 {
        bytes[last] = value as u8 | 0x80;
        value >>= 7;
        last += 1;
    }
    bytes[last] = value as u8;
    (bytes, last + 1)
}

#[inline]
fn write_varint(out: &mut Vec<u8>, value: usize) {
    if value < 0x80 {
        out.push(value as u8);
    } else {
        let (bytes, width) = varint(value);
        out.extend_from_slice(&bytes[..width]);
    }
}

#[inline]
fn write_string(out: &mut Vec<u8>, value: &[u8]) {
    write_varint(out, value.len());
    out.extend_from_slice(value);
}

fn write_u64(out: &mut Vec<u8>, value: usize) {
    out.extend_from_slice(&(value as u64).to_le_bytes());
}
