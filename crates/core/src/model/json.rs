//! Taking JSON apart and putting it together, without changing a byte of its values.

use std::fmt;

use serde::{Deserializer, de};
use serde_json::value::RawValue;

use super::wire::clip;

/// The fields of an object in their order, repeats included. It stops at one more than `most`.
pub fn fields(json: &[u8], most: usize) -> Option<Vec<(String, &RawValue)>> {
    struct Fields<'a, 'de>(&'a mut Vec<(String, &'de RawValue)>, usize);

    impl<'de> de::Visitor<'de> for Fields<'_, 'de> {
        type Value = ();

        fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
            out.write_str("an object")
        }

        fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
            while self.0.len() <= self.1
                && let Some(field) = map.next_entry()?
            {
                self.0.push(field);
            }
            Ok(())
        }
    }

    let mut fields = Vec::new();
    let read = serde_json::Deserializer::from_slice(json).deserialize_map(Fields(&mut fields, most));
    (read.is_ok() || fields.len() > most).then_some(fields)
}

/// The start of the name of a field that takes over `limit` bytes, and is not one of the `payloads`.
///
/// Such a field is refused unread: parsing it, and quoting it in an error, would take many times its size.
pub fn huge_field(json: &[u8], limit: usize, payloads: &[&str]) -> serde_json::Result<Option<String>> {
    // No request has nearly so many fields, and the first that is unknown ends its parsing.
    const MOST_FIELDS: usize = 100;
    if json.len() <= limit {
        return Ok(None);
    }
    let Some(fields) = fields(json, MOST_FIELDS) else {
        return serde_json::from_slice::<&RawValue>(json).and(Ok(None));
    };
    let is_huge = |(name, value): &(String, &RawValue)| {
        name.len() + value.get().len() > limit && !payloads.contains(&&**name)
    };
    Ok(fields.into_iter().find(is_huge).map(|(name, _)| clip(name, 100)))
}

/// The elements of an array. It stops at one more than `most`.
pub fn elements(json: &[u8], most: usize) -> Option<Vec<&RawValue>> {
    struct Elements<'a, 'de>(&'a mut Vec<&'de RawValue>, usize);

    impl<'de> de::Visitor<'de> for Elements<'_, 'de> {
        type Value = ();

        fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
            out.write_str("an array")
        }

        fn visit_seq<A: de::SeqAccess<'de>>(self, mut array: A) -> Result<(), A::Error> {
            while self.0.len() <= self.1
                && let Some(element) = array.next_element()?
            {
                self.0.push(element);
            }
            Ok(())
        }
    }

    let mut elements = Vec::new();
    let read = serde_json::Deserializer::from_slice(json).deserialize_seq(Elements(&mut elements, most));
    (read.is_ok() || elements.len() > most).then_some(elements)
}

pub fn is_null(json: &[u8]) -> bool {
    json.trim_ascii() == b"null"
}

/// What sort of value it is, for a message.
pub fn sort(json: &[u8]) -> &'static str {
    match json.trim_ascii_start().first() {
        Some(b'{') => "an object",
        Some(b'[') => "a list",
        Some(b'"') => "a string",
        Some(b't' | b'f') => "a boolean",
        Some(b'n') => "null",
        _ => "a number",
    }
}

/// An object that is being written.
#[derive(Clone, Default)]
pub struct Object(Vec<u8>);

impl Object {
    /// An object with so many fields cannot have more set.
    pub const MOST_FIELDS: usize = 100_000;

    /// Begins as `json`, less the fields that are `replaced`. Null counts as an empty object.
    pub fn like(json: &[u8], is_replaced: impl Fn(&str) -> bool) -> Option<Self> {
        let kept = if is_null(json) { Vec::new() } else { fields(json, Self::MOST_FIELDS)? };
        let mut object = (kept.len() <= Self::MOST_FIELDS).then(Self::default)?;
        for (name, value) in kept.iter().filter(|(name, _)| !is_replaced(name)) {
            object.set(name, value.get().as_bytes());
        }
        Some(object)
    }

    pub fn set(&mut self, name: &str, value: &[u8]) {
        self.0.push(if self.0.is_empty() { b'{' } else { b',' });
        self.0.extend(string(name));
        self.0.push(b':');
        self.0.extend_from_slice(value);
    }

    /// How many bytes have been written.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.0.extend_from_slice(if self.0.is_empty() { b"{}" } else { b"}" });
        self.0
    }
}

pub fn string(text: &str) -> Vec<u8> {
    serde_json::to_vec(text).expect("any text can be written")
}
