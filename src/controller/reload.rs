//! Reading the config again, and taking it on only if all of it is good.

use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use super::listeners::bind_http;
use super::setup::held;
use super::thread::off_thread;
use super::{Controller, Daemon, own_log};
use crate::config::{Input, Loaded, Scrutiny, fallback};
use crate::control::{Failure, server};
use crate::keeper::protocol::Request;
use crate::policy::{Event, Plan};
use crate::spec::{DaemonSpec, Spec};
use crate::sys::{describe, memory, user};

impl Daemon {
    /// Returns what it did, or would do, and any warnings.
    pub(super) async fn reload(&self, dry_run: bool, rolling: bool) -> Result<(Plan, String), Failure> {
        let _one_at_a_time = self.changing.lock().await;
        let mut input = self.with(|controller| {
            if !dry_run {
                controller.ask(&Request::Reloading);
            }
            controller.setup.input.clone()
        });
        let (Loaded { spec, report, .. }, input) = off_thread(move || (input.read(Scrutiny::Reload), input)).await;
        let mut problems = report.render(false);
        drop(report);

        let result = self.with(|controller| {
            let spec = spec.ok_or_else(|| {
                Failure::usage(format!("cannot reload, so nothing has changed:\n\n{}", problems.trim_end()))
            })?;
            if spec.daemon.cgroups != controller.core.spec().daemon.cgroups {
                problems += "warning: daemon.cgroups takes effect when the daemon next starts\n";
            }
            let plan = controller.core.plan(&spec);
            if !dry_run {
                controller.take_on(spec, input, rolling).map_err(Failure::new)?;
            }
            Ok(plan)
        });
        if !dry_run {
            self.with(|controller| controller.conclude_reload(&result));
            if result.is_ok()
                && let Err(error) = self.keep_config().await
            {
                tracing::warn!("{error}");
                problems += &format!("warning: {error}\n");
            }
            self.stored().await;
        }
        memory::trim();
        result.map(|plan| (plan, problems))
    }

    async fn keep_config(&self) -> Result<(), fallback::NotKept> {
        let (setup, spec) = self.with(|controller| (controller.setup.clone(), controller.core.spec().clone()));
        off_thread(move || setup.state_dir.map_or(Ok(()), |dir| fallback::keep(&setup.input, &spec, &dir))).await
    }
}

impl Controller {
    fn take_on(&mut self, spec: Spec, input: Input, rolling: bool) -> Result<(), String> {
        let before = self.core.spec().clone();
        if self.core.node().shutdown.is_some() {
            return Err("cannot reload: the daemon is shutting down".to_owned());
        }
        let setup = super::Setup { input, last_reload_ok: true, is_fallback: false, ..self.setup.clone() };
        let cannot = |error: io::Error| format!("cannot reload: {}", describe(&error));
        let for_keeper = setup.to_fd().map_err(cannot)?;
        if spec.daemon.listen != before.daemon.listen {
            self.serve_http(spec.daemon.listen.as_deref().map(bind_http).transpose()?).map_err(cannot)?;
        }
        // Before anything is done for the new config, so that the next controller would carry on with it.
        self.keeper.send(&Request::Hold(held::SETUP.to_owned()), vec![for_keeper]);
        self.setup = setup;
        self.configure_daemon(&spec.daemon);
        if spec.kubernetes != before.kubernetes {
            self.start_agent(spec.kubernetes.clone());
        }
        for (name, process) in &spec.processes {
            if before.processes.get(name).is_some_and(|earlier| earlier.log != process.log) {
                self.logs.reconfigure(name, &process.log);
            }
        }
        self.apply(Event::Reload { spec: Arc::new(spec), rolling });
        Ok(())
    }

    fn conclude_reload(&mut self, result: &Result<Plan, Failure>) {
        match result {
            Ok(Plan { start, stop, restart, update }) => {
                tracing::info!(
                    start = start.len(),
                    stop = stop.len(),
                    restart = restart.len(),
                    update = update.len(),
                    "Reloaded"
                );
            }
            Err(failure) => {
                tracing::error!("{failure}");
                self.setup.last_reload_ok = false;
                if let Ok(setup) = self.setup.to_fd() {
                    self.keeper.send(&Request::Hold(held::SETUP.to_owned()), vec![setup]);
                }
            }
        }
        self.ask(&Request::Ready);
    }

    /// Puts the settings of `[daemon]` that are not the core's into effect.
    pub(super) fn configure_daemon(&self, daemon: &DaemonSpec) {
        own_log::configure(daemon);
        let Some(dir) = &self.setup.state_dir else { return };
        let share = |group: Option<u32>| {
            server::admit(dir, group)?;
            // Clients read the logs themselves.
            crate::logs::FOLDERS.iter().map(|folder| dir.join(folder)).try_for_each(|folder| {
                fs::create_dir_all(&folder)?;
                if let Some(group) = group.filter(|group| folder.metadata().is_ok_and(|found| found.gid() != *group)) {
                    give_to(group, &folder)?;
                }
                fs::set_permissions(&folder, fs::Permissions::from_mode(if group.is_some() { 0o2750 } else { 0o700 }))
            })
        };
        let group = daemon.control_group.as_deref().map(user::find_group).transpose();
        if let Err(cause) = group.and_then(|group| share(group).map_err(|error: io::Error| describe(&error))) {
            tracing::warn!("cannot set who may use {}: {cause}", dir.display());
        }
    }
}

/// Gives a file to a group; or a folder, with all that is in it now and all that will be.
fn give_to(group: u32, path: &Path) -> io::Result<()> {
    lchown(path, None, Some(group))?;
    if path.symlink_metadata()?.is_dir() {
        fs::set_permissions(path, fs::Permissions::from_mode(0o2750))?;
        fs::read_dir(path)?.try_for_each(|entry| give_to(group, &entry?.path()))?;
    }
    Ok(())
}
