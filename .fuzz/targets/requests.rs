#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rtrace_cli::fuzz::requests(bytes));
