//! Bounds what a config costs to load, before anything in it is compiled or expanded.
//!
//! The config of any stranger's fork is validated, and a few lines can stand for gigabytes: a
//! matrix multiplies its values, each stage copies `[defaults]`, and each testbed stores its stage
//! once more. The file is weighed as plain TOML, so that a new key is counted without further ado.
//! A value of the wrong type weighs what it is, and the reader refuses it afterwards.

use toml::{Table, Value};

use super::cases::MAX_CASES;
use super::error::{InvalidValue, KeyPath};
use super::resolve::MAX_RUNS;

const MAX_EXPANDED_BYTES: u64 = 32 << 20;
/// A value takes about this much memory beside its text.
const VALUE_BYTES: u64 = 64;
/// An entry of `results` counts as this much, since each stage that has it compiles its glob.
const RESULT_BYTES: u64 = 4096;

/// Every run has a copy of these keys from the top of the file.
const SHARED_KEYS: [&str; 4] = ["verdict", "ignore", "harness", "checkout"];
/// Every entry of `results` may get a copy of these keys of its stage.
const MAPPING_KEYS: [&str; 3] = ["pattern", "columns", "unit"];

/// A limit on the texts that are compiled when the config is read.
struct Compiled {
    what: &'static str,
    keys: &'static [&'static str],
    max_count: usize,
    max_bytes: usize,
}

const COMPILED: [Compiled; 2] = [
    Compiled {
        what: "globs for paths and branches",
        keys: &["branches", "harness", "ignore", "paths", "path"],
        max_count: 2000,
        max_bytes: 64 << 10,
    },
    Compiled {
        what: "patterns",
        keys: &["pattern"],
        max_count: 128,
        max_bytes: 32 << 10,
    },
];

/// The keys in these tables are the user's own names, and so are never compiled.
const VARIABLE_TABLES: [&str; 6] = ["env", "build_args", "matrix", "cases", "skip", "columns"];

pub fn check(file: &Table) -> Result<(), InvalidValue> {
    COMPILED.iter().try_for_each(|limit| limit.check(file))?;

    let no_defaults = Value::Table(Table::new());
    let defaults = file.get("defaults").unwrap_or(&no_defaults);
    let shared: u64 = SHARED_KEYS
        .iter()
        .filter_map(|key| file.get(*key))
        .map(weight)
        .sum();

    // Further stages and testbeds are refused before they are expanded.
    let stages = items(file.get("stage")).iter().take(MAX_RUNS + 1);
    let mut total = 0;
    for (index, own) in stages.enumerate() {
        let stage = Stage { own, defaults };
        let runs = items(stage.get("testbeds")).len().clamp(1, MAX_RUNS);
        total += runs as u64 * (shared + stage.weight());

        if total > MAX_EXPANDED_BYTES {
            let at = KeyPath::default().key("stage").index(index);
            return Err(at.invalid(format!(
                "with this stage, the config expands to more than the limit of {} MiB; each case \
                 copies its values, each stage copies [defaults], and each testbed its stage",
                MAX_EXPANDED_BYTES >> 20
            )));
        }
    }
    Ok(())
}

impl Compiled {
    fn check(&self, file: &Table) -> Result<(), InvalidValue> {
        let mut texts = Vec::new();
        self.collect(file, &mut texts);

        let bytes: usize = texts.iter().map(|text| text.len()).sum();
        if texts.len() <= self.max_count && bytes <= self.max_bytes {
            return Ok(());
        }
        Err(KeyPath::default().invalid(format!(
            "the {} are over the limit of {}, or of {} KiB together",
            self.what,
            self.max_count,
            self.max_bytes >> 10
        )))
    }

    fn collect<'a>(&self, table: &'a Table, texts: &mut Vec<&'a str>) {
        for (key, value) in table {
            if VARIABLE_TABLES.contains(&key.as_str()) {
                continue;
            }

            let values = value.as_array().map(Vec::as_slice);
            for value in values.unwrap_or(std::slice::from_ref(value)) {
                match value {
                    Value::Table(inner) => self.collect(inner, texts),
                    Value::String(text) if self.keys.contains(&key.as_str()) => texts.push(text),
                    _ => {}
                }
            }
        }
    }
}

struct Stage<'a> {
    own: &'a Value,
    defaults: &'a Value,
}

impl Stage<'_> {
    fn get(&self, key: &str) -> Option<&Value> {
        self.own.get(key).or(self.defaults.get(key))
    }

    /// Returns the size of one run of the stage.
    fn weight(&self) -> u64 {
        let (cases, matrix_bytes) = match self.own.get("cases") {
            Some(_) => (0, 0),
            None => self.matrix(),
        };
        let cases = cases.max(items(self.get("cases")).len() as u64);

        let skips = items(self.get("skip")).iter();
        let longest_reason = skips
            .filter_map(|skip| skip.get("reason"))
            .map(weight)
            .max();
        let reason_bytes = cases * longest_reason.unwrap_or(0);

        let mapping = MAPPING_KEYS.iter().filter_map(|key| self.get(key));
        let results = items(self.get("results")).len() as u64;
        let result_bytes = results * (RESULT_BYTES + mapping.map(weight).sum::<u64>());

        weight(self.own) + weight(self.defaults) + matrix_bytes + reason_bytes + result_bytes
    }

    /// Returns the number of cases in the matrix, and their size. A matrix with too many has none,
    /// since it is never expanded.
    fn matrix(&self) -> (u64, u64) {
        let Some(matrix) = self.get("matrix").and_then(Value::as_table) else {
            return (0, 0);
        };
        let lengths = matrix.values().map(|values| items(Some(values)).len());
        let cases = lengths.fold(1, usize::saturating_mul);
        if cases == 0 || cases > MAX_CASES {
            return (0, 0);
        }

        let mut bytes = 0;
        for (key, values) in matrix {
            let values = items(Some(values));
            let copies = (cases / values.len()) as u64;
            let entries = values.iter().map(|value| key.len() as u64 + weight(value));
            bytes += copies * entries.sum::<u64>();
        }
        (cases as u64, bytes)
    }
}

fn items(value: Option<&Value>) -> &[Value] {
    value.and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// Returns about how many bytes a copy of the value takes.
fn weight(value: &Value) -> u64 {
    let content = match value {
        Value::String(text) => text.len() as u64,
        Value::Array(values) => values.iter().map(weight).sum(),
        Value::Table(table) => table
            .iter()
            .map(|(key, value)| key.len() as u64 + weight(value))
            .sum(),
        _ => 0,
    };
    VALUE_BYTES + content
}

#[cfg(test)]
mod tests {
    use crate::config::Config;

    /// Joins `count` texts, in each of which a number takes the place of `#`.
    fn many(count: usize, text: &str) -> String {
        let numbered = |n: usize| text.replace('#', &n.to_string());
        (0..count).map(numbered).collect()
    }

    fn stages(count: usize) -> String {
        many(count, "[[stage]]\nname = 's#'\nrun = 'true'\n")
    }

    fn refusal(config: &str) -> String {
        assert!(config.len() < crate::config::MAX_BYTES);
        Config::parse(config).map(drop).unwrap_err().message
    }

    #[test]
    fn whatever_multiplies_is_refused_before_it_is_expanded() {
        let long = "y".repeat(100_000);
        let thousand = format!("n = [{}]", many(1000, "#,"));
        let one = stages(1);
        let all = stages(64);
        let testbeds = format!("testbeds = [{}]", many(64, "'t#',"));

        let configs = [
            format!("[defaults]\nmatrix = {{ {thousand}, flags = ['{long}'] }}\n{all}"),
            format!("{one}matrix = {{ {thousand}, {long} = [1] }}"),
            format!("{one}matrix = {{ {} {thousand} }}", many(9000, "k# = [1],")),
            format!(
                "{one}{testbeds}\nmatrix = {{ {thousand}, a = ['{}'] }}",
                &long[..900]
            ),
            format!("{one}matrix = {{ {thousand} }}\nskip = [{{ reason = '{long}' }}]"),
            format!(
                "{one}unit = '{long}'\nresults = [{}]",
                many(900, "{path='a'},")
            ),
            format!(
                "[defaults]\nresults = [{}]\n{all}",
                many(900, "{path='a'},")
            ),
            format!("[defaults]\nskip = [{}]\n{all}", many(20_000, "{n=#},")),
            format!("[defaults]\nneeds = [{}]\n{all}", many(40_000, "'s0',")),
            format!(
                "[verdict]\noverride = [{}]\n{all}",
                many(12_000, "{match='#'},")
            ),
        ];
        for (index, config) in configs.iter().enumerate() {
            let refusal = refusal(config);
            assert!(refusal.contains("limit of 32 MiB"), "{index}: {refusal}");
        }
    }

    #[test]
    fn whatever_is_compiled_is_refused_before_it_is_compiled() {
        let one = stages(1);
        let nested = format!("{}a{}", "{".repeat(1000), "}".repeat(1000));
        let large = r"{ path = 'a', pattern = '(?<value>\w{60})' },";

        let configs = [
            format!("ignore = [{}]\n{one}", many(20_000, "'*#?',")),
            format!(
                "{one}paths = [{}]",
                many(100, &format!("'{}',", "?".repeat(2000)))
            ),
            format!("{one}paths = ['{nested}']"),
            format!("{one}verdict.override = [{{ match = '{nested}' }}]"),
            format!(
                "{one}verdict.override = [{{ match = '{}' }}]",
                "?".repeat(200_000)
            ),
            format!("{one}results = [{}]", many(1000, large)),
            format!("{one}pattern = '(?<value>{})'", r"\w".repeat(15_000)),
        ];
        for (index, config) in configs.iter().enumerate() {
            let refusal = refusal(config);
            assert!(refusal.contains("the limit of"), "{index}: {refusal}");
        }
    }

    #[test]
    fn a_large_config_with_ordinary_values_loads() {
        let values = format!("[{}]", many(10, "'value_#',"));
        let config = format!(
            "ignore = [{}]\n[verdict]\noverride = [{}]\n\
             [defaults]\nbuild = '{}'\nenv = {{ pattern = '{}' }}\n\
             matrix = {{ model = {values}, batch = {values}, dtype = {values}, device = [0] }}\n{}",
            many(200, "'docs/#/**/*.md',"),
            many(300, "{ match = 'gemm_#*', threshold = '5%' },"),
            "make && ".repeat(500),
            "x".repeat(40_000),
            many(
                64,
                "[[stage]]\nname = 's#'\nrun = 'x'\npattern = '# (?<value>.+)'\n"
            ),
        );

        let config = Config::parse(&config).unwrap();
        assert_eq!(config.stages[63].cases(None).len(), 1000);
    }
}
