//! Refuses an unsupported target with one message, ahead of the errors that its code would give.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is = |key, value| {
        std::env::var(format!("CARGO_CFG_TARGET_{key}")).is_ok_and(|found| found == value)
    };
    let has_processor = is("ARCH", "x86_64") || is("ARCH", "aarch64");
    if !(has_processor && is("OS", "linux") && is("ENDIAN", "little") && is("POINTER_WIDTH", "64"))
    {
        let target = std::env::var("TARGET").unwrap_or_default();
        println!(
            "cargo::error=rtrace supports only Linux, on x86-64 and on little-endian arm64; the target here is {target}"
        );
    }
}
