//! These methods import made-up histories, and read the JSON about them.

use serde_json::Value;

use super::World;

/// Returns the id of an imported run's commit.
pub fn commit(run: usize) -> String {
    format!("{:07x}{}", 0xc00_0000 + run, "0".repeat(33))
}

/// Takes each level with its number of runs, and adds a little noise.
pub fn levels(levels: &[(f64, usize)]) -> Vec<f64> {
    let values = levels.iter().flat_map(|(value, runs)| vec![*value; *runs]);
    let wobble = |(run, value): (usize, f64)| value * (0.998 + (run * 7 % 5) as f64 / 1000.0);
    values.enumerate().map(wobble).collect()
}

/// Returns the day of an imported run. There is one run a day from this first one.
pub fn day(run: usize) -> jiff::civil::Date {
    jiff::civil::date(2024, 1, 1) + jiff::Span::new().days(run as i64)
}

impl World {
    /// Imports a history into the repository. `series` has the cells of each line under `columns`,
    /// and the values that this line has in each run.
    pub fn import(&self, columns: &str, series: &[(impl AsRef<str>, Vec<f64>)], flags: &[&str]) {
        let mut table = format!("commit,date,{columns},value\n");
        for (cells, values) in series {
            let cells = cells.as_ref();
            for (run, value) in values.iter().enumerate() {
                table += &format!("{},{}T12:00:00Z,{cells},{value}\n", commit(run), day(run));
            }
        }
        self.write("history.csv", table);

        let arguments = [&["import", "history.csv", "--repo", "acme/kernels"], flags].concat();
        let output = self.command(&arguments).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    /// Returns the admin's JSON for a path below the repository's.
    #[track_caller]
    pub fn json(&self, path: &str) -> Value {
        let (status, body) = self.as_admin("GET", &format!("/api/v1/repos/acme/kernels{path}"));
        assert_eq!(status, 200, "{path}: {body}");
        serde_json::from_str(&body).unwrap()
    }

    /// Returns the admin's page for a path below the repository's.
    pub fn page(&self, path: &str) -> String {
        self.as_admin("GET", &format!("/repos/acme/kernels{path}"))
            .1
    }

    /// Returns the path, below the repository's, of the first trend that a query lists.
    pub fn trend_path(&self, query: &str) -> String {
        let listed = self.json(&format!("?{query}"));
        format!(
            "/benchmarks/{}",
            listed["benchmarks"][0]["id"].as_str().unwrap()
        )
    }
}

/// Returns one field of each item of a list.
pub fn each(list: &Value, field: &str) -> Vec<Value> {
    let items = list.as_array().unwrap().iter();
    items.map(|item| item[field].clone()).collect()
}

#[track_caller]
pub fn assert_near(value: &Value, expected: f64) {
    let value = value.as_f64().unwrap();
    assert!((value - expected).abs() < 0.01, "{value} is not {expected}");
}
