//! What the other crates talk about, with no I/O: GTID sets, versions, schemas, the type mapping and column blocks.

pub mod block;
pub mod charset;
mod decimal;
mod dictionary;
mod error;
pub mod gtid;
pub mod image;
pub mod json;
mod labels;
pub mod literal;
pub mod mapping;
mod page;
mod reader;
pub mod schema;
mod strings;
pub mod table_map;
mod temporal;
#[cfg(test)]
mod tests;
pub mod text;
pub mod version;

pub use error::DecodeError;
pub use mapping::Fidelity;
