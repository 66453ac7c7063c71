//! Debug files from a debuginfod server, which each test runs on the loopback interface.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::support::*;

/// Runs before any test, so that none of them, nor gdb or perf, asks the developer's servers.
#[used]
#[unsafe(link_section = ".init_array")]
static FORGET_SERVERS: extern "C" fn() = {
    extern "C" fn forget() {
        // SAFETY: no other thread has started.
        unsafe { std::env::remove_var("DEBUGINFOD_URLS") }
    }
    forget
};

/// `stacks` is stripped, `served/` is laid out as a server's URLs are, and `id` has the build-id.
/// Half of the debug info is in a file that dwz made.
fn stripped() -> String {
    build(
        r#"cc -O2 -g -pthread $F/stacks.c -o whole; cp whole twin
        dwz -m common -M /nowhere/common whole twin; strip whole -o stacks
        id() { readelf -n $1 2>/dev/null | awk '/Build ID/ { print $3; exit }'; }
        install -D common served/buildid/$(id common)/debuginfo
        objcopy --only-keep-debug whole debug; install -D debug served/buildid/$(id whole)/debuginfo
        id whole > id"#,
    )
}

struct Server {
    url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    fn start(answer: fn(&str, &mut TcpStream) -> std::io::Result<()>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = Self { url, requests: Arc::default() };
        let requests = server.requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let path = head[0].split(' ').nth(1).unwrap().to_owned();
                requests.lock().unwrap().push(path.clone());
                std::thread::spawn(move || answer(&path, &mut stream));
            }
        });
        server
    }

    fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

const OPEN_ENDED: &[u8] = b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n";

fn send(stream: &mut TcpStream, status: &str, size: usize, body: &[u8]) -> std::io::Result<()> {
    write!(stream, "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {size}\r\n\r\n")?;
    stream.write_all(body)
}

fn good(path: &str, stream: &mut TcpStream) -> std::io::Result<()> {
    match std::fs::read(format!("{}/served{path}", stripped())) {
        Ok(file) => send(stream, "200 OK", file.len(), &file),
        Err(_) => unknown(path, stream),
    }
}

fn unknown(_: &str, stream: &mut TcpStream) -> std::io::Result<()> {
    send(stream, "404 Not Found", 0, b"")
}

fn another_build(_: &str, stream: &mut TcpStream) -> std::io::Result<()> {
    let file = std::fs::read(fixture("stacks", "-O1"))?;
    send(stream, "200 OK", file.len(), &file)
}

fn cut_short(_: &str, stream: &mut TcpStream) -> std::io::Result<()> {
    let file = std::fs::read(format!("{}/debug", stripped()))?;
    send(stream, "200 OK", file.len(), &file[..file.len() - 1])
}

fn stalled(_: &str, stream: &mut TcpStream) -> std::io::Result<()> {
    std::io::copy(stream, &mut std::io::sink()).map(drop)
}

fn without_end(stream: &mut TcpStream, piece: usize) -> std::io::Result<()> {
    stream.write_all(OPEN_ENDED)?;
    loop {
        stream.write_all(&vec![0; piece])?;
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// `settings` come before rtrace, on a line where the stripped program is `$P`.
fn with_servers(folder: &Folder, urls: &str, settings: &str, arguments: &str) -> Run {
    folder.run(&format!(
        "P={}/stacks; env -i PATH=$PATH HOME=$PWD DEBUGINFOD_URLS='{urls}' {settings} \
         timeout -s KILL 100 $R {arguments}",
        stripped()
    ))
}

const STACK: &str = "--format json -o - -k -e getppid $P";

fn innermost_names(run: &Run) -> Vec<String> {
    let events = parse_lines(&run.stdout);
    let names = symbols(select(&events, "syscall", "getppid")[0]);
    names[1..].iter().take(4).map(|name| name.to_string()).collect()
}

const NAMES: [&str; 4] = ["leaf", "inner_inline", "outer_inline", "middle"];

fn build_id() -> String {
    std::fs::read_to_string(format!("{}/id", stripped())).unwrap().trim().into()
}

#[test]
fn a_stack_is_named_by_a_download_and_then_by_the_cache_which_gdb_shares() {
    needs!("dwz", "gdb");
    let (folder, empty, server) = (Folder::new(), Server::start(unknown), Server::start(good));
    let run = with_servers(&folder, &format!("{} {}/", empty.url, server.url), "", STACK);
    assert_eq!(innermost_names(&run), NAMES);
    assert!(run.stderr.contains("downloading debug info for stacks"), "{}", run.stderr);
    let (source, id) = (stripped(), build_id());
    folder.run(&format!("cmp {source}/debug .cache/debuginfod_client/{id}/debuginfo"));

    let gone = "http://127.0.0.1:1";
    assert_eq!(innermost_names(&with_servers(&folder, gone, "", STACK)), NAMES);
    let gdb = folder.output(&format!(
        "env -i HOME=$PWD DEBUGINFOD_URLS={gone} $(command -v gdb) -batch \
         -iex 'set debuginfod enabled on' -ex 'info line leaf' {source}/stacks"
    ));
    assert!(gdb.contains("stacks.c"), "{gdb}");
}

#[test]
fn a_probe_gets_its_function_and_arguments_with_one_request_for_each_file() {
    needs!("dwz");
    let server = Server::start(good);
    let probe = "--format json -o - --no-syscalls -k -e uprobe:$P:big_frame $P big";
    // A cache that cannot be made costs only the caching.
    let settings = "DEBUGINFOD_CACHE_PATH=/dev/null/cache";
    let events = parse_lines(&with_servers(&Folder::new(), &server.url, settings, probe).stdout);
    let hit = select(&events, "probe", "")[0];
    assert_eq!(hit["args"], json!({"touched": 20000}));
    assert!(hit["stack"][0]["file"].as_str().unwrap().ends_with("stacks.c"));
    assert_eq!(server.requests().iter().filter(|path| path.contains(&build_id())).count(), 1);
}

#[test]
fn the_cache_is_where_elfutils_has_it() {
    if !available(&["cc", "dwz"]) {
        return;
    }
    let server = Server::start(good);
    for (setup, settings, cache) in [
        ("mkdir .debuginfod_client_cache", "DEBUGINFOD_CACHE_PATH=own", "own"),
        ("mkdir .debuginfod_client_cache", "XDG_CACHE_HOME=$PWD/x", ".debuginfod_client_cache"),
        // elfutils notes a miss as an empty file.
        (
            "install -D /dev/null x/debuginfod_client/$I/debuginfo",
            "XDG_CACHE_HOME=$PWD/x",
            "x/debuginfod_client",
        ),
    ] {
        let (folder, id) = (Folder::new(), build_id());
        folder.run(&format!("I={id}; {setup}"));
        assert_eq!(
            with_servers(&folder, &server.url, settings, "probe -x $P -F leaf").stdout,
            "leaf\n"
        );
        folder.run(&format!("cmp {}/debug {cache}/{id}/debuginfo", stripped()));
    }
}

#[test]
fn a_bad_answer_is_neither_used_nor_cached_and_a_bad_server_is_asked_once() {
    needs!("dwz");
    let slow = "too slow";
    for (server, settings, message, is_dropped) in [
        (Server::start(unknown), "", "has no debug info for stacks", false),
        (Server::start(another_build), "", "does not have that build-id", false),
        (Server::start(good), "DEBUGINFOD_MAXSIZE=100", "over DEBUGINFOD_MAXSIZE", false),
        (Server::start(cut_short), "", "cannot download", true),
        (Server::start(stalled), "DEBUGINFOD_TIMEOUT=1", slow, true),
        (Server::start(|_, to| without_end(to, 1)), "DEBUGINFOD_TIMEOUT=1", slow, true),
        (Server::start(|_, to| without_end(to, 50_000)), "DEBUGINFOD_MAXTIME=1", slow, true),
        (
            Server::start(|_, to| without_end(to, 50_000)),
            "DEBUGINFOD_MAXSIZE=200000",
            "MAXSIZE",
            true,
        ),
    ] {
        // The shell is a second program without debug info.
        let folder = Folder::new();
        let command = "--format json -o - -k -e getppid sh -c \"$P; :\"";
        let run = with_servers(&folder, &server.url, settings, command);
        let events = parse_lines(&run.stdout);
        assert_eq!(symbols(select(&events, "syscall", "getppid").last().unwrap())[1], "?");
        assert!(run.stderr.contains(message), "{message}: {}", run.stderr);
        assert_eq!(server.requests().len() == 1, is_dropped, "{}", run.stderr);
        assert_eq!(folder.output("find . -type f"), "", "{message}");
    }
}

#[test]
fn recording_downloads_nothing_for_stacks_and_the_replay_does() {
    needs!("dwz");
    let (folder, server) = (Folder::new(), Server::start(good));
    with_servers(&folder, &server.url, "", "record --call-graph dwarf -e getppid,page-faults $P");
    assert_eq!(server.requests(), [""; 0]);
    let replay = with_servers(&folder, &server.url, "", "script --format json");
    assert_eq!(innermost_names(&replay), NAMES);
}

#[test]
fn https_is_used_only_with_a_trusted_certificate() {
    if !available(&["cc", "dwz", "openssl"]) {
        return;
    }
    let folder = Folder::new();
    folder.run(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert \
         -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    );
    let mut openssl = Command::new("openssl");
    openssl.args(["s_server", "-WWW", "-accept", "127.0.0.1:0", "-key"]);
    openssl.arg(folder.path().join("key")).arg("-cert").arg(folder.path().join("cert"));
    let mut server = Running::start(openssl.current_dir(format!("{}/served", stripped())));
    let mut lines = BufReader::new(server.0.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
    let url = lines.find_map(|line| Some(format!("https://{}", line.strip_prefix("ACCEPT ")?)));
    let list =
        |settings| with_servers(&folder, url.as_ref().unwrap(), settings, "probe -x $P -F leaf");
    let refused = list("");
    assert!(
        refused.stdout.is_empty() && refused.stderr.contains("certificate"),
        "{}",
        refused.stderr
    );
    assert_eq!(list("SSL_CERT_FILE=cert").stdout, "leaf\n");
}
