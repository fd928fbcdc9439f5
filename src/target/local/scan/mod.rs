//! What a scan for holders needs to know about this process.
#![allow(dead_code)]

mod roots;
