//! The parameters of common C library functions, for a library without debug info.

use super::Argument;
use crate::arch;
use crate::fetch::Type;
use crate::model::Abi;

/// Names, parameters and result. `i` is an int, `u` an unsigned one, `l` a long, `z` a size, `p`
/// a pointer and `s` a string; `v` is no result.
const PROTOTYPES: &[(&str, &str, char)] = &[
    ("malloc valloc", "z:size", 'p'),
    ("calloc", "z:nmemb z:size", 'p'),
    ("realloc", "p:ptr z:size", 'p'),
    ("reallocarray", "p:ptr z:nmemb z:size", 'p'),
    ("aligned_alloc memalign", "z:alignment z:size", 'p'),
    ("posix_memalign", "p:memptr z:alignment z:size", 'i'),
    ("free", "p:ptr", 'v'),
    ("memcpy memmove mempcpy", "p:dest p:src z:n", 'p'),
    ("memset", "p:s i:c z:n", 'p'),
    ("memcmp bcmp", "p:s1 p:s2 z:n", 'i'),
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
    ("fread fwrite", "p:ptr z:size z:nmemb p:stream", 'z'),
    ("fgets", "p:s i:size p:stream", 's'),
    ("fputs", "s:s p:stream", 'i'),
    ("open open64", "s:path i:flags", 'i'),
    ("openat openat64", "i:dirfd s:path i:flags", 'i'),
    ("close fsync dup isatty", "i:fd", 'i'),
    ("read write", "i:fd p:buf z:count", 'l'),
    ("access", "s:path i:mode", 'i'),
    ("stat stat64 lstat lstat64", "s:path p:statbuf", 'i'),
    ("unlink rmdir chdir remove", "s:path", 'i'),
    ("mkdir chmod", "s:path u:mode", 'i'),
    ("rename", "s:oldpath s:newpath", 'i'),
    ("realpath", "s:path p:resolved_path", 's'),
    ("opendir", "s:name", 'p'),
    ("mmap", "p:addr z:length i:prot i:flags i:fd l:offset", 'p'),
    ("munmap", "p:addr z:length", 'i'),
    ("socket", "i:domain i:type i:protocol", 'i'),
    ("connect bind", "i:sockfd p:addr u:addrlen", 'i'),
    ("send recv", "i:sockfd p:buf z:len i:flags", 'l'),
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
    ("kill", "i:pid i:sig", 'i'),
    ("raise", "i:sig", 'i'),
    ("exit _exit", "i:status", 'v'),
    ("sleep", "u:seconds", 'u'),
    ("usleep", "u:usec", 'i'),
    ("qsort", "p:base z:nmemb z:size p:compar", 'v'),
];

/// The parameters, and the kind of the result if there is one.
pub type Prototype = (Vec<Argument>, Option<Type>);

pub fn find(function: &str, abi: Abi) -> Option<Prototype> {
    let (_, parameters, result) =
        PROTOTYPES.iter().find(|(names, ..)| names.split(' ').any(|name| name == function))?;
    let word = abi.word_size();
    let kind = |letter| match letter {
        'i' => Some(Type::Signed(4)),
        'u' => Some(Type::Unsigned(4)),
        'l' => Some(Type::Signed(word)),
        'z' => Some(Type::Unsigned(word)),
        'p' => Some(Type::Pointer(word)),
        's' => Some(Type::Text(word)),
        _ => None,
    };
    let parameter = |(index, text): (usize, &str)| {
        let (name, kind) = (text.get(2..)?, kind(text.chars().next()?)?);
        Some(Argument::new(name.into(), arch::argument(abi, index), kind))
    };
    Some((
        parameters.split_whitespace().enumerate().map(parameter).collect::<Option<_>>()?,
        kind(*result),
    ))
}
