//! `peers [FILTER]` measures every workload whose name has the filter in it, and prints Markdown.
//! `peers instructions [FILTER]` counts instructions instead.
//! Each measurement is a process of its own: `peers measure CLIENT WORKLOAD PORT CALLS`.

mod chart;
mod clients;
mod data;
mod instructions;
mod measure;
mod report;
mod rounds;

use std::{env, fs};

type Result<T = (), E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;

fn main() -> Result {
    let arguments: Vec<String> = env::args().skip(1).collect();
    if let [verb, client, workload, port, calls] = &arguments[..]
        && verb == "measure"
    {
        return clients::run(client, workload, port.parse()?, calls.parse()?);
    }
    if let [verb, filter @ ..] = &arguments[..]
        && verb == "instructions"
    {
        return instructions::print_table(filter.first().map_or("", String::as_str));
    }
    let filter = arguments.first().map_or("", String::as_str);
    let results = rounds::run(filter)?;
    print!("{}", report::tables(&results));
    if filter.is_empty() {
        fs::write(
            concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/performance.svg"),
            chart::draw(&results),
        )?;
    }
    Ok(())
}
