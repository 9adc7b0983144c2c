//! The dashboard's files, built into the binary.

macro_rules! embed {
    ($($path:literal,)*) => { &[$(($path, include_str!(concat!("assets/", $path)))),*] };
}

/// Each file's path under `assets/`, and its text.
pub(super) const FILES: &[(&str, &str)] = embed![
    "css/controls.css",
    "css/data.css",
    "css/layout.css",
    "css/pages.css",
    "css/theme.css",
    "icon.svg",
    "index.html",
    "js/api.js",
    "js/dom.js",
    "js/format.js",
    "js/json.js",
    "js/live.js",
    "js/main.js",
    "js/pages/dead.js",
    "js/pages/doctor.js",
    "js/pages/job.js",
    "js/pages/jobs.js",
    "js/pages/overview.js",
    "js/pages/queue-settings.js",
    "js/pages/queues.js",
    "js/pages/schedules.js",
    "js/pages/sign-in.js",
    "js/pages/timeline.js",
    "js/pages/triage.js",
    "js/pages/waiting.js",
    "js/pages/workers.js",
    "js/pulse.js",
    "js/route.js",
    "js/theme.js",
    "js/ui/actions.js",
    "js/ui/body.js",
    "js/ui/chart.js",
    "js/ui/filters.js",
    "js/ui/icons.js",
    "js/ui/job-table.js",
    "js/ui/parts.js",
    "js/ui/sidebar.js",
    "js/ui/states.js",
];

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, path::PathBuf};

    use super::FILES;

    #[test]
    fn every_file_in_the_folder_is_embedded() {
        let root = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("src/dashboard/assets");
        let (mut unread, mut found) = (vec![root.clone()], BTreeSet::new());
        while let Some(path) = unread.pop() {
            if path.is_dir() {
                unread.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            } else if path.extension().is_some() {
                found.insert(path);
            }
        }
        assert_eq!(found, FILES.iter().map(|(path, _)| root.join(path)).collect());
    }
}
