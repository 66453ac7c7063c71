//! The parameters of common functions of the C library and of TLS libraries.
//!
//! They need no debug info, and say what that cannot: which pointer is a buffer, and how long.

use std::rc::Rc;

use super::Argument;
use crate::abi::{self, Direction};
use crate::arch;
use crate::fetch::Type;
use crate::fetch::values::Length;
use crate::model::{Abi, Arithmetic, Operand};

/// Names, parameters and result. `i` is an int, `u` an unsigned one, `l` a long, `z` a size, `p`
/// a pointer and `s` a string; `v` is no result.
///
/// `b2` is a buffer whose length is at position 2, and `b12` one whose length is the product of two.
/// `r` is one that the call fills as far as its result says, `r1` that times position 1, and `R3` one
/// whose length it stores through position 3. `openat.2` is like that argument of the system call.
const PROTOTYPES: &[(&str, &str, char)] = &[
    ("malloc valloc", "z:size", 'p'),
    ("calloc", "z:nmemb z:size", 'p'),
    ("realloc", "p:ptr z:size", 'p'),
    ("reallocarray", "p:ptr z:nmemb z:size", 'p'),
    ("aligned_alloc memalign", "z:alignment z:size", 'p'),
    ("posix_memalign", "p:memptr z:alignment z:size", 'i'),
    ("free", "p:ptr", 'v'),
    ("memcpy memmove mempcpy", "p:dest b2:src z:n", 'p'),
    ("memset", "p:s i:c z:n", 'p'),
    ("memcmp bcmp", "b2:s1 b2:s2 z:n", 'i'),
    ("memchr memrchr", "p:s i:c z:n", 'p'),
    ("strlen", "s:s", 'z'),
    ("strnlen", "s:s z:maxlen", 'z'),
    ("strcmp strcasecmp strcoll", "s:s1 s:s2", 'i'),
    ("strncmp strncasecmp", "s:s1 s:s2 z:n", 'i'),
    ("strcpy stpcpy strcat", "p:dest s:src", 'p'),
    ("strncpy stpncpy strncat", "p:dest s:src z:n", 'p'),
    ("strdup", "s:s", 's'),
    ("strndup", "s:s z:n", 's'),
    ("strchr strrchr strchrnul", "s:s i:c", 's'),
    ("strstr strcasestr", "s:haystack s:needle", 's'),
    ("strspn strcspn", "s:s s:set", 'z'),
    ("strtok", "s:str s:delim", 's'),
    ("strerror", "i:errnum", 's'),
    ("atoi", "s:nptr", 'i'),
    ("atol", "s:nptr", 'l'),
    ("strtol", "s:nptr p:endptr i:base", 'l'),
    ("strtoul", "s:nptr p:endptr i:base", 'z'),
    ("getenv secure_getenv", "s:name", 's'),
    ("setenv", "s:name s:value i:overwrite", 'i'),
    ("unsetenv", "s:name", 'i'),
    ("setlocale", "i:category s:locale", 's'),
    ("puts", "s:s", 'i'),
    ("perror", "s:s", 'v'),
    ("printf", "s:format", 'i'),
    ("fprintf", "p:stream s:format", 'i'),
    ("sprintf", "p:str s:format", 'i'),
    ("snprintf", "p:str z:size s:format", 'i'),
    ("sscanf", "s:str s:format", 'i'),
    ("syslog", "i:priority s:format", 'v'),
    ("fopen fopen64", "s:path s:mode", 'p'),
    ("popen", "s:command s:type", 'p'),
    ("fdopen", "i:fd s:mode", 'p'),
    ("fclose pclose fflush", "p:stream", 'i'),
    ("fread fread_unlocked", "r1:ptr z:size z:nmemb p:stream", 'z'),
    ("fwrite fwrite_unlocked", "b12:ptr z:size z:nmemb p:stream", 'z'),
    ("fgets", "p:s i:size p:stream", 's'),
    ("fputs", "s:s p:stream", 'i'),
    ("open open64", "s:path openat.2:flags", 'i'),
    ("openat openat64", "openat.0:dirfd s:path openat.2:flags", 'i'),
    ("close fsync dup isatty", "i:fd", 'i'),
    ("read", "i:fd r:buf z:count", 'l'),
    ("write", "i:fd b2:buf z:count", 'l'),
    ("readlink", "s:path r:buf z:bufsiz", 'l'),
    ("getrandom", "r:buf z:size getrandom.2:flags", 'l'),
    ("pipe", "pipe2.0:fds", 'i'),
    ("pipe2", "pipe2.0:fds pipe2.1:flags", 'i'),
    ("nanosleep", "nanosleep.0:req p:rem", 'i'),
    ("clock_gettime", "clock_gettime.0:clockid clock_gettime.1:tp", 'i'),
    ("uname", "uname.0:buf", 'i'),
    ("access", "s:path access.1:mode", 'i'),
    ("stat stat64 lstat lstat64", "s:path fstat.1:statbuf", 'i'),
    ("fstat fstat64", "i:fd fstat.1:statbuf", 'i'),
    ("unlink rmdir chdir remove", "s:path", 'i'),
    ("mkdir chmod", "s:path mkdirat.2:mode", 'i'),
    ("rename", "s:oldpath s:newpath", 'i'),
    ("realpath", "s:path p:resolved_path", 's'),
    ("opendir", "s:name", 'p'),
    ("mmap", "p:addr z:length mprotect.2:prot mmap.3:flags i:fd l:offset", 'p'),
    ("mprotect", "p:addr z:length mprotect.2:prot", 'i'),
    ("munmap", "p:addr z:length", 'i'),
    ("socket", "socket.0:domain socket.1:type i:protocol", 'i'),
    ("connect bind", "i:sockfd connect.1:addr u:addrlen", 'i'),
    ("send", "i:sockfd b2:buf z:len sendto.3:flags", 'l'),
    ("recv", "i:sockfd r:buf z:len sendto.3:flags", 'l'),
    ("sendto", "i:sockfd b2:buf z:len sendto.3:flags connect.1:dest_addr u:addrlen", 'l'),
    ("recvfrom", "i:sockfd r:buf z:len sendto.3:flags p:src_addr p:addrlen", 'l'),
    ("poll", "p:fds z:nfds i:timeout", 'i'),
    ("inet_pton", "i:af s:src p:dst", 'i'),
    ("inet_ntop", "i:af p:src p:dst u:size", 's'),
    ("getaddrinfo", "s:node s:service p:hints p:res", 'i'),
    ("gethostbyname getpwnam getgrnam", "s:name", 'p'),
    ("getpwuid", "u:uid", 'p'),
    ("dlopen", "s:filename i:flags", 'p'),
    ("dlsym", "p:handle s:symbol", 'p'),
    ("dlclose", "p:handle", 'i'),
    ("pthread_create", "p:thread p:attr p:start_routine p:arg", 'i'),
    ("pthread_join", "p:thread p:retval", 'i'),
    ("pthread_mutex_lock pthread_mutex_trylock pthread_mutex_unlock", "p:mutex", 'i'),
    ("pthread_cond_wait", "p:cond p:mutex", 'i'),
    ("pthread_cond_signal pthread_cond_broadcast", "p:cond", 'i'),
    ("fork vfork getpid getppid rand", "", 'i'),
    ("execve", "s:path p:argv p:envp", 'i'),
    ("execv execvp", "s:path p:argv", 'i'),
    ("system", "s:command", 'i'),
    ("waitpid", "i:pid p:wstatus i:options", 'i'),
    ("kill", "i:pid kill.1:sig", 'i'),
    ("raise", "kill.1:sig", 'i'),
    ("exit _exit", "i:status", 'v'),
    ("sleep", "u:seconds", 'u'),
    ("usleep", "u:usec", 'i'),
    ("qsort", "p:base z:nmemb z:size p:compar", 'v'),
    ("SSL_read SSL_peek", "p:ssl r:buf i:num", 'i'),
    ("SSL_read_ex SSL_peek_ex", "p:ssl R3:buf z:num p:readbytes", 'i'),
    ("SSL_write", "p:ssl b2:buf i:num", 'i'),
    ("SSL_write_ex SSL_write_early_data", "p:ssl b2:buf z:num p:written", 'i'),
    ("SSL_write_ex2", "p:ssl b2:buf z:num z:flags p:written", 'i'),
    ("gnutls_record_recv", "p:session r:data z:data_size", 'l'),
    ("gnutls_record_send", "p:session b2:data z:data_size", 'l'),
];

pub struct Prototype {
    pub parameters: Vec<Argument>,
    /// What is read at the return.
    pub outputs: Vec<Argument>,
    pub result: Option<Type>,
}

/// Whether no other library would give a function this name.
pub fn is_distinctive(function: &str) -> bool {
    function.starts_with("SSL_") || function.starts_with("gnutls_")
}

fn plain(letter: char, word: usize) -> Option<Type> {
    match letter {
        'i' => Some(Type::Signed(4)),
        'u' => Some(Type::Unsigned(4)),
        'l' => Some(Type::Signed(word)),
        'z' => Some(Type::Unsigned(word)),
        'p' => Some(Type::Pointer(word)),
        's' => Some(Type::Text(word)),
        _ => None,
    }
}

/// `declared` are the parameters that debug info has, whose names and plain types are kept.
pub fn find(function: &str, abi: Abi, declared: &[Argument], follows: bool) -> Option<Prototype> {
    let (_, listed, result) =
        PROTOTYPES.iter().find(|(names, ..)| names.split(' ').any(|name| name == function))?;
    let listed: Vec<_> =
        listed.split_whitespace().filter_map(|text| text.split_once(':')).collect();
    if !declared.is_empty() && declared.len() != listed.len() {
        return None;
    }
    let (word, codes) = (abi.word_size(), Vec::from_iter(listed.iter().map(|(code, _)| *code)));
    let mut found =
        Prototype { parameters: Vec::new(), outputs: Vec::new(), result: plain(*result, word) };
    for (position, (code, name)) in listed.iter().enumerate() {
        let kind =
            code.parse().ok().and_then(|letter| plain(letter, word)).unwrap_or(Type::Pointer(word));
        let usual = declared
            .get(position)
            .cloned()
            .unwrap_or_else(|| Argument::new((*name).into(), arch::argument(abi, position), kind));
        match special(&codes, position, abi).map(|(argument, is_output)| {
            (Argument { name: usual.name.clone(), ..argument }, is_output)
        }) {
            Some((output, true)) => {
                found.outputs.extend(follows.then_some(output));
                found.parameters.push(usual);
            }
            Some((input, _)) if follows || matches!(input.kind, Type::OfCall { .. }) => {
                found.parameters.push(input)
            }
            _ => found.parameters.push(usual),
        }
    }
    Some(found)
}

/// A parameter that is more than its C type, and whether it is read at the return.
fn special(codes: &[&str], position: usize, abi: Abi) -> Option<(Argument, bool)> {
    let (code, word) = (codes[position], abi.word_size());
    let at = |digit: char| Some(arch::argument(abi, digit.to_digit(10)? as usize));
    let argument = |kind, length| Argument {
        length,
        ..Argument::new(String::new(), arch::argument(abi, position), kind)
    };
    let followed = |target| Type::Followed { size: word, target: Rc::new(target) };
    if let Some((call, index)) = code.split_once('.') {
        let (index, (_, found)) =
            (index.parse().ok()?, abi::calls(abi).find(|(_, found)| found.name == call)?);
        let like = |size| Type::OfCall { abi, call: call.into(), position: index, size };
        return match found.args.get(index).map(|member| member.kind.usual()) {
            // A 32-bit library's structures are not the kernel's.
            Some(abi::Type::Pointer(direction, kind)) => (abi == Abi::Native).then(|| {
                let is_output = !matches!(direction, Direction::In);
                (
                    Argument {
                        needs_success: is_output,
                        ..argument(followed(like(kind.size(abi))), None)
                    },
                    is_output,
                )
            }),
            Some(abi::Type::Buffer(..)) => {
                let length = Length::Given(arch::argument(abi, position + 1), Type::Unsigned(4));
                Some((
                    argument(followed(like(size_of::<libc::sockaddr_storage>())), Some(length)),
                    false,
                ))
            }
            Some(_) => Some((argument(like(4), None), false)),
            None => Some((argument(Type::Signed(4), None), false)),
        };
    }
    let (buffer, mut digits) = (Type::Buffer { size: word, is_text: true }, code.chars().skip(1));
    let product = code
        .chars()
        .skip(1)
        .filter_map(at)
        .reduce(|first, second| first.compute(Arithmetic::Multiply, second));
    match code.chars().next()? {
        'b' => {
            let kind = plain(codes[digits.next()?.to_digit(10)? as usize].parse().ok()?, word)?;
            Some((argument(followed(buffer), Some(Length::Given(product?, kind))), false))
        }
        'r' => Some((
            argument(buffer, Some(Length::Result(product.unwrap_or(Operand::Constant(1))))),
            true,
        )),
        'R' => Some((argument(buffer, Some(Length::Stored(product?, Type::Unsigned(word)))), true)),
        _ => None,
    }
}
