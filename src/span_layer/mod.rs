//! Tells the allocator which tracing span its thread is in.
#![allow(unsafe_code)]

mod fields;
mod levels;
mod names;
mod values;

pub use self::fields::SpanFieldsLayer;
pub use self::names::SpanLayer;
