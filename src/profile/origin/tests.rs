use super::Origin::{Application, Dependency, Standard, Unnamed};
use super::*;
use crate::profile::{Location, Mapping};

const STORE: &str = "/nix/store/0123456789abcdfghijklmnpqrsvwxyz";

fn frame(name: &str, file: &str) -> Frame {
    Frame { file: file.into(), ..Frame::named(name) }
}

fn profile_with_main(name: &str, file: &str) -> Profile {
    let main = (!name.is_empty()).then(|| frame(name, file));
    Profile { program: Program { main, ..Program::default() }.into(), ..Profile::default() }
}

#[track_caller]
fn assert_files(profile: &Profile, origin: Origin, files: &[&str]) {
    for file in files {
        assert_eq!(Origins::new(profile).of(&frame("f", file), None), origin, "{file}");
    }
}

#[test]
fn every_compilers_standard_library_is_known() {
    for root in [
        "/rustc/59807616e1fa2540724bfbac14d7976d7e4a3860/",
        "/build/rustc-1.95.0-src/",
        "/build/rustc-1.95.0-src////////////////////////",
        "/usr/src/rustc-1.63.0/",
        "/builddir/build/BUILD/rustc-1.80.1-src/",
        "/home/ci/.rustup/toolchains/stable/lib/rustlib/src/rust/",
        "",
    ] {
        let files = ["alloc/src/vec/mod.rs", "core/src/option.rs", "std/src/../../backtrace/src/lib.rs"];
        let files = files.map(|file| format!("{root}library/{file}"));
        assert_files(&Profile::default(), Standard, &files.each_ref().map(String::as_str));
    }
}

#[test]
fn a_toolchain_of_any_name_is_learnt_from_the_profile() {
    let (core, hashbrown) = ("/opt/tc/1/library/core/src/option.rs", "/opt/tc/1/vendor/hashbrown/src/map.rs");
    let mut profile = Profile::default();
    assert_files(&profile, Application, &[core]);
    let frames = [frame("push", "/opt/tc/1/library/alloc/src/vec/mod.rs")].into();
    profile.add_location(Location { frames, ..Location::default() });
    assert_files(&profile, Standard, &[core, hashbrown]);
}

#[test]
fn dependencies_are_known_in_every_layout_and_give_their_crate() {
    for file in [
        "/home/ci/.cargo/registry/src/index-1949cf8c6b5b557f/odd-one-1.0.0/src/lib.rs",
        "/home/ci/.cargo/registry/src/index-1949cf8c6b5b557f/odd-one-1.0.0-rc.1/lib.rs",
        "/usr/share/cargo/registry/odd-one-1.0.0/src/lib.rs",
        "/usr/local/cargo/git/checkouts/odd-one-1a2b3c4d5e6f7a8b/abc1234/src/lib.rs",
        "/usr/local/cargo/git/checkouts/many-1a2b3c4d5e6f7a8b/abc1234/crates/odd-one/src/lib.rs",
        &format!("{STORE}-cargo-package-odd-one-1.0.0/src/lib.rs"),
        &format!("{STORE}-vendor-cargo-deps/c19b7c6f/odd-one-1.0.0/src/lib.rs"),
        "/build/shop-0.1.0-vendor/odd-one-1.0.0/src/lib.rs",
        "/build/cargo-vendor-dir/odd-one-1.0.0/src/lib.rs",
        "/usr/src/shop/vendor/odd-one/src/lib.rs",
        "odd-one-1.0.0/src/lib.rs",
    ] {
        assert_files(&Profile::default(), Dependency, &[file]);
        assert_files(&profile_with_main("shop::main", "/usr/src/shop/src/main.rs"), Dependency, &[file]);
        assert_eq!(dependency_crate(file).as_deref(), Some("odd_one"), "{file}");
    }
    let headers = ["/usr/include/zlib.h", &format!("{STORE}-boost-1.87-dev/include/boost/any.hpp")];
    assert_files(&Profile::default(), Dependency, &headers);
    assert_files(&Profile::default(), Dependency, &["/app/third_party/cjson/cJSON.c"]);
}

#[test]
fn the_users_own_directories_may_be_called_anything() {
    let files = [
        "/app/src/vendor/payouts/mod.rs",
        "/app/crates/vendor/src/lib.rs",
        "/home/me/multi-vendor/api/src/lib.rs",
        "/home/me/library/core/src/loans.rs",
        "library/books/src/lib.rs",
        "/build/shop-0.1.0/src/cart.rs",
        "/home/me/deps/shop/cart.c",
        "/home/me/rustc/notes/src/lib.rs",
        &format!("{STORE}-source/src/cart.rs"),
    ];
    assert_files(&Profile::default(), Application, &files);
}

#[test]
fn what_a_file_shares_with_main_counts_for_nothing() {
    for root in ["/srv/vendor/shop", "/root/.cargo/registry/src/index/shop-1.2.0", "/build/shop-1.2.0"] {
        let profile = profile_with_main("shop::main", &format!("{root}/src/main.rs"));
        assert_files(
            &profile,
            Application,
            &[&format!("{root}/src/cart.rs"), &format!("{root}/db/src/lib.rs")],
        );
        let others =
            [&format!("{root}/vendor/odd/src/lib.rs"), "/root/.cargo/registry/src/index/odd-1.0.0/src/a.rs"];
        assert_files(&profile, Dependency, &others);
    }
    let shop = profile_with_main("shop::main", "/app/src/main.rs");
    assert_files(
        &shop,
        Application,
        &["/app/services/vendor/payouts/src/lib.rs", "/app/vendor-portal/api/src/lib.rs"],
    );
    assert_files(
        &shop,
        Dependency,
        &["/app/vendor-crates/lru/src/lib.rs", "/app/.cargo/crates/lru/src/lib.rs"],
    );
    let redis = profile_with_main("main", "/build/redis/src/server.c");
    assert_files(&redis, Application, &["/build/redis/src/sds.c"]);
    assert_files(&redis, Dependency, &["/build/redis/deps/lua/src/lmem.c"]);
    assert_files(
        &profile_with_main("main", "src/server.c"),
        Dependency,
        &["deps/lua/lmem.c", "../deps/lua/lmem.c"],
    );
}

#[test]
fn go_is_told_apart_by_package() {
    for (name, file, origin) in [
        ("net/http.(*conn).serve", "/usr/local/go/src/net/http/server.go", Standard),
        ("bytes.growSlice", "bytes/buffer.go", Standard),
        ("github.com/a/b.New", "/go/pkg/mod/github.com/a/b@v1.2.0/b.go", Dependency),
        ("github.com/me/shop/cart.Add", "/src/shop/cart/add.go", Application),
        ("main.main", "/src/shop/main.go", Application),
    ] {
        assert_eq!(Origins::new(&Profile::default()).of(&frame(name, file), None), origin, "{name}");
    }
}

#[test]
fn names_alone_tell_whose_code_it_is() {
    for (name, origin) in [
        ("shop::cart::add", Application),
        ("load_table", Application),
        ("http_gateway::route", Application),
        ("log_shipper::batch", Application),
        ("<shop::Cart as core::clone::Clone>::clone", Application),
        ("<alloc::vec::Vec<T> as shop::Grow>::grow", Application),
        ("(anonymous namespace)::Cart::add", Application),
        ("<alloc::vec::Vec<shop::Cart>>::push", Standard),
        ("<T as alloc::string::ToString>::to_string", Standard),
        ("<[u8]>::to_vec", Standard),
        ("void std::vector<int>::_M_realloc_insert<int>(int&&)", Standard),
        ("load<std::string>", Application),
        ("__strdup", Standard),
        ("serde_json::de::from_slice", Dependency),
        ("__vasprintf_internal", Standard),
        ("encoding/json.(*decodeState).literalStore", Standard),
        ("main.(*Server).handle", Application),
        ("shop+0x1f00", Unnamed),
    ] {
        let profile = Profile::of_stacks(&[(name, 1)]);
        assert_eq!(Origins::new(&profile).of(&Frame::named(name), None), origin, "{name}");
    }
}

#[test]
fn a_cpp_programs_namespaces_are_no_crates() {
    let names = ["core::Engine::start", "http::parse", "log::append", "alloc::plan", "helper", "app::main"];
    let profile = Profile::of_stacks(&[(&names.join(";"), 1)]);
    assert_eq!(names.map(|name| Origins::new(&profile).of(&Frame::named(name), None)), [Application; 6]);
}

#[test]
fn the_program_says_which_crates_are_its_own() {
    let dependencies = ["obscure".to_owned()].into();
    let program = Program {
        main: Some(Frame::named("warp::main")),
        dependencies,
        rust: Rust::Main,
        has_jemalloc: false,
    }
    .into();
    let profile = Profile { program, ..Profile::default() };
    let of = |name| Origins::new(&profile).of(&Frame::named(name), None);
    assert_eq!(
        ["warp::jump", "obscure::parse", "sqlite3_step", "main"].map(of),
        [Application, Dependency, Dependency, Standard]
    );
}

#[test]
fn installed_libraries_are_dependencies_unless_they_came_with_the_program() {
    let (shop, postgres) = (format!("{STORE}-shop/bin/shop"), "/usr/lib/postgresql/15/bin/postgres");
    for (program, library, origin) in [
        (&*shop, &*format!("{STORE}-sqlite-3.50/lib/libsqlite3.so.0"), Dependency),
        (&shop, &format!("{STORE}-shop/lib/libcart.so"), Application),
        (&shop, &format!("{STORE}-glibc-2.40/lib/libc.so.6"), Standard),
        ("/app/shop", "/lib64/libc-2.17.so", Standard),
        ("/app/shop", "/usr/lib/x86_64-linux-gnu/libc-client.so.2007", Dependency),
        ("/app/shop", "/app/lib/libcart.so", Application),
        ("/app/shop", "/app/venv/lib/python3.11/site-packages/numpy/core.so", Dependency),
        ("/usr/bin/json.solver", "/usr/bin/json.solver", Application),
        ("/usr/bin/node", "/usr/lib/x86_64-linux-gnu/libnode.so.108", Application),
        ("/usr/bin/python3.11", "/usr/lib64/libpython3.11.so.1.0", Application),
        (postgres, "/usr/lib/postgresql/15/lib/plpgsql.so", Application),
        (postgres, "/usr/lib/x86_64-linux-gnu/libssl.so.3", Dependency),
    ] {
        let mappings = [program, library].map(|path| Mapping { path: path.into(), ..Mapping::default() });
        let profile = Profile { mappings: mappings.into(), ..Profile::default() };
        assert_eq!(Origins::new(&profile).of(&frame("f", "/build/f.c"), Some(1)), origin, "{library}");
    }
}

#[test]
fn a_short_path_keeps_the_package_and_all_of_the_users_own() {
    for (long, short) in [
        ("/root/.cargo/registry/src/index-19/bytes-1.2.0/src/lib.rs:7", "bytes-1.2.0/src/lib.rs:7"),
        (&format!("{STORE}-cargo-package-bytes-1.2.0/src/lib.rs:7"), "bytes-1.2.0/src/lib.rs:7"),
        ("/build/rustc-1.95.0-src/library/alloc/src/vec.rs:9", "library/alloc/src/vec.rs:9"),
        ("/srv/vendor/shop/src/cart.rs:3", "/srv/vendor/shop/src/cart.rs:3"),
    ] {
        assert_eq!(short_path(long), short);
    }
}
