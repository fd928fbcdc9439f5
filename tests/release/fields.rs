//! The name and type of every JSON field. Fields may be added.

use serde_json::{Value, json};

/// In a shape, a string lists the types allowed, and `[shape]` is an array that is not empty.
#[track_caller]
pub fn assert_shape(value: &Value, shape: &Value) {
    if let Err(fault) = check(value, shape, "") {
        panic!("{fault} in {value:#}");
    }
}

fn check(value: &Value, shape: &Value, path: &str) -> Result<(), String> {
    match (shape, value) {
        (Value::Object(shapes), Value::Object(fields)) => shapes.iter().try_for_each(|(name, shape)| {
            let path = format!("{path}.{name}");
            check(fields.get(name).ok_or(format!("{path} is missing"))?, shape, &path)
        }),
        (Value::Array(shapes), Value::Array(items)) if !items.is_empty() => {
            items.iter().try_for_each(|item| check(item, &shapes[0], &format!("{path}[]")))
        }
        (Value::String(types), _) if types.split('|').any(|name| has_type(value, name)) => Ok(()),
        _ => Err(format!("{path} is {value}, not {shape},")),
    }
}

fn has_type(value: &Value, name: &str) -> bool {
    match name {
        "null" => value.is_null(),
        "boolean" => value.is_boolean(),
        "integer" => value.is_i64() || value.is_u64(),
        "number" => value.is_number(),
        "string" => value.is_string(),
        "strings" => value.as_array().is_some_and(|items| items.iter().all(Value::is_string)),
        "array" => value.is_array(),
        "object" => value.is_object(),
        _ => panic!("no type is named {name}"),
    }
}

/// `base`, with the fields of `more` added or replaced.
pub fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

/// Of a sampled heap whose functions all have lines.
pub fn top() -> Value {
    json!({
        "metric": "string", "unit": "string", "total": "integer", "margin": "integer", "notes": "strings",
        "sites": [{
            "function": "string", "location": "string", "value": "integer", "margin": "integer",
            "share": "number", "bytes": "integer", "objects": "integer",
        }],
    })
}

/// Of two such heaps.
pub fn diff() -> Value {
    let numbers = json!({
        "before": "integer", "after": "integer", "change": "integer", "margin": "integer", "within_noise": "boolean",
    });
    let site = with(numbers.clone(), json!({ "function": "string", "location": "string" }));
    with(numbers, json!({ "metric": "string", "unit": "string", "notes": "strings", "sites": [site] }))
}

pub fn leaks() -> Value {
    json!({
        "verdict": "string", "summary": "string", "unit": "string", "observed": "number", "wait": "number|null",
        "limit": "integer|null", "seconds_to_limit": "number|null", "notes": "strings",
        "suspects": "array", "levelled_off": "array",
        "history": [{ "at": "number", "heap": "integer", "used": "integer|null" }],
    })
}

fn grower() -> Value {
    json!({
        "function": "string", "location": "string|null", "span": "string|null", "stack": ["string"],
        "bytes": "integer", "growth": "integer", "series": ["integer"],
    })
}

/// `rate` is the field that the report's unit calls for.
pub fn suspect(rate: &str) -> Value {
    let fields =
        json!({ "bytes_per_second": "null", rate: "number", "margin": "number", "growing_for": "number" });
    with(grower(), fields)
}

pub fn plateau() -> Value {
    with(grower(), json!({ "flat_for": "number" }))
}

pub fn sampling() -> Value {
    json!({ "active": "boolean", "interval": "integer" })
}

/// With a finding and an error to show.
pub fn status() -> Value {
    json!({
        "ok": "boolean", "version": "string", "sampling": sampling(), "unwinder": "string", "tracking": "boolean",
        "cpu_profiles": "integer", "dwarf_loads": "integer",
        "findings": [{ "severity": "string", "cause": "string", "fix": "string" }],
        "recent_errors": [{ "message": "string", "seconds_ago": "integer" }],
    })
}

pub const RSS_PARTS: [&str; 8] = [
    "live_heap",
    "fragmentation",
    "freed_not_returned",
    "allocator_metadata",
    "profiler",
    "outside_jemalloc",
    "mapped_files",
    "shared_memory",
];
pub const CGROUP_PARTS: [&str; 5] = ["this_process", "other_processes", "tmpfs", "page_cache", "kernel"];

fn integers(names: &[&str]) -> Value {
    names.iter().map(|&name| (name, "integer")).collect()
}

/// Under a limit.
pub fn memory() -> Value {
    let rest = json!({
        "summary": "string", "largest_gap": "string|null", "parts": integers(&RSS_PARTS), "cgroup": "object|null",
    });
    with(integers(&["used", "limit", "rss", "allocated", "untouched", "swapped"]), rest)
}

pub fn cgroup() -> Value {
    json!({ "version": "integer", "limit": "integer|null", "usage": "integer", "parts": integers(&CGROUP_PARTS) })
}

pub fn saved() -> Value {
    json!({ "profiles": [{ "name": "string", "time": "integer", "percent": "integer", "this_life": "boolean" }] })
}

/// With a site and a report, both from a named thread in a span.
pub fn tracking() -> Value {
    let place = json!({
        "function": "string", "location": "string", "stack": ["string"], "span": "string", "thread": "string",
        "bytes": "integer",
    });
    let holding = json!({ "objects": "integer", "oldest_seconds": "number", "newest_seconds": "number" });
    json!({
        "active": "boolean", "min_alloc_size": "integer", "backtrace_every": "integer", "seconds": "number",
        "bytes": "integer", "objects": "integer", "missed_objects": "integer", "missed_bytes": "integer",
        "reports_dropped": "integer", "notes": "strings",
        "sites": [with(place.clone(), holding)],
        "reports": [with(place, json!({ "after_seconds": "number" }))],
    })
}
