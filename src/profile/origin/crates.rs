//! Well-known crate, package and function names. They are used only for a frame without a source file, and
//! must match whole: `http` is a dependency, and `http_gateway` is not.

use std::sync::LazyLock;

use hashbrown::HashSet;

const STANDARD: &[&str] =
    &["std", "core", "alloc", "hashbrown", "test", "proc_macro", "__rustc", "__gnu_cxx", "__cxxabiv1"];
/// A C++ program may have a namespace of such a name for its own code.
const ORDINARY_WORDS: &str = "alloc arrow base64 bytes chrono core flume http log lru parquet regex ring slab test \
    toml tracing url uuid warp";
const GO_STANDARD_PACKAGES: &str = "archive bufio bytes compress container context crypto database debug embed \
    encoding errors expvar flag fmt go hash html image index internal io iter log maps math mime net os path \
    reflect regexp runtime slices sort strconv strings sync syscall testing text time unicode unique vendor";

/// Crates and C++ namespaces, for a profile that comes without its program's own list.
const WELL_KNOWN: &str = "\
    absl actix actix_codec actix_http actix_router actix_rt actix_server actix_service actix_utils actix_web \
    ahash aho_corasick anyhow arc_swap arrayvec arrow arrow_array arrow_buffer arrow_data arrow_ipc \
    arrow_select async_channel async_compression async_executor async_io async_lock async_std async_stream \
    async_task aws_lc_rs axum axum_core axum_extra base64 bincode boost bumpalo bytes chrono \
    crossbeam crossbeam_channel crossbeam_deque crossbeam_epoch crossbeam_queue crossbeam_utils dashmap \
    diesel flate2 flume fmt folly futures futures_channel futures_core futures_executor futures_lite \
    futures_task futures_util google grpc_core h2 heaplens http http_body http_body_util httparse hyper \
    hyper_rustls hyper_tls hyper_util indexmap itertools lock_api log lru matchit miniz_oxide mio moka \
    native_tls nlohmann once_cell openssl opentelemetry opentelemetry_sdk parking_lot parking_lot_core \
    parquet prometheus prometheus_client prost rayon rayon_core rdkafka regex regex_automata regex_lite \
    regex_syntax reqwest ring rmp_serde rusqlite rustls serde serde_core serde_json serde_path_to_error \
    serde_urlencoded serde_yaml sharded_slab slab smallvec spdlog sqlx sqlx_core sqlx_mysql sqlx_postgres \
    sqlx_sqlite thread_local tinyvec tokio tokio_postgres tokio_rustls tokio_stream tokio_tungstenite \
    tokio_util toml tonic tower tower_http tower_layer tower_service tracing tracing_core tracing_futures \
    tracing_log tracing_opentelemetry tracing_subscriber tungstenite url uuid warp webpki zstd";

/// For a static program, and for folded stacks, where no module says that they are libc's.
const LIBC: &[&str] = &[
    "asprintf",
    "fdopen",
    "fopen",
    "fopen64",
    "getaddrinfo",
    "getdelim",
    "getline",
    "open_memstream",
    "opendir",
    "pthread_create",
    "realpath",
    "strdup",
    "strndup",
    "vasprintf",
    "wcsdup",
];
/// C reserves these for its implementation.
const LIBC_PREFIXES: &[&str] = &["__", "_IO_", "_dl_", "_nss_", "_nl_", "_obstack_"];

pub(super) fn is_ordinary_word(name: &str) -> bool {
    ORDINARY_WORDS.split_whitespace().any(|word| word == name)
}

/// Of Go, whose names start with their package's path.
pub(super) fn is_in_standard_package(function: &str) -> bool {
    let package = function.split_once(['/', '.']).map(|(first, _)| first);
    package.is_some_and(|package| GO_STANDARD_PACKAGES.split_whitespace().any(|standard| standard == package))
}

/// Whether only Rust could have given this name.
pub(super) fn is_rust(function: &str) -> bool {
    const PATHS: &[&str] = &[
        "alloc::vec::",
        "alloc::raw_vec::",
        "alloc::string::",
        "alloc::boxed::",
        "core::ops::",
        "core::iter::",
        "tokio::",
        "hyper::",
    ];
    function.starts_with('<') && function.contains(">::")
        || function.ends_with("{{closure}}")
        || function.contains("::{closure#")
        || PATHS.iter().any(|path| function.starts_with(path))
}

pub(super) fn is_standard(name: &str) -> bool {
    STANDARD.contains(&name)
}

pub(super) fn is_well_known(name: &str) -> bool {
    static NAMES: LazyLock<HashSet<&str>> = LazyLock::new(|| WELL_KNOWN.split_whitespace().collect());
    NAMES.contains(name)
}

pub(super) fn is_in_libc(function: &str) -> bool {
    LIBC.contains(&function.trim_start_matches('_'))
        || LIBC_PREFIXES.iter().any(|prefix| function.starts_with(prefix))
}
