fn main() {
    rtrace_cli::main()
}
