//! What an operator on call uses: status, plan, cancel, probes, metrics and logs.

mod cancel;
mod plan;
mod probes;
mod status;
