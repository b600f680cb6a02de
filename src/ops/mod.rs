//! What operators ask for. Each operation takes the parts that it works on, and returns data to print.

pub mod cancel;
pub mod checksums;
pub mod copy;
pub mod lifecycle;
pub mod preview;
pub mod schemas;
mod stall;
pub mod status;
pub mod usage;
pub mod verify;
