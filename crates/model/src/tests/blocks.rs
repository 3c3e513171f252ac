use proptest::prelude::*;

use super::*;
use crate::block::{native_block, read_row_binary};
use crate::mapping::mirror_name;

fn column(ty: MirrorType, nullable: bool, cells: &[Option<&[u8]>]) -> ColumnBuffer {
    let mut column = ColumnBuffer::new(Mapped { ty, nullable });
    cells.iter().for_each(|&cell| column.push_cell(cell));
    column
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn cells_come_back(cells in prop::collection::vec(prop::option::of((0..40_u8, 0..40_usize)), 0..60), nullable: bool) {
        for ty in [MirrorType::String, MirrorType::Label, MirrorType::Vector, MirrorType::Int { bytes: 16, unsigned: true }] {
            let fill = |(byte, count): (u8, usize)| vec![byte; ty.width().unwrap_or(4 * count)];
            let cells: Vec<_> = cells.iter().map(|cell| cell.map(fill)).collect();
            let cells: Vec<_> = cells.iter().map(Option::as_deref).collect();
            let zero = fill((0, 0));
            let null = (!nullable || ty == MirrorType::Vector).then_some(&zero[..]);
            let mut column = column(ty, nullable, &cells);
            prop_assert!(column.cells().eq(cells.iter().map(|cell| cell.or(null))));
            column.clear();
            prop_assert_eq!((column.len(), column.bytes()), (0, 0));
        }
    }

    #[test]
    fn columns_of_many_pages_keep_every_cell(seed: u64, longest in prop::sample::select(vec![0, 30, 3000, 30_000])) {
        for ty in [MirrorType::String, MirrorType::Vector] {
            let lengths = (0..200_000 / (longest + 10)).map(|row: u64| (seed.wrapping_mul(row + 1) >> 20) % (longest + 1));
            let cells: Vec<_> = lengths.map(|length| vec![length as u8; 4 * length as usize]).collect();
            let cells: Vec<_> = cells.iter().map(|cell| Some(&cell[..])).collect();
            prop_assert!(column(ty, false, &cells).cells().eq(cells.iter().copied()));
        }
    }

    #[test]
    fn row_binary_survives_any_bytes(body: Vec<u8>, nullable: bool) {
        let types = [MirrorType::Label, MirrorType::Vector, MirrorType::Date32].map(|ty| Mapped { ty, nullable });
        let _ = read_row_binary(&types, &body);
    }
}

#[test]
fn labels_go_out_with_a_dictionary() {
    let labels = column(MirrorType::Label, true, &[Some(b"on"), None, Some(b""), Some(b"on")]);
    let [version, flags, entries, rows] = [1, 0x600, 3, 4].map(u64::to_le_bytes);
    let head = b"\x01\x04\x01e\x20LowCardinality(Nullable(String))";
    let expected = [&head[..], &version, &flags, &entries, b"\0\0\x02on", &rows, &[2, 0, 1, 2]].concat();
    assert_eq!(native_block(&["e".into()], vec![labels]).concat(), expected);
}

#[test]
fn labels_of_many_pages_go_out_in_order() {
    let cells: Vec<_> = [Some(&b"a"[..]), Some(b"b"), Some(b"c")].into_iter().cycle().take(60_000).collect();
    let block = native_block(&["e".into()], vec![column(MirrorType::Label, false, &cells)]).concat();
    assert!(block.ends_with(&[&60_000_u64.to_le_bytes()[..], &[1, 2, 3].repeat(20_000)].concat()));
}

#[test]
fn large_columns_are_not_copied() {
    let large = column(MirrorType::Float64, false, &[Some(&[7; 8][..]); 10_000]);
    let start = large.cells().next().flatten().unwrap().as_ptr();
    assert_eq!(native_block(&["x".into()], vec![large])[1].as_ptr(), start);
}

#[test]
fn reads_row_binary() {
    let types = [MirrorType::Label, MirrorType::Vector].map(|ty| Mapped { ty, nullable: true });
    let rows = vec![vec![None, Some(b"1234".to_vec())], vec![Some(b"a".to_vec()), Some(Vec::new())]];
    assert_eq!(read_row_binary(&types, b"\x01\x011234\0\x01a\0"), Ok(rows));
    assert_eq!(read_row_binary(&types, b"\x01\x01123"), Err(DecodeError::Truncated));
}

#[test]
fn reserved_names_get_a_suffix() {
    assert_eq!(["_sign", "_row_exists", "_Sign"].map(mirror_name), ["_sign_src", "_row_exists_src", "_Sign"]);
}
