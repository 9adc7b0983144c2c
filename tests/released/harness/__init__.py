"""What the promises are checked with. Nothing here knows the inside of a crate."""
