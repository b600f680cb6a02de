//! The suites that `scripts/test --all` adds.

mod real_node;
mod released;
mod soak;
