//! Gives every column of a table a name of its own, so that no cell is lost.

use std::collections::HashSet;

use super::request::quoted;
use super::{Error, Item};

pub(super) struct Column {
    name: String,
    /// The name as a JSON string.
    pub(super) field: String,
    /// A column without a name is often just a spacer, and appears only where it has a value.
    pub(super) is_named: bool,
}

pub(super) fn columns(names: &[String], line: u64, notes: &mut Vec<Item>) -> Vec<Column> {
    let names: Vec<_> = names.iter().map(|name| name.trim()).collect();
    let written: HashSet<_> = names.iter().copied().collect();
    let mut taken = HashSet::new();
    let mut columns = Vec::new();
    for (number, given) in (1..).zip(names) {
        let is_named = !given.is_empty();
        let mut name = given.to_owned();
        if !is_named || taken.contains(given) {
            let (stem, mut suffix) = if is_named { (given, 2) } else { ("column", number) };
            while taken.contains(&name) || written.contains(&*name) {
                name = format!("{stem}_{suffix}");
                suffix += 1;
            }
            let why = if is_named { "repeats a name" } else { "has no name" };
            notes.push(Item::Note { line, text: format!("column {number} {why}, and is read as {name:?}") });
        }
        taken.insert(name.clone());
        columns.push(Column { field: quoted(&name), name, is_named });
    }
    columns
}

/// The column of this name, in any letter case if that leaves no doubt.
pub(super) fn position(columns: &[Column], name: &str, line: u64) -> Result<usize, Error> {
    let name = name.trim();
    let mut alike = (0..columns.len()).filter(|&at| columns[at].name.to_lowercase() == name.to_lowercase());
    let only_alike = alike.next().filter(|_| alike.next().is_none());
    columns.iter().position(|column| column.name == name).or(only_alike).ok_or_else(|| {
        let names: Vec<_> = columns.iter().map(|column| &column.name).collect();
        Error::at(line, format!("--key-column {name:?} is not one of the columns {names:?}"))
    })
}
