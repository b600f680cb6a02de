//! The suites that `scripts/test --all` adds.

mod engines;
mod real_node;
mod released;
mod s3;
mod sdk;
mod soak;
