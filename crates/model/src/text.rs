//! Values as MySQL prints them: in result sets, dumps and column defaults.
//!
//! Text that MySQL would round, clamp or guess at is an error, never a nearby value.

use std::collections::HashSet;

use crate::block::ColumnBuffer;
use crate::charset::Charset;
use crate::decimal::{Decimal, parse_digits, split_sign};
use crate::mapping::Fidelity;
use crate::reader::big_endian;
use crate::schema::{Column, ColumnType};
use crate::temporal::{Date, DateTime, Precision, Time};
use crate::{DecodeError, strings};

/// What to SELECT for [`TextDecoder::selected`]. Read it with `character_set_results = NULL`.
pub fn select_expression(column: &Column, quoted_name: &str) -> String {
    match &column.ty {
        // MySQL is slow to print floats, and rounds some. A point is the one place where it shows their bits.
        ColumnType::Float | ColumnType::Double => format!("SUBSTRING(POINT({quoted_name}, 0), 10, 8)"),
        _ => quoted_name.to_owned(),
    }
}

#[derive(Clone, Debug)]
enum Syntax {
    Int {
        min: i128,
        max: i128,
    },
    Decimal(Decimal),
    Float(Notation),
    Double(Notation),
    Bit {
        bits: u32,
    },
    Year,
    Date,
    DateTime(Precision),
    Time(Precision),
    Text {
        charset: Charset,
        fixed: bool,
    },
    /// An ENUM or SET, with the labels that more than one value prints.
    Ambiguous {
        charset: Charset,
        labels: Vec<String>,
    },
    Bytes,
    Padded(usize),
    Geometry,
    Vector,
}

#[derive(Clone, Copy, Debug)]
enum Notation {
    Digits,
    /// The eight bytes of a double.
    Bits,
}

impl Notation {
    #[inline]
    fn read(self, text: &[u8]) -> Option<f64> {
        let value = match self {
            Self::Digits => str::from_utf8(text).ok()?.parse().ok()?,
            Self::Bits => f64::from_le_bytes(text.try_into().ok()?),
        };
        Some(value).filter(|value| value.is_finite())
    }
}

#[derive(Clone, Debug)]
pub struct TextDecoder(Result<Syntax, DecodeError>);

impl TextDecoder {
    /// `charset` is that of the incoming text. It counts for text, ENUM and SET columns; JSON is always UTF-8.
    pub fn new(ty: &ColumnType, charset: Charset) -> Self {
        Self(Syntax::of(ty, charset, Notation::Digits))
    }

    /// For the values of a [`select_expression`].
    pub fn selected(ty: &ColumnType, charset: Charset) -> Self {
        Self(Syntax::of(ty, charset, Notation::Bits))
    }

    /// Converts one value; a TIMESTAMP is read as UTC. `out` has the column's mapped type, or its plain form. An error
    /// adds nothing.
    #[inline(always)]
    pub fn push(&self, value: Option<&[u8]>, out: &mut ColumnBuffer) -> Result<Fidelity, DecodeError> {
        let syntax = self.0.as_ref().map_err(Clone::clone)?;
        let Some(text) = value else {
            out.push_null();
            return Ok(Fidelity::Exact);
        };
        match *syntax {
            Syntax::Int { min, max } => {
                let (negative, digits) = split_sign(text);
                let value = parse_digits(digits).map(i128::from).map(|value| if negative { -value } else { value });
                out.push_u64(valid(value.filter(|value| (min..=max).contains(value)), "integer")? as u64);
            }
            Syntax::Decimal(decimal) => decimal.push_text(text, out)?,
            Syntax::Float(notation) => {
                // MySQL too reads a double and then narrows it.
                let value = notation.read(text).map(|value| value as f32).filter(|value| value.is_finite());
                out.push_u64(valid(value, "FLOAT value")?.to_bits().into());
            }
            Syntax::Double(notation) => out.push_u64(valid(notation.read(text), "DOUBLE value")?.to_bits()),
            Syntax::Bit { bits } => {
                let value = Some(big_endian(text)).filter(|value| text.len() <= 8 && value.unbounded_shr(bits) == 0);
                out.push_u64(valid(value, "BIT value")?);
            }
            Syntax::Year => {
                // What a shorter year means depends on whether it was quoted.
                let year = parse_digits(text).filter(|year| text.len() == 4 && matches!(year, 0 | 1901..=2155));
                out.push_u64(valid(year, "YEAR value")?);
            }
            Syntax::Date => return valid(Date::parse(text), "date")?.push(out),
            Syntax::DateTime(precision) => return valid(DateTime::parse(text, precision), "date and time")?.push(out),
            Syntax::Time(precision) => valid(Time::parse(text, precision), "time")?.push(out)?,
            Syntax::Text { ref charset, fixed } => return strings::push_text(text, charset, fixed, out),
            Syntax::Ambiguous { ref charset, ref labels } => {
                let utf8 = charset.decode(text);
                let repeated = |label: &String| {
                    *utf8 == *label.as_bytes() || utf8.split(|&byte| byte == b',').any(|part| part == label.as_bytes())
                };
                let fidelity = strings::push_text(text, charset, false, out)?;
                return Ok(fidelity.max(Fidelity::lossy_if(labels.iter().any(repeated))));
            }
            Syntax::Bytes => out.push_cell(Some(text)),
            Syntax::Padded(length) => strings::push_padded(text, length, out)?,
            Syntax::Geometry => strings::push_geometry(text, out)?,
            Syntax::Vector => strings::push_vector(text, out)?,
        }
        Ok(Fidelity::Exact)
    }
}

impl Syntax {
    fn of(ty: &ColumnType, charset: Charset, floats: Notation) -> Result<Self, DecodeError> {
        Ok(match *ty {
            ColumnType::Int { bytes, unsigned } => {
                let count = 1_i128 << (8 * bytes.min(8));
                let min = if unsigned { 0 } else { -count / 2 };
                Self::Int { min, max: min + count - 1 }
            }
            ColumnType::Decimal { precision, scale } => Self::Decimal(Decimal::of_column(precision, scale)?),
            ColumnType::Float => Self::Float(floats),
            ColumnType::Double => Self::Double(floats),
            ColumnType::Bit { bits } => Self::Bit { bits: bits.into() },
            ColumnType::Year => Self::Year,
            ColumnType::Date => Self::Date,
            ColumnType::DateTime { digits } | ColumnType::Timestamp { digits } => {
                Self::DateTime(Precision::new(digits)?)
            }
            ColumnType::Time { digits } => Self::Time(Precision::new(digits)?),
            ColumnType::Text { fixed, .. } => Self::Text { charset, fixed },
            // A leading empty label leaves no trace in any value.
            ColumnType::Set { ref labels } if labels.first().is_some_and(String::is_empty) => {
                Self::Ambiguous { charset, labels: labels.clone() }
            }
            ColumnType::Enum { ref labels } | ColumnType::Set { ref labels } => {
                // ENUM index 0 and the empty SET print as an empty label does. A `?` may stand for any character.
                let mut seen = HashSet::from([""]);
                let repeats = labels.iter().filter(|label| !seen.insert(label) && !label.contains('?'));
                match repeats.cloned().collect::<Vec<_>>() {
                    labels if labels.is_empty() => Self::Text { charset, fixed: false },
                    labels => Self::Ambiguous { charset, labels },
                }
            }
            ColumnType::Bytes { length, fixed: true } => Self::Padded(length as usize),
            ColumnType::Bytes { .. } | ColumnType::Json => Self::Bytes,
            ColumnType::Geometry => Self::Geometry,
            ColumnType::Vector => Self::Vector,
        })
    }
}

#[inline]
fn valid<T>(value: Option<T>, what: &'static str) -> Result<T, DecodeError> {
    match value {
        Some(value) => Ok(value),
        None => Err(DecodeError::Invalid(what)),
    }
}
