//! Measures how long `benchwarden parse` takes for a large file, and its peak memory. Each sample
//! in `tests/formats` is read after a long log of other output, and repeated until it fills the
//! file.

use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::world::World;

const CHATTER: &str = "\
[12/01/2026-02:00:03] [V] [TRT] Tactic: 0x5f31c22ec167f384, time: 0.0412 ms, name = conv_3x3, \
status: ok
\x1b[32mINFO\x1b[0m 12-01 02:00:03 benchmark.py:88] step 4120 | loss 2.3141 | value 0.93 | \
1,204 samples
[ 37%] Building CXX object src/CMakeFiles/kernels.dir/gemm_f16.cpp.o
 41%|####      | 412/1000 [00:08<00:11, 51.20it/s]\r
";

/// Parses a text, and returns the seconds, the peak memory in MB, and the line that counts the
/// rows.
fn parse(world: &World, text: &str, format: &str) -> (f64, f64, String) {
    world.write("large", text);
    let start = Instant::now();
    let mut peak = 0.0;
    let output = std::fs::File::create(world.path("rows")).unwrap();
    let mut child = world
        .command(&["parse", "large"])
        .stdout(output)
        .stderr(Stdio::null())
        .spawn()
        .unwrap();

    while child.try_wait().unwrap().is_none() {
        peak = crate::memory(child.id(), "VmHWM").unwrap_or(peak);
        std::thread::sleep(Duration::from_millis(2));
    }

    let seconds = start.elapsed().as_secs_f64();
    let count = world.read("rows").lines().next().unwrap().to_owned();
    assert!(
        child.wait().unwrap().success() && count.ends_with(format),
        "{format}: {count}"
    );
    (seconds, peak, count)
}

pub fn run() {
    let world = crate::empty();
    let files =
        walkdir::WalkDir::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats")).min_depth(2);
    println!("sample: after a log of 12.5 MB, of 50 MB; repeated to 12.5 MB, to 50 MB");

    for file in files.sort_by_file_name().into_iter().flatten() {
        let sample = std::fs::read_to_string(file.path()).unwrap();
        let folder = file.path().parent().unwrap();
        let format = folder.file_name().unwrap().to_str().unwrap();
        let filled = |part: &str, bytes: usize| part.repeat(bytes / part.len());

        // Rows without names would not merge when repeated, and so would pass the limit on rows.
        let is_named =
            parse(&world, &sample, format).2 == parse(&world, &sample.repeat(2), format).2;
        let sizes = [12_500_000, 50_000_000];
        let mut texts = Vec::from(sizes.map(|bytes| filled(CHATTER, bytes) + &sample));
        if is_named {
            texts.extend(sizes.map(|bytes| filled(&sample, bytes)));
        }

        let figures: Vec<String> = texts
            .iter()
            .map(|text| parse(&world, text, format))
            .map(|(seconds, peak, _)| format!("{seconds:.2} s {peak:.0} MB"))
            .collect();
        println!(
            "{format}/{}: {}",
            file.file_name().display(),
            figures.join(", ")
        );
    }
}
