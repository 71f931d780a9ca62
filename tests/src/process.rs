//! Child processes that never outlive this one, however it ends.

use std::{
    ffi::OsString,
    fs::File,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::Arc,
};

use anyhow::Context;
pub use nix::sys::signal::Signal;
use nix::{
    sys::{
        resource::{Resource, getrlimit, setrlimit},
        signal::kill,
    },
    unistd::Pid,
};

use crate::{binaries, repository, wait};

/// Reads until this process closes the pipe or dies, then kills the group and removes the data.
const REAPER: &str = r#"read -r _; kill -s KILL -- "-$1"; rm -rf "$2" || { sleep 1; rm -rf "$2"; }"#;

/// A process group, a folder for its data that goes with it, and a folder for its logs that stays.
pub struct Sandbox {
    pub data: PathBuf,
    pub logs: PathBuf,
    /// Leads the group and does nothing else, so that the group's id stays ours.
    anchor: Child,
    reaper: Child,
}

impl Sandbox {
    pub fn new(logs: &Path) -> anyhow::Result<Arc<Self>> {
        // A fleet's worth of connections needs more than the usual 1,024 files. Children inherit this.
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most.min(10_240), most)?;
        if logs.exists() {
            std::fs::remove_dir_all(logs)?;
        }
        std::fs::create_dir_all(logs)?;
        let data = tempfile::Builder::new().prefix("neuralbudget-").tempdir()?.keep();
        let detached =
            |command: &mut Command| command.process_group(0).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let anchor = detached(Command::new("sleep").arg("2000000000").stdin(Stdio::null()))?;
        let reaper = detached(
            Command::new("sh")
                .args(["-c", REAPER, "reaper", &anchor.id().to_string()])
                .arg(&data)
                .stdin(Stdio::piped()),
        )?;
        Ok(Arc::new(Self { data, logs: logs.into(), anchor, reaper }))
    }

    /// Writes a file among the data, all at once, and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> anyhow::Result<String> {
        let path = self.data.join(name);
        write_whole(&path, contents)?;
        Ok(path.display().to_string())
    }

    pub fn path(&self, name: &str) -> String {
        self.data.join(name).display().to_string()
    }

    /// A command that sees none of the user's settings, proxies or clusters.
    pub fn command(&self, program: &str) -> anyhow::Result<Command> {
        let path = search_path()?;
        let found = std::env::split_paths(&path).map(|folder| folder.join(program)).find(|file| file.is_file());
        let mut command = Command::new(
            found.with_context(|| format!("{program} is missing; `make test` and `make demo` provide it"))?,
        );
        command.env_clear().env("PATH", path).env("HOME", &self.data).process_group(self.anchor.id() as i32);
        Ok(command)
    }

    /// Runs a program to its end, and returns what it printed.
    pub async fn run(&self, program: &str, arguments: &[String]) -> anyhow::Result<String> {
        let output = tokio::process::Command::from(self.command(program)?).args(arguments).output().await?;
        anyhow::ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Runs shell commands in the root of the checkout. A failure's message has what they printed.
    pub async fn shell(&self, kubeconfig: &str, script: &str) -> anyhow::Result<String> {
        let mut command = tokio::process::Command::from(self.command("bash")?);
        command.args(["-euo", "pipefail", "-c", script]).env("KUBECONFIG", kubeconfig).current_dir(repository());
        let output = command.stdin(Stdio::null()).output().await?;
        let printed = String::from_utf8(output.stdout)?;
        let errors = String::from_utf8_lossy(&output.stderr);
        anyhow::ensure!(output.status.success(), "{script}\n{printed}{errors}");
        Ok(printed)
    }

    pub fn start(self: &Arc<Self>, name: &str, program: &str, arguments: Vec<String>) -> anyhow::Result<Process> {
        let log = self.logs.join(format!("{name}.log"));
        let child = self.spawn(program, &arguments, &log)?;
        Ok(Process { sandbox: self.clone(), name: name.into(), program: program.into(), arguments, log, child })
    }

    fn spawn(&self, program: &str, arguments: &[String], log: &Path) -> anyhow::Result<Child> {
        let log = File::options().create(true).append(true).open(log)?;
        Ok(self.command(program)?.args(arguments).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn()?)
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // Waiting closes the reaper's pipe.
        _ = self.reaper.wait();
        _ = self.anchor.wait();
    }
}

/// A reader sees the old contents or the new, never a part.
pub fn write_whole(path: &Path, contents: impl AsRef<[u8]>) -> anyhow::Result<()> {
    let draft = path.with_added_extension("draft");
    std::fs::create_dir_all(path.parent().context("the path has no folder")?)?;
    std::fs::write(&draft, contents)?;
    Ok(std::fs::rename(draft, path)?)
}

/// Our binaries and the installed tools.
pub fn own_path() -> anyhow::Result<[PathBuf; 3]> {
    Ok([binaries()?, repository().join(".tools/bin"), repository().join(".tools-debian/bin")])
}

fn search_path() -> anyhow::Result<OsString> {
    let inherited = std::env::var_os("PATH").unwrap_or_default();
    Ok(std::env::join_paths(own_path()?.into_iter().chain(std::env::split_paths(&inherited)))?)
}

/// `flags![("a", 1)]` is `["--a=1"]`.
#[macro_export]
macro_rules! flags {
    ($(($name:expr, $value:expr)),* $(,)?) => { vec![$(format!("--{}={}", $name, $value)),*] };
}

/// It is killed when dropped.
pub struct Process {
    sandbox: Arc<Sandbox>,
    pub name: String,
    program: String,
    /// A change takes effect at the next restart.
    pub arguments: Vec<String>,
    log: PathBuf,
    child: Child,
}

fn cpu_time_of(id: u32, with_ended_children: bool) -> anyhow::Result<std::time::Duration> {
    let stat = std::fs::read_to_string(format!("/proc/{id}/stat"))?;
    let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
    let times = fields.skip(11).take(if with_ended_children { 4 } else { 2 });
    Ok(std::time::Duration::from_millis(times.map(str::parse::<u64>).sum::<Result<u64, _>>()? * 10))
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// In user and kernel mode, so far. Linux only.
    pub fn cpu_time(&self) -> anyhow::Result<std::time::Duration> {
        cpu_time_of(self.id(), false)
    }

    /// The same with that of its children, whether or not they have ended.
    pub fn family_cpu_time(&self) -> anyhow::Result<std::time::Duration> {
        let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.id()))?;
        let of_children = children.split_whitespace().filter_map(|id| cpu_time_of(id.parse().ok()?, false).ok());
        Ok(cpu_time_of(self.id(), true)? + of_children.sum::<std::time::Duration>())
    }

    /// The most that was resident at once. Linux only.
    pub fn peak_memory_mib(&self) -> anyhow::Result<f64> {
        self.status_mib("VmHWM:")
    }

    /// Linux only.
    pub fn memory_mib(&self) -> anyhow::Result<f64> {
        self.status_mib("VmRSS:")
    }

    fn status_mib(&self, field: &str) -> anyhow::Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id()))?;
        let kib = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
        Ok(kib.context("it has ended")?.parse::<f64>()? / 1_024.0)
    }

    /// Has its threads, and those that they start, make way for other processes. Linux only.
    pub fn lower_priority(&self) -> impl Future<Output = anyhow::Result<()>> + use<> {
        let (sandbox, script) =
            (self.sandbox.clone(), format!("renice --priority 10 -p $(ls /proc/{}/task)", self.id()));
        // It fails if a thread has just ended.
        async move { wait::until("renice", async || sandbox.shell("/dev/null", &script).await).await.map(drop) }
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    pub fn signal(&mut self, signal: Signal) -> anyhow::Result<()> {
        anyhow::ensure!(!self.has_ended(), "{} has ended:\n{}", self.name, self.log());
        Ok(kill(Pid::from_raw(self.id() as i32), signal)?)
    }

    /// Also signals its children, which PostgreSQL has. Linux only.
    pub fn signal_family(&mut self, signal: Signal) -> anyhow::Result<()> {
        self.signal(signal)?;
        let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.id())).unwrap_or_default();
        children.split_whitespace().flat_map(str::parse).for_each(|child| _ = kill(Pid::from_raw(child), signal));
        Ok(())
    }

    pub fn kill(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }

    pub async fn ended(&mut self) -> anyhow::Result<ExitStatus> {
        wait::until("the process to end", async || self.child.try_wait()?.context("it still runs")).await
    }

    pub fn restart(&mut self) -> anyhow::Result<()> {
        self.kill();
        self.child = self.sandbox.spawn(&self.program, &self.arguments, &self.log)?;
        Ok(())
    }

    /// From the next restart on, `program` runs with these arguments and then the present command.
    pub fn wrap(&mut self, program: &str, arguments: &[&str]) {
        let inner = std::mem::replace(&mut self.program, program.into());
        self.arguments.splice(0..0, arguments.iter().map(|argument| argument.to_string()).chain([inner]));
    }

    /// Mounts a small disk that only this process has at `folder`, and returns the path at which others reach it. None,
    /// with a notice, if this user can't.
    pub async fn restart_on_small_disk(&mut self, folder: &str, size: &str) -> anyhow::Result<Option<String>> {
        std::fs::create_dir_all(folder)?;
        let mount = format!(r#"mount -t tmpfs -o size={size} tmpfs "{folder}" && exec "$0" "$@""#);
        let wrapper = ["--map-root-user", "--mount", "sh", "-c", &mount];
        let trial: Vec<String> = wrapper.into_iter().chain(["true"]).map(String::from).collect();
        if self.sandbox.run("unshare", &trial).await.is_err() {
            return crate::skip("this user can't mount a tmpfs with unshare").map(|()| None);
        }
        self.wrap("unshare", &wrapper);
        self.restart().map(|()| Some(format!("/proc/{}/root{folder}", self.id())))
    }

    /// The value of `--name=value`.
    pub fn flag(&self, name: &str) -> Option<&str> {
        self.arguments.iter().find_map(|argument| argument.strip_prefix(&format!("--{name}=")))
    }

    pub fn set_flag(&mut self, name: &str, value: impl std::fmt::Display) {
        self.arguments.retain(|argument| !argument.starts_with(&format!("--{name}=")));
        self.arguments.extend(flags![(name, value)]);
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// Waits for `is_ready`, but not for a process that has died.
    pub async fn started<T>(&mut self, is_ready: impl AsyncFn() -> anyhow::Result<T>) -> anyhow::Result<()> {
        let what = format!("{} to start; see {}", self.name, self.log.display());
        let has_ended =
            wait::until(&what, async || if self.has_ended() { Ok(true) } else { is_ready().await.map(|_| false) })
                .await?;
        anyhow::ensure!(!has_ended, "{} ended: {}", self.name, self.log().lines().last().unwrap_or_default());
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
