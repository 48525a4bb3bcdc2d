//! Measures how long the server judges a pull request with many rows, each with 50 runs of history.
//! The time is that of all rounds together, and includes reading the history from the store.

use crate::world::World;

const HISTORY_RUNS: usize = 50;

/// Prints `$rows` rows with 1 % of noise and an occasional spike, or those that are asked for if
/// the file `OBEYS` exists. With the file `SLOWER`, ten rows take a tenth longer.
const BENCHMARK: &str = r#"
[ -e OBEYS ] && list=$BENCHWARDEN_ROWS
slower=$(ls | grep -c SLOWER || true)
awk -v rows="$rows" -v seed="$(wc -l < $T/trace)" -v list="$list" -v slower="$slower" '
BEGIN {
  srand(seed)
  while (list != "" && (getline name < list) > 0) wanted[name]
  print "name,value,unit"
  for (row = 0; row < rows; row++) {
    if (list != "" && !(("op" row) in wanted)) continue
    value = 97 + 2 * (rand() + rand() + rand()) + (rand() < 0.01) * 20 * rand()
    print "op" row "," value * (slower && row < 10 ? 1.1 : 1) ",ms"
  }
}' > rows.csv
"#;

fn pull_request(world: &World, what: &str, files: &[(&str, &str)]) {
    let judging = || world.metric("judging_seconds_total");
    let executions = || world.read("trace").lines().count();
    let seconds_before = judging();
    let executions_before = executions();

    let pr = world.open(&what.replace([' ', ','], "-"), files);
    world.settle();
    println!(
        "  {what}: {:.2} s, {} executions. {}",
        judging() - seconds_before,
        executions() - executions_before,
        world.verdict(pr, "performance")
    );
}

pub fn run() {
    for rows in [50_000, 5_000] {
        let config = format!(
            "[[stage]]\nname = 'perf'\nrun = 'sh job.sh rows.csv'\nformat = 'csv'\n\
             env = {{ rows = {rows} }}"
        );
        let mut world = crate::empty();
        world.seed(&config, &[("hook.sh", BENCHMARK)]);
        world.serve(&[]);
        for run in 0..HISTORY_RUNS {
            world.push_branch("main", &format!("past{run}"), &[]);
            world.settle();
        }

        println!("{rows} rows");
        pull_request(&world, "unchanged, ignoring the filter", &[]);
        pull_request(&world, "ten slower, ignoring the filter", &[("SLOWER", "")]);

        world.push_branch("main", "obeying", &[("OBEYS", "")]);
        world.settle();
        pull_request(&world, "unchanged, obeying the filter", &[]);
        pull_request(&world, "ten slower, obeying the filter", &[("SLOWER", "")]);
    }
}
