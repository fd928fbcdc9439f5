//! The faults, which `--fault` and `PUT` or `DELETE /faults/NAME` switch.

use std::sync::atomic::{AtomicBool, Ordering};

use axum::extract::Path;
use axum::http::{Method, StatusCode};

#[derive(Clone, Copy)]
pub enum Fault {
    Sessions,
    Channel,
    Tasks,
    Cycle,
    Bytes,
    Labels,
    Native,
    Fragmentation,
    Spike,
}

const NAMES: [(&str, Fault); 9] = [
    ("sessions", Fault::Sessions),
    ("channel", Fault::Channel),
    ("tasks", Fault::Tasks),
    ("cycle", Fault::Cycle),
    ("bytes", Fault::Bytes),
    ("labels", Fault::Labels),
    ("native", Fault::Native),
    ("fragmentation", Fault::Fragmentation),
    ("spike", Fault::Spike),
];

static SWITCHES: [AtomicBool; NAMES.len()] = [const { AtomicBool::new(false) }; NAMES.len()];

impl Fault {
    pub fn named(name: &str) -> Result<Self, String> {
        let found = NAMES.iter().find(|(own, _)| *own == name).map(|(_, fault)| *fault);
        found.ok_or_else(|| {
            format!("no fault is named {name}; choose from {}", NAMES.map(|it| it.0).join(", "))
        })
    }

    pub fn is_on(self) -> bool {
        SWITCHES[self as usize].load(Ordering::Relaxed)
    }

    pub fn set(self, is_on: bool) {
        SWITCHES[self as usize].store(is_on, Ordering::Relaxed);
    }
}

pub async fn switch(method: Method, Path(name): Path<String>) -> Result<(), (StatusCode, String)> {
    Fault::named(&name).map_err(|message| (StatusCode::NOT_FOUND, message))?.set(method == Method::PUT);
    Ok(())
}
