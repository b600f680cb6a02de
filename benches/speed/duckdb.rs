//! DuckDB on the archive's files, as a baseline.

use std::path::Path;
use std::process::Command;

use fuelcast::records::Id;

use crate::report::{Samples, runs};

const SCRIPT: &str = "
import duckdb, json, pathlib, sys, time
archive, values, *queries = sys.argv[1:]
for manifest in pathlib.Path(archive).glob('*/manifest.jsonl'):
    paths = [str(manifest.parent / json.loads(line)['path']) for line in open(manifest)]
    duckdb.read_parquet(paths).create_view(manifest.parent.name.split('_')[1])
for value in values.split():
    started = time.perf_counter()
    assert all(duckdb.execute(query, [value]).fetchall() for query in queries)
    print((time.perf_counter() - started) * 1000)";

/// The milliseconds that all queries take together, for each of the first few values as `$1`. Each stream is a view.
pub fn time(archive: &Path, queries: &[String], values: &[Id]) -> Samples {
    let values: Vec<String> = values.iter().take(runs() as usize).map(Id::to_string).collect();
    let python = std::env::var("ENGINES_PYTHON").expect("no ENGINES_PYTHON: use scripts/bench");
    let mut command = Command::new(python);
    command.args(["-c", SCRIPT]).arg(archive).arg(values.join(" ")).args(queries);
    let ran = command.output().unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    let (printed, mut samples) = (String::from_utf8(ran.stdout).unwrap(), Samples::default());
    printed.lines().filter_map(|line| line.parse().ok()).for_each(|ms| samples.add(ms));
    samples
}
