//! Each file in `tests/formats/FORMAT/` is read, and held against its snapshot.

use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

fn samples() -> Vec<(PathBuf, Vec<u8>)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats");
    let files = walkdir::WalkDir::new(root)
        .sort_by_file_name()
        .into_iter()
        .flatten()
        .filter(|entry| entry.file_type().is_file());
    files.map(|entry| (entry.path().to_owned(), std::fs::read(entry.path()).unwrap())).collect()
}

fn shown(reading: &Reading) -> String {
    let row = |row: &Row| {
        let metrics = row.metrics.iter().map(|metric| {
            format!(" | {} {} {} {:?} x{}", metric.name, metric.value, metric.unit, metric.better, metric.samples.len())
        });
        format!(
            "{:?} {}{}{}\n",
            row.status,
            row.id,
            metrics.collect::<String>(),
            row.note.as_ref().map(|note| format!(" # {note}")).unwrap_or_default()
        )
    };
    reading.rows.iter().map(row).chain(reading.problems.iter().map(|problem| format!("problem: {problem}\n"))).collect()
}

fn read_text(text: &str) -> String {
    shown(&read(text.as_bytes(), AUTO, "file").unwrap())
}

#[test]
fn every_format_has_samples_which_are_detected_and_read() {
    let mut readings = std::collections::BTreeMap::<&str, String>::new();
    for (path, bytes) in samples() {
        let reading = read(&bytes, AUTO, "file").unwrap();
        assert!(path.parent().unwrap().ends_with(reading.format), "{} is taken for {}", path.display(), reading.format);
        *readings.entry(reading.format).or_default() +=
            &format!("--- {}\n{}", path.file_name().unwrap().display(), shown(&reading));
    }
    assert_eq!(readings.len(), ids().len());
    for (format, text) in readings {
        insta::assert_snapshot!(format, text);
    }
}

#[test]
fn every_sample_reads_the_same_as_windows_or_a_terminal_leaves_it() {
    for (path, bytes) in samples() {
        let text = String::from_utf8(bytes).unwrap();
        let rows = |bytes: &[u8]| read(bytes, AUTO, "file").unwrap().rows;
        let coloured: String = text.lines().map(|line| format!("\x1b[1;32m{line}\x1b[0m\n")).collect();
        let variants = [
            text.replace('\n', "\r").into_bytes(),
            format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(),
            format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
            format!("Nightly results\n\n 10%\r 99%\r{coloured}\nwarning: the fan is loud\n").into_bytes(),
        ];
        for (index, variant) in variants.iter().enumerate() {
            assert_eq!(rows(variant), rows(text.as_bytes()), "variant {index} of {}", path.display());
        }
    }
}

#[test]
fn a_table_reads_the_same_as_a_spreadsheet_saves_it() {
    let clean = read_text("name,batch,value,unit\nbert,8,1234.5,us\n");
    for text in [
        "sep=;\nName;Batch;Value;Unit\n;;;\nbert;8;1.234,5;µs\n",
        "Results, December\n\nNAME\tBATCH\tVALUE\tUNIT\t\n bert \t8\t1,234.5\tusec\t\n",
        "\"unit\",\"value\",\"name\",\"batch\"\n\"μs\",\"1 234.5\",\"bert\",\"8\"\n",
        "| name | batch | value | unit |\n|:--|--|--:|--|\n| bert | 8 | 1234.5 | us |\n",
    ] {
        assert_eq!(read_text(text), clean, "{text}");
    }
}

#[test]
fn a_bad_row_is_named_with_its_line_and_the_others_are_kept() {
    let text = "title\nname,value,unit\n\na,1,ms\n\n\nb,NaN,ms\nc,1,5,ms\n,2,ms\nd,,ms\ne,\"1,000\",ms\nf,0,ms\ng,\"3,ms\nh,4,ms\n";
    insta::assert_snapshot!("bad_rows", read_text(text));
    assert!(shown(&read(b"name,value,unit\na,1,\xb5s\n", AUTO, "file").unwrap()).contains("save the file as UTF-8"));
}

#[test]
fn more_rows_than_the_limit_are_refused() {
    let text = (0..=MOST_ROWS).fold("name,value,unit\n".to_owned(), |text, n| text + &format!("{n},1,s\n"));
    assert_eq!(read(text.as_bytes(), AUTO, "file").unwrap_err(), Unreadable::TooManyRows);
}

#[test]
fn rows_of_different_files_are_not_samples_of_each_other() {
    let file = |name: &str| (name.to_owned(), read(b"name,value,unit\ngemm,1,ms\n", AUTO, name).unwrap());
    let (rows, _) = join(vec![file("fp16.csv"), file("fp32.csv")]);
    assert_eq!(
        rows.iter().map(|row| row.id.to_string()).collect::<Vec<_>>(),
        ["gemm file=fp16.csv", "gemm file=fp32.csv"]
    );
}

proptest! {
    #![proptest_config(Config { cases: 40, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_reader_panics_or_gives_a_value_that_is_no_number_on_cut_or_altered_input(
        cut: prop::sample::Index,
        edits in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(b"\n\",:|{}[] .-e09\xc2".to_vec())), 0..4),
    ) {
        for (path, mut bytes) in samples() {
            for (at, byte) in &edits {
                let at = at.index(bytes.len());
                bytes[at] = *byte;
            }
            let own = path.parent().unwrap().file_name().unwrap().to_str().unwrap();
            for (format, length) in [(AUTO, bytes.len()), (own, cut.index(bytes.len()))] {
                let rows = read(&bytes[..length], format, "file").map(|reading| reading.rows).unwrap_or_default();
                prop_assert!(rows.iter().flat_map(|row| &row.metrics).all(|metric| metric.value.is_finite()));
            }
        }
    }
}
