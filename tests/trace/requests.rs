//! `--requests`, against what real servers have logged or counted.

use std::net::TcpListener;
use std::process::Command;

use crate::support::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/requests");

struct Server {
    script: Running,
    folder: Folder,
    pid: String,
    port: u16,
    tls_port: u16,
}

impl Server {
    fn start(kind: &str) -> Self {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let ([port, tls_port], folder) =
            (listeners.map(|it| it.local_addr().unwrap().port()), Folder::new());
        let mut command = Command::new(format!("{FIXTURES}/serve.sh"));
        command.args([kind, &port.to_string(), &tls_port.to_string()]).current_dir(folder.path());
        let mut script = Running::start(&mut command);
        let pid = script.await_output("ready").replace("ready ", "");
        Self { script, folder, pid, port, tls_port }
    }

    /// In its folder, with its ports in `$PORT` and `$TLS`.
    fn run(&self, script: &str) -> Run {
        let (port, tls) = (self.port, self.tls_port);
        self.folder.run(&format!("export PORT={port} PGPORT={port} TLS={tls} PGUSER=tester PGHOST=127.0.0.1 PGDATABASE=postgres F={FIXTURES}; {script}"))
    }

    fn trace(&self, rest: &str) -> Trace {
        let run = self.run(&format!("$R --requests --format json -o trace {rest}"));
        Trace { run, events: parse_lines(&self.folder.output("cat trace")) }
    }

    /// Traces `pid` while `script` runs, and until `count` requests have been shown.
    fn trace_attached(&self, options: &str, script: &str, count: usize) -> Trace {
        let mut tracer = Running::start(
            Command::new("sh")
                .args(["-c", &format!("exec {RTRACE} --requests --format json -o trace {options}")])
                .current_dir(self.folder.path()),
        );
        tracer.await_message("attached");
        let run = self.run(script);
        eventually("the requests are shown", || {
            (self.folder.output("cat trace").matches("\"request\"").count() >= count).then_some(())
        });
        tracer.signal(libc::SIGINT);
        tracer.wait();
        Trace { run, events: parse_lines(&self.folder.output("cat trace")) }
    }

    /// Takes nginx's log, once it has so many lines.
    fn logged(&self, count: usize) -> Vec<String> {
        let log = eventually("nginx logs them", || {
            Some(self.folder.output("sort access.log")).filter(|it| it.lines().count() >= count)
        });
        self.folder.run(": > access.log");
        log.lines().map(String::from).collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(self.script.0.stdin.take());
        let _ = self.script.0.wait();
    }
}

/// The name and the status of each request with that role, in the order of their ends.
fn outcomes(found: &Trace, role: &str) -> Vec<String> {
    let own = found.all("request", "").into_iter().filter(|it| it["role"] == role);
    own.map(|it| {
        format!("{} {}", it["name"].as_str().unwrap(), it["status"].to_string().trim_matches('"'))
    })
    .collect()
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

#[track_caller]
fn assert_as_logged(server: &Server, found: &Trace, role: &str, count: usize) {
    assert_eq!(sorted(outcomes(found, role)), server.logged(count), "{}", found.run.stderr);
    assert!(
        found.all("request", "").iter().all(|it| it["duration_ns"].is_u64()),
        "{:?}",
        found.events
    );
}

/// Over one connection: a file by `sendfile`, chunks both ways, no body, and a failure.
const CURL: &str = "curl -sk $B/small.txt $B/large.txt $B/missing -: -sk --compressed $B/packed/large.txt -: -skI $B/large.txt \
    -: -sk -H 'Transfer-Encoding: chunked' --data-binary @www/small.txt $B/take -: -sk $B/small.txt >/dev/null";

fn curl(base: &str, option: &str) -> String {
    CURL.replace("$B", base).replace("-sk", &format!("{option} -sk"))
}

#[test]
fn curl_s_requests_are_those_that_nginx_logs_at_both_ends() {
    needs!("/usr/sbin/nginx", "curl");
    let nginx = Server::start("nginx");
    for (base, option, version) in [
        ("http://127.0.0.1:$PORT", "", "1.1"),
        ("https://127.0.0.1:$TLS", "--http1.1", "1.1"),
        ("https://127.0.0.1:$TLS", "--http2", "2"),
    ] {
        let (is_tls, command) = (base.starts_with("https"), curl(base, option));
        let found = nginx.trace(&command);
        assert_as_logged(&nginx, &found, "client", 7);
        let large = found.all("request", "GET /large.txt")[0];
        let peer = format!("127.0.0.1:{}", if is_tls { nginx.tls_port } else { nginx.port });
        assert_eq!(
            [&large["tls"], &large["version"], &large["peer"]],
            [&json!(is_tls), &json!(version), &json!(peer)]
        );
        assert!((22_888_896..22_930_000).contains(&large["bytes_in"].as_u64().unwrap()), "{large}");
        assert_eq!(
            (&found.one("request", "GET /missing")["failed"], &*found.run.stderr),
            (&json!(true), "")
        );
        assert_as_logged(
            &nginx,
            &nginx.trace_attached(&format!("-p {}", nginx.pid), &command, 7),
            "server",
            7,
        );
    }
}

#[test]
fn tls_is_read_in_python_go_node_and_gnutls() {
    needs!("/usr/sbin/nginx", "go", "node", "gnutls-cli");
    let nginx = Server::start("nginx");
    let go = build("go build -o client $F/requests/client.go") + "/client";
    let clients = [
        ("/usr/bin/python3 -c \"import ssl, urllib.request as r; r.urlopen('https://127.0.0.1:$TLS/large.txt', context=ssl.create_default_context(cafile='cert.pem')).read()\"".into(), 1),
        ("node -e \"https.get('https://127.0.0.1:$TLS/missing', {rejectUnauthorized: false}, r => r.resume())\"".into(), 1),
        ("gnutls-cli --insecure -p $TLS 127.0.0.1 <<< $'GET /small.txt HTTP/1.1\\r\\nHost: a\\r\\n\\r\\nGET /missing HTTP/1.0\\r\\n\\r' >/dev/null".into(), 2),
        // Each of these sessions has the address of the one before.
        ("curl -sk --http1.1 -H 'Connection: close' https://127.0.0.1:$TLS/small.txt https://127.0.0.1:$TLS/missing https://127.0.0.1:$TLS/small.txt >/dev/null".into(), 3),
        (format!("{go} https://127.0.0.1:$TLS"), 21),
    ];
    for (client, count) in clients {
        let found = nginx.trace(&client);
        assert_as_logged(&nginx, &found, "client", count);
        assert!(
            found.all("request", "").iter().all(|it| it["tls"] == true)
                && !found.run.stderr.contains("rtrace"),
            "{client}: {}",
            found.run.stderr
        );
    }
    let unread = nginx.trace(&format!("sh -c '{go} https://127.0.0.1:$TLS'"));
    assert!(
        unread.all("request", "").is_empty()
            && unread.run.stderr.contains("plaintext could not be had"),
        "{}",
        unread.run.stderr
    );

    let grpc = nginx.trace("node $F/grpc.js");
    for role in ["client", "server"] {
        assert_eq!(
            outcomes(&grpc, role),
            ["POST /shop.Cart/Find NOT_FOUND", "POST /shop.Cart/Add OK"]
        );
    }
}

#[test]
fn rustls_is_read_while_its_connection_moves_and_changes_keys() {
    const CLIENT: &str =
        concat!(env!("CARGO_MANIFEST_DIR"), "/target/rustls/release/rustls_client");
    needs!("/usr/sbin/nginx", "strip", CLIENT);
    let nginx = Server::start("nginx");
    for version in ["1.2", "1.3"] {
        let found = nginx.trace(&format!("-k {CLIENT} $TLS {version}"));
        assert_as_logged(&nginx, &found, "client", 30);
        assert_eq!(found.run.stderr, "");
        let posted = found.all("request", "POST /take")[0];
        assert_eq!([&posted["tls"], &posted["bytes_out"]], [&json!(true), &json!(40_055)]);
        assert!(posted["stack"].to_string().contains("rustls_client::send"), "{posted}");
    }
    nginx.run(&format!("strip --strip-debug -o bare {CLIENT}"));
    let unread = nginx.trace("./bare $TLS 1.3");
    assert!(unread.all("request", "").is_empty());
    assert!(unread.run.stderr.ends_with("attaches to: 6\n"), "{}", unread.run.stderr);
}

#[test]
fn secrets_stay_out_of_traces_and_recordings_unless_asked_for() {
    needs!("/usr/sbin/nginx", "curl");
    let nginx = Server::start("nginx");
    // Over HTTP/2, nginx would reset a stream whose body comes after its response, and curl would fail.
    let client = "curl -s -H 'Authorization: hunter2' -d hunter2 http://127.0.0.1:$PORT/take?key=hunter2 \
        --next -sk -H 'Authorization: hunter2' -X POST https://127.0.0.1:$TLS/take?key=hunter2";
    let found = nginx.trace(&format!("--record both.data -- {client}"));
    assert_eq!(outcomes(&found, "client"), ["POST /take?key=? 201"; 2]);
    nginx.run(&format!("$R record --requests {client}"));
    assert_eq!(nginx.folder.replay("-i both.data").all("request", ""), found.all("request", ""));
    assert_eq!(outcomes(&nginx.folder.replay(""), "client"), ["POST /take?key=? 201"; 2]);
    assert_eq!(nginx.folder.output("grep -l hunter2 trace both.data perf.data || true"), "");
    for request in nginx.trace(&format!("--no-abbrev {client}")).all("request", "") {
        assert!(
            request["text"].as_str().unwrap().to_lowercase().contains("authorization: hunter2"),
            "{request}"
        );
    }
}

#[test]
fn postgresql_s_queries_are_those_that_it_logs() {
    needs!("psql", "pgbench");
    let postgres = Server::start("postgres");
    let queries = r#"psql -q -c "SELECT 'hunter2', 7" -c 'SELECT * FROM nothing' -c 'SELECT generate_series(1, 200000)' >/dev/null 2>&1"#;
    let expected =
        ["SELECT ?, ? OK", "SELECT * FROM nothing 42P01", "SELECT generate_series(?, ?) OK"];
    for setting in ["PGSSLMODE=disable", "PGSSLMODE=require", "PGHOST=$PWD"] {
        assert_eq!(
            outcomes(&postgres.trace(&format!("-E {setting} {queries}")), "client"),
            expected,
            "{setting}"
        );
    }
    let served = postgres.trace_attached(&format!("-p {}", postgres.pid), queries, 3);
    assert_eq!(outcomes(&served, "server"), expected);
    assert_eq!(
        outcomes(&postgres.trace("sh -c 'psql -U stranger -c \"\" || true'"), "client"),
        ["login 28000"]
    );
    assert_eq!(postgres.folder.output("grep -c 'FATAL.*stranger' server.log"), "1\n");

    postgres.run(r"printf '\\set n 5\n\\startpipeline\nSELECT :n AS one;\nSELECT :n AS two;\n\\endpipeline\n' > script");
    for mode in ["extended", "prepared"] {
        let logged = || {
            postgres
                .folder
                .output("grep -c 'execute.*AS two' server.log || true")
                .trim()
                .parse::<usize>()
                .unwrap()
        };
        let before = logged();
        let found =
            postgres.trace(&format!("pgbench -n -M {mode} -f script -c 4 -j 2 -t 50 >/dev/null"));
        let counts = ["one", "two"].map(|name| {
            outcomes(&found, "client")
                .iter()
                .filter(|it| **it == format!("SELECT $1 AS {name} OK"))
                .count()
        });
        assert_eq!((counts, logged() - before), ([200; 2], 200), "{mode}: {}", found.run.stderr);
    }
}

#[test]
fn mariadb_s_queries_are_those_that_it_logs() {
    needs!("/usr/sbin/mariadbd", "/usr/include/mariadb/mysql.h");
    let mariadb = Server::start("mariadb");
    let queries = r#"mariadb --no-defaults -f -h 127.0.0.1 -P $PORT SSL <<< "SELECT 'hunter2', 7; SELECT * FROM a.b; SELECT REPEAT('x', 900000) UNION SELECT 2; DO 1;" >/dev/null 2>&1"#;
    let expected = [
        "SELECT ?, ? OK",
        "SELECT * FROM a.b 1146",
        "SELECT REPEAT(?, ?) UNION SELECT ? OK",
        "DO ? OK",
    ];
    for ssl in ["--skip-ssl", "--ssl"] {
        let found = mariadb.trace(&queries.replace("SSL", ssl));
        assert_eq!(outcomes(&found, "client"), expected, "{ssl}: {}", found.run.stderr);
    }
    assert_eq!(mariadb.folder.output("grep -c Query server.log"), "8\n");
    let prepared = build("cc -o prepared $F/requests/prepared.c -lmariadb") + "/prepared $PORT";
    let expected = ["SELECT ? + ? OK", "SELECT ? + ? OK", "SELECT ? + ? OK", "SELEKT ? 1064"];
    assert_eq!(outcomes(&mariadb.trace(&prepared), "client"), expected);
    assert_eq!(mariadb.folder.output("grep -cE 'Execute|Reset' server.log"), "3\n");
    assert_eq!(
        outcomes(&mariadb.trace_attached(&format!("-p {}", mariadb.pid), &prepared, 4), "server"),
        expected
    );
}

#[test]
fn redis_s_commands_are_those_that_it_counts() {
    needs!("redis-server");
    let redis = Server::start("redis");
    let load = "redis-benchmark -s socket -n 1600 -c 5 -P 16 -t set,lrange_100 -d 300 >/dev/null";
    let sent = redis.trace(load);
    let served = redis.trace_attached(&format!("-p {}", redis.pid), load, 4802);
    let counters = redis.run("redis-cli -p $PORT info commandstats").stdout;
    for name in ["SET", "LPUSH", "LRANGE"] {
        let count = sent.all("request", name).len() + served.all("request", name).len();
        assert!(
            counters.contains(&format!("cmdstat_{}:calls={count},", name.to_lowercase())),
            "{name} {count}: {counters}"
        );
    }
    assert_eq!(
        outcomes(&redis.trace("-Z redis-cli -p $PORT <<< $'set a b\\nlpush a c'"), "client"),
        ["LPUSH WRONGTYPE"]
    );
}

#[test]
fn look_ups_have_their_answers_or_have_none() {
    needs!("root", "ip");
    let script = format!(
        "printf 'nameserver 127.0.0.1\\noptions timeout:1 attempts:1\\n' > resolv.conf
        unshare -mn sh -ec 'ip link set lo up; mount --bind resolv.conf /etc/resolv.conf; $R --requests --format json -o - /usr/bin/python3 {FIXTURES}/resolver.py'"
    );
    let run = Folder::new().run(&script);
    let found = Trace { events: parse_lines(&run.stdout), run };
    let expected = [
        "A example.test NOERROR",
        "A missing.test NXDOMAIN",
        "A silent.test null",
        "AAAA example.test NOERROR",
    ];
    assert_eq!(
        [sorted(outcomes(&found, "client")), sorted(outcomes(&found, "server"))],
        [expected; 2]
    );
    let asked =
        |name| found.all("request", name).into_iter().find(|it| it["role"] == "client").unwrap();
    assert_eq!(
        (&asked("A example.test")["answers"], &asked("A example.test")["peer"]),
        (&json!(["192.0.2.7"]), &json!("127.0.0.1:53"))
    );
    assert_eq!(asked("A silent.test")["failed"], true);
}

#[test]
fn a_query_that_runs_300_times_is_found_with_its_line() {
    needs!("gunicorn", "psql");
    let postgres = Server::start("postgres");
    postgres.run("psql -qc 'CREATE TABLE books (author_id int)'; cp $F/app.py .");
    let mut command = Command::new("gunicorn");
    command
        .args(["-b", "unix:web", "app:app"])
        .env("PGPORT", postgres.port.to_string())
        .current_dir(postgres.folder.path());
    let mut web = Running::start(&mut command);
    web.await_message("Booting worker");
    let get = |path: &str| format!("curl -s --unix-socket web http://a/{path}");
    postgres.run(&get("health"));
    let options = format!("-k --record perf.data --wall-time --descendants -p {}", web.id());
    let found =
        postgres.trace_attached(&options, &format!("{}; {}", get("authors"), get("health")), 304);
    web.signal(libc::SIGTERM);
    web.wait();

    let (served, queries) = (
        found.one("request", "GET /authors"),
        found.all("request", "SELECT * FROM books WHERE author_id = ?"),
    );
    assert!(
        queries.len() == 300
            && queries.iter().all(|it| it["parent"] == served["id"] && it["depth"] == 1)
    );
    let tree = postgres
        .folder
        .output("$R script --format tree --duration 140 --with-inner | grep ' | ' | cut -d'|' -f2");
    let expected = " GET /authors {
   postgres SELECT generate_series(?, ?) AS id = OK  authors app.py:12
   300 x postgres SELECT * FROM books WHERE author_id = ? = OK  authors app.py:14
   postgres SELECT pg_sleep(?) = OK  authors app.py:15
 } = 200\n";
    assert_eq!(tree, expected);
    let summary = postgres.folder.replay("--summary-by request,stack");
    assert!(
        summary
            .events
            .iter()
            .any(|row| row["calls"] == 300 && symbols(&row["key"]).contains(&"authors")),
        "{:?}",
        summary.events
    );
    let slow = postgres.folder.replay("--duration 140");
    assert!(slow.all("critical", "").iter().any(|part| part["of"]["name"] == "GET /authors"
        && (uses_ptrace() || part["comm"] == "postgres")));
}

#[test]
fn what_a_goroutine_sends_nests_under_its_own_request() {
    needs!("redis-server", "go");
    let proxy = build("go build -o proxy $F/requests/proxy.go") + "/proxy";
    let found = Server::start("redis").trace(&format!("{proxy} 127.0.0.1:$PORT"));
    for count in 1..=8 {
        let served = found
            .all("request", &format!("GET /{count}"))
            .into_iter()
            .find(|it| it["role"] == "server")
            .unwrap();
        assert_eq!(
            found.all("request", "PING").iter().filter(|it| it["parent"] == served["id"]).count(),
            count
        );
    }
}

#[test]
fn nothing_nests_in_an_event_loop() {
    needs!("redis-server", "node");
    let script = "const s = http.createServer((_, r) => { const c = net.connect($PORT, '127.0.0.1').end('PING\\r\\n').on('data', () => r.end()) })
        .listen(0, '127.0.0.1', () => http.get({port: s.address().port, host: '127.0.0.1', agent: false}, r => (r.resume(), s.close())))";
    let found = Server::start("redis").trace(&format!("node -e \"{script}\""));
    assert_eq!(
        (outcomes(&found, "client"), found.column("request", "", "/depth")),
        (vec!["PING OK".into(), "GET / 200".into()], json!([0, 0, 0]))
    );
}

/// Each path's status is in its name, so a response that is paired with another's request shows.
#[test]
fn after_a_loss_no_request_has_another_s_response() {
    kernel_engine_only!();
    needs!("/usr/sbin/nginx");
    let nginx = Server::start("nginx");
    let client = "import os, random, signal, socket
random.seed(1); s = socket.create_connection(('127.0.0.1', int(os.environ['PORT'])))
for turn in range(3000):
    if turn % 500 in (100, 400): os.kill(os.getppid(), signal.SIGSTOP if turn % 500 == 100 else signal.SIGCONT)
    paths = random.choices([b'/take', b'/missing'], k=3)
    for path in paths: s.send(b'GET %s HTTP/1.1\\r\\nHost: a\\r\\nPad: %s\\r\\n\\r\\n' % (path, b'x' * 6000))
    got = b''
    while got.count(b'HTTP/1.1') < 3 or not got.endswith((b'\\r\\n\\r\\n', b'</html>\\r\\n')): got += s.recv(9999)";
    std::fs::write(nginx.folder.path().join("client.py"), client).unwrap();
    let found = nginx.trace("-m 1M /usr/bin/python3 client.py");
    let all = outcomes(&found, "client");
    assert!(
        found.lost() > 0
            && all.len() > 1000
            && found.run.stderr.contains("could not be followed throughout"),
        "{}",
        found.run.stderr
    );
    let is_true = |it: &&String| {
        it.ends_with("null") || ["GET /take 201", "GET /missing 404"].contains(&it.as_str())
    };
    assert_eq!(all.iter().find(|it| !is_true(it)), None);
}
