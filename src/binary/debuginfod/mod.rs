//! Debug files from the servers in `DEBUGINFOD_URLS`, through the cache that gdb and elfutils use.

mod server;

use std::collections::HashMap;
use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Elf;
use super::bytes::WeakBytes;
use crate::error::note;
use crate::model::hex;
use crate::os::Folder;
use server::{Fault, Server};

/// The longest that elfutils takes.
const LONGEST_BUILD_ID: usize = 64;

static MAY_DOWNLOAD: AtomicBool = AtomicBool::new(false);
static CLIENT: Mutex<Option<Client>> = Mutex::new(None);

/// While they are not allowed, only the cache is read.
pub fn allow_downloads(allowed: bool) {
    MAY_DOWNLOAD.store(allowed, Ordering::Relaxed);
}

/// The debug file of the build `id`. `name` is what messages call it.
pub fn find(id: &[u8], name: &Path) -> Option<Elf> {
    let urls = std::env::var("DEBUGINFOD_URLS").ok().filter(|urls| !urls.trim().is_empty())?;
    let place = cache_folder().map(|cache| cache.join(hex(id)).join("debuginfo"));
    let cached = place.as_deref().and_then(|place| Elf::open(place).ok());
    cached.filter(|found| found.build_id() == Some(id)).or_else(|| {
        (MAY_DOWNLOAD.load(Ordering::Relaxed) && id.len() <= LONGEST_BUILD_ID).then_some(())?;
        let name = name.file_name().unwrap_or_default().to_string_lossy();
        let mut client = CLIENT.lock().ok()?;
        client.get_or_insert_with(|| Client::new(&urls)).fetch(id, &name, place.as_deref())
    })
}

fn cache_folder() -> Option<PathBuf> {
    let variable =
        |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let in_home = |inside| Some(variable("HOME")?.join(inside));
    variable("DEBUGINFOD_CACHE_PATH")
        .or_else(|| in_home(".debuginfod_client_cache").filter(|folder| folder.is_dir()))
        .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("debuginfod_client")))
        .or_else(|| in_home(".cache/debuginfod_client"))
}

struct Client {
    /// Those that have not let us down.
    servers: Vec<Server>,
    /// Probing and unwinding each open a file, and neither should repeat the other's request.
    /// Only one that has been dropped, and could not be cached, is asked for again.
    asked: HashMap<Vec<u8>, Option<WeakBytes>>,
}

impl Client {
    fn new(urls: &str) -> Self {
        Self { servers: Server::list(urls), asked: HashMap::new() }
    }

    fn fetch(&mut self, id: &[u8], name: &str, place: Option<&Path>) -> Option<Elf> {
        let path = place.unwrap_or(Path::new(name));
        if let Some(answer) = self.asked.get(id)
            && let Some(data) = answer.as_ref()?.upgrade()
        {
            return Elf::parse(data, path).ok();
        }
        let found = self.ask_each(id, name, place);
        self.asked.insert(id.into(), found.as_ref().map(|found| found.data().downgrade()));
        if let Some(Err(error)) = found.as_ref().zip(place).map(|(elf, place)| store(elf, place)) {
            note(format_args!("cannot cache {}: {error}", path.display()));
        }
        found
    }

    fn ask_each(&mut self, id: &[u8], name: &str, place: Option<&Path>) -> Option<Elf> {
        let (mut found, mut is_unknown) = (None, false);
        self.servers.retain(|server| {
            if found.is_some() {
                return true;
            }
            let failed = format!("cannot download debug info for {name} from {server}");
            match download(server, id, name, place) {
                Ok(elf) => found = Some(elf),
                Err(Fault::Unknown) => is_unknown = true,
                Err(Fault::OfFile(reason)) => note(format_args!("{failed}: {reason}")),
                Err(Fault::OfServer(reason)) => {
                    note(format_args!("{failed}: {reason}; not asking it again"));
                    return false;
                }
            }
            true
        });
        if found.is_none() && is_unknown {
            note(format_args!("debuginfod has no debug info for {name}"));
        }
        found
    }
}

fn download(server: &Server, id: &[u8], name: &str, place: Option<&Path>) -> Result<Elf, Fault> {
    let answer = server.ask(&hex(id))?;
    note(format_args!("downloading debug info for {name} from {server}"));
    let mut file = unnamed_file(place).map_err(|error| Fault::OfFile(error.to_string()))?;
    answer.copy_to(&mut file)?;
    let elf = Elf::from_file(&file, place.unwrap_or(Path::new(name))).ok();
    elf.filter(|elf| elf.build_id() == Some(id))
        .ok_or_else(|| Fault::OfFile("what it sent does not have that build-id".into()))
}

/// Nothing is left of it if we are killed. The temporary folder may be in memory, so it comes last.
fn unnamed_file(place: Option<&Path>) -> io::Result<File> {
    let in_cache = place.and_then(|place| {
        let cache = place.parent()?.parent()?;
        DirBuilder::new().recursive(true).mode(0o700).create(cache).ok()?;
        tempfile::tempfile_in(cache).ok()
    });
    in_cache.map_or_else(tempfile::tempfile, Ok)
}

fn store(elf: &Elf, place: &Path) -> io::Result<()> {
    let build = place.parent().unwrap_or(place);
    let folder = Folder::make(build.parent().unwrap_or(build))?;
    let folder = folder.make_inside(build.file_name().unwrap_or_default().as_ref())?;
    let mut file = tempfile::NamedTempFile::new_in(folder.path())?;
    file.write_all(elf.data())?;
    file.as_file().sync_data()?;
    file.persist(folder.path().join(place.file_name().unwrap_or_default()))?;
    Ok(())
}
