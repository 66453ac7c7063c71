//! What a trace costs real servers, which are started on loopback.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::timing::{count_lines, median, time, time_in_turns};
use super::{PERF_SCHED, RTRACE};

const SERVE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/requests/serve.sh");

struct Server {
    script: Child,
    pid: String,
    port: u16,
    _folder: TempDir,
}

impl Server {
    fn start(name: &str) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o777))?;
        let listeners = [TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?];
        let ports = [listeners[0].local_addr()?.port(), listeners[1].local_addr()?.port()];
        drop(listeners);
        let mut script = Command::new(SERVE)
            .arg(name)
            .args(ports.map(|port| port.to_string()))
            .env("LOG", "none")
            .current_dir(&folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut line = String::new();
        BufReader::new(script.stdout.take().context("no pipe")?).read_line(&mut line)?;
        let pid = line.trim().strip_prefix("ready ").with_context(|| format!("no {name}"))?.into();
        Ok(Self { script, pid, port: ports[0], _folder: folder })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.script.wait();
    }
}

pub fn measure_pgbench(folder: &Path) -> Result<()> {
    let server = Server::start("postgres")?;
    let pgbench = format!("pgbench -h 127.0.0.1 -p {} -U tester postgres", server.port);
    time(folder, &format!("{pgbench} -i -q -s 4"))?;
    let loads = [
        ("one client", "-t 20000"),
        ("four clients", "-c 4 -t 4000"),
        ("selects", "-S -c 4 -t 40000"),
    ];
    for (name, options) in loads {
        let load = format!("{pgbench} {options}");
        let [theirs, ours] = [PERF_SCHED.1, &format!("{RTRACE} --wall-time -o out --")]
            .map(|tool| format!("{tool} {load}"));
        let [(alone, _), (theirs, _), (ours, _)] =
            time_in_turns(folder, [&load, &theirs, &ours], 3)?;
        ensure!(count_lines(folder, "critical path")? == 1, "rtrace showed no path");
        println!(
            "pgbench, {name}: {alone:.2} s, {:.2} times as long with rtrace, {:.2} with {}",
            ours / alone,
            theirs / alone,
            PERF_SCHED.0
        );
    }
    Ok(())
}

/// The requests that wrk completes in a second while the server is traced, and the tracer's memory in MB.
fn load_nginx(folder: &Path, server: &Server, options: &str, connections: u32) -> Result<[f64; 2]> {
    let Server { pid, port, .. } = server;
    let script = format!(
        "ulimit -n 20000
        {RTRACE} {options} -o out -p {pid} & sleep 1
        wrk -t 1 -c {connections} -d 3 http://127.0.0.1:{port}/quiet | awk '/requests in/ {{ print $1 }}'
        awk '/VmHWM/ {{ print $2 }}' /proc/$!/status
        kill $!; wait"
    );
    let output = Command::new("bash").args(["-c", &script]).current_dir(folder).output()?;
    let text = String::from_utf8(output.stdout)?;
    let (requests, memory) = text.trim().split_once('\n').context("wrk gave no count")?;
    let requests: usize = requests.parse()?;
    ensure!(count_lines(folder, "!!! lost")? == 0, "{options}: rtrace lost events");
    ensure!(count_lines(folder, "GET /quiet")? >= requests, "{options}: rtrace missed requests");
    Ok([requests as f64 / 3.0, memory.parse::<f64>()? / 1000.0])
}

pub fn measure_requests(folder: &Path) -> Result<()> {
    const PLAIN: &str = "-e recvfrom,writev";
    let nginx = Server::start("nginx")?;
    let (mut ours, mut plain) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        ours.push(load_nginx(folder, &nginx, "--requests", 32)?[0]);
        plain.push(load_nginx(folder, &nginx, PLAIN, 32)?[0]);
    }
    let (ours, plain) = (median(ours), median(plain));
    println!("requests, nginx: {ours:.0} a second, {:.2} times a plain trace's", ours / plain);
    let [rate, memory] = load_nginx(folder, &nginx, "--requests", 10_000)?;
    println!("requests, 10,000 connections: {rate:.0} a second in {memory:.0} MB");

    let redis = Server::start("redis")?;
    let load = format!("redis-benchmark -p {} -n 1000000 -P 16 -t get -q", redis.port);
    let whole = time(folder, &format!("{RTRACE} --requests -o out -- {load}"))?;
    ensure!(count_lines(folder, "redis GET")? >= 1_000_000, "rtrace missed commands");
    println!("requests, Redis in pipelines: {:.0} a second", 1e6 / whole);
    Ok(())
}
