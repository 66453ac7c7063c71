//! One file per subcommand. They only wire the stages together.

pub mod completions;
pub mod trace;
