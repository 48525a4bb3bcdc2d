//! Measures how long the default rule takes for many rows, each with 50 runs of history. The time
//! includes starting the binary and reading the JSON.

use std::time::Instant;

use serde_json::json;

pub fn run() {
    let world = crate::empty();
    let mut random = fastrand::Rng::with_seed(1);
    for rows in [5_000, 50_000] {
        let mut value = || 100.0 + random.f64() + random.f64();
        let row = |row| {
            let history: Vec<f64> = (0..50).map(|_| value()).collect();
            json!({
                "name": format!("row {row}"),
                "better": "lower",
                "history": history,
                "head": [value()],
                "reruns_left": 3,
            })
        };
        let input = json!({"rows": (0..rows).map(row).collect::<Vec<_>>()});
        world.write("rows", format!("{input}\n"));

        let once = |_| {
            let start = Instant::now();
            let output = world
                .command(&["judge"])
                .stdin(std::fs::File::open(world.path("rows")).unwrap())
                .output()
                .unwrap();
            let answer = String::from_utf8_lossy(&output.stdout);
            assert_eq!(answer.matches("verdict").count(), rows);
            start.elapsed().as_secs_f64()
        };

        let seconds = crate::median((0..5).map(once).collect());
        println!("{rows} rows: {seconds:.3} s");
    }
}
