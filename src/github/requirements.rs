//! Lists the permissions and events that the App needs. The set-up page asks for them, and `doctor`
//! checks them.

use std::collections::BTreeMap;

use crate::config::settings::Settings;

pub const EVENTS: [&str; 8] = [
    "check_run",
    "check_suite",
    "issue_comment",
    "merge_group",
    "pull_request",
    "push",
    "repository",
    "status",
];

/// Returns the smallest set of permissions that these settings need.
pub fn permissions(settings: &Settings) -> BTreeMap<&'static str, &'static str> {
    let contents = if settings.writes_contents() {
        "write"
    } else {
        "read"
    };
    let mut permissions = BTreeMap::from([
        ("checks", "write"),
        ("contents", contents),
        ("issues", "read"),
        ("merge_queues", "read"),
        ("metadata", "read"),
        ("pull_requests", "write"),
        ("statuses", "write"),
    ]);

    let uses_actions = settings
        .launchers
        .iter()
        .any(|launcher| launcher.actions.is_some());
    if uses_actions {
        permissions.insert("actions", "write");
    }
    permissions
}
