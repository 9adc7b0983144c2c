//! The names under which a table's cells go into a payload.

use std::collections::{HashMap, HashSet};

use super::{Error, request, shown};

/// How many columns a message names.
const NAMED: usize = 20;

pub(super) struct Column {
    name: String,
    /// The name as a JSON string.
    pub(super) field: String,
    /// A column without a name is often just a spacer, and appears only where it has a value.
    pub(super) is_named: bool,
}

/// Gives every column a name of its own, so that no cell is lost.
pub(super) fn name(names: &[String]) -> Vec<Column> {
    let written: HashSet<_> = names.iter().map(|name| name.trim()).collect();
    let (mut taken, mut suffixes) = (HashSet::new(), HashMap::new());
    let column = |(number, given): (usize, &String)| {
        let (mut name, is_named) = (given.trim().to_owned(), !given.trim().is_empty());
        if !is_named || taken.contains(&name) {
            let (stem, least) = if is_named { (name.clone(), 2) } else { ("column".to_owned(), number) };
            let suffix: &mut usize = suffixes.entry(stem.clone()).or_default();
            while taken.contains(&name) || written.contains(&*name) {
                *suffix = least.max(*suffix + 1);
                name = format!("{stem}_{suffix}");
            }
        }
        taken.insert(name.clone());
        Column { field: request::quoted(&name), name, is_named }
    };
    (1..).zip(names).map(column).collect()
}

/// The names, for a message.
pub(super) fn list(columns: &[Column]) -> String {
    let names = Vec::from_iter(columns.iter().take(NAMED).map(|column| shown(&column.name))).join(", ");
    match columns.len().saturating_sub(NAMED) {
        0 => names,
        more => format!("{names} and {more} more"),
    }
}

/// The column of this name, in any letter case if that leaves no doubt.
pub(super) fn position(
    columns: &[Column],
    field: request::Field,
    name: &str,
    line: u64,
) -> Result<usize, Error> {
    let name = name.trim();
    let mut alike = (0..columns.len()).filter(|&at| columns[at].name.to_lowercase() == name.to_lowercase());
    let only_alike = alike.next().filter(|_| alike.next().is_none());
    let found = columns.iter().position(|column| column.name == name).or(only_alike);
    let flag = field.noun().replace(' ', "-");
    let reason = || format!("--{flag}-column {name:?} is not one of the columns {}", list(columns));
    found.ok_or_else(|| Error::at(line, reason()))
}
