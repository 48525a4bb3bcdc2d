//! This drives a headless Chromium over WebDriver.

use base64::Engine as _;
use serde_json::{Value, json};

use crate::world::{Process, World, free_port};

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";

pub struct Browser<'a> {
    world: &'a World,
    session: String,
    _driver: Process,
}

impl<'a> Browser<'a> {
    pub fn start(world: &'a World) -> Self {
        let port = free_port();
        let mut command = std::process::Command::new("chromedriver");
        command.arg(format!("--port={port}"));

        let mut browser = Self {
            world,
            session: format!("http://127.0.0.1:{port}/session"),
            _driver: world.spawn(command),
        };
        world.wait("the driver listens", || {
            world.get(&format!("http://127.0.0.1:{port}/status")).0 == 200
        });

        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-background-networking",
            "--disable-component-update",
            "--window-size=1200,800",
        ];
        if rustix::process::geteuid().is_root() {
            flags.push("--no-sandbox");
        }

        let started = browser.ask(
            "",
            json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": flags}}}}),
        );
        browser.session += &format!("/{}", started["sessionId"].as_str().unwrap());
        browser
    }

    fn try_ask(&self, path: &str, body: Value) -> Result<Value, String> {
        let (status, answer) = self.world.request(
            "POST",
            &format!("{}{path}", self.session),
            &[],
            body.to_string().into(),
        );
        if status == 200 {
            Ok(serde_json::from_str::<Value>(&answer).unwrap()["value"].take())
        } else {
            Err(answer)
        }
    }

    fn ask(&self, path: &str, body: Value) -> Value {
        self.try_ask(path, body).unwrap()
    }

    fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.ask(
            "/goog/cdp/execute",
            json!({"cmd": command, "params": parameters}),
        )
    }

    pub fn open(&self, path: &str) {
        let url = if path.starts_with('/') {
            format!("{}{path}", self.world.url)
        } else {
            path.into()
        };
        self.ask("/url", json!({"url": url}));
    }

    pub fn back(&self) {
        self.ask("/back", json!({}));
    }

    /// Returns the value of a JavaScript expression, or null while the page is being replaced.
    pub fn eval(&self, expression: &str) -> Value {
        self.try_ask(
            "/execute/sync",
            json!({"script": format!("return {expression}"), "args": []}),
        )
        .unwrap_or_default()
    }

    pub fn wait_for_text(&self, text: &str) {
        let shown = || self.eval("document.readyState == 'complete' && document.body.innerText");
        self.world.wait(&format!("the page says {text}"), || {
            shown().as_str().is_some_and(|shown| shown.contains(text))
        });
    }

    pub fn keys(&self, keys: &str) {
        let strokes: Vec<Value> = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})))
            .collect();
        self.ask(
            "/actions",
            json!({"actions": [{"type": "key", "id": "keys", "actions": strokes}]}),
        );
    }

    /// Presses Tab until the link, button or field with this name has the focus, and shows it.
    pub fn tab_to(&self, name: &str) {
        let focused = "(e => [(e.labels?.[0] ?? e).innerText.trim(), \
            getComputedStyle(e).outlineStyle])(document.activeElement)";
        let mut stops = (0..40).map(|_| {
            self.keys(TAB);
            self.eval(focused)
        });
        assert!(
            stops.any(|stop| stop == json!([name, "solid"])),
            "Tab does not reach {name}"
        );
    }

    pub fn hover(&self, selector: &str) {
        let origin = self.ask(
            "/element",
            json!({"using": "css selector", "value": selector}),
        );
        let movement = json!({"type": "pointerMove", "origin": origin, "x": 0, "y": 0});
        self.ask(
            "/actions",
            json!({"actions": [{"type": "pointer", "id": "mouse", "actions": [movement]}]}),
        );
    }

    pub fn emulate(&self, width: u64, scheme: &str) {
        self.devtools(
            "Emulation.setDeviceMetricsOverride",
            json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false}),
        );
        self.devtools(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
    }

    pub fn screenshot(&self, name: &str) {
        let Ok(folder) = std::env::var("SCREENSHOTS") else {
            return;
        };
        let picture = self.devtools("Page.captureScreenshot", json!({}));
        let bytes = base64::prelude::BASE64_STANDARD
            .decode(picture["data"].as_str().unwrap())
            .unwrap();
        std::fs::write(format!("{folder}/{name}.png"), bytes).unwrap();
    }
}

impl Drop for Browser<'_> {
    fn drop(&mut self) {
        self.world.request("DELETE", &self.session, &[], Vec::new());
    }
}
