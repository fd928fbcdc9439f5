//! `fragmentation`: a table is rebuilt again and again, and the few entries that are kept each pin a page.

use std::sync::{Arc, Mutex};

use axum::extract::{Path, State};

use crate::app::App;
use crate::faults::Fault;

const TERMS_PER_QUERY: usize = 400;
/// Freed slots are reused, so fragmentation needs a table that is large before it is thinned.
const MAX_TERMS: usize = 500_000;
const MAX_HEALTHY_TERMS: usize = 2_000;
const KEPT_ONE_IN: usize = 40;

#[derive(Default)]
pub struct Suggestions(Mutex<Terms>);

#[derive(Default)]
struct Terms {
    recent: Vec<Box<str>>,
    popular: Vec<Box<str>>,
    rebuilds: usize,
}

pub async fn suggest(State(app): State<Arc<App>>, Path(term): Path<String>) -> String {
    let mut terms = app.search.0.lock().unwrap();
    // Each rebuild has another size class, as when queries drift, so that it cannot fill the old holes.
    let width = 48 + 16 * (terms.rebuilds % 6);
    terms.recent.extend((0..TERMS_PER_QUERY).map(|variant| format!("{variant:0width$}").into()));
    if Fault::Fragmentation.is_on() && terms.recent.len() >= MAX_TERMS {
        let recent = std::mem::take(&mut terms.recent);
        terms.popular.extend(recent.into_iter().step_by(KEPT_ONE_IN));
        terms.rebuilds += 1;
    } else if !Fault::Fragmentation.is_on() && terms.recent.len() >= MAX_HEALTHY_TERMS {
        terms.recent.clear();
    }
    term
}
