//! The options that choose processes from the whole machine by a name.

use clap::Args;

use crate::target::{GroupName, NamePattern};

#[derive(Args, Default)]
#[group(skip)]
pub struct GroupArgs {
    /// Every process with such a name, now and as each starts
    #[arg(long, value_name = "NAME|GLOB", value_parser = |text: &str| NamePattern::parse(text).map(Box::new), help_heading = "Target")]
    pub comm: Option<Box<NamePattern>>,
    /// The processes of this container of Docker, Podman or Kubernetes
    #[arg(long, value_name = "NAME|ID", conflicts_with_all = ["unit", "cgroup"], help_heading = "Target")]
    container: Option<String>,
    /// The processes of this unit of systemd, across restarts
    #[arg(long, value_name = "UNIT", conflicts_with = "cgroup", help_heading = "Target")]
    unit: Option<String>,
}

impl GroupArgs {
    pub fn group(&self, cgroup: Option<&std::path::Path>) -> Option<GroupName> {
        let container = self.container.clone().map(GroupName::Container);
        container
            .or(self.unit.clone().map(GroupName::Unit))
            .or(cgroup.map(|path| GroupName::Path(path.into())))
    }
}
