//! The frame of every page. It needs no script and no outside asset.

use maud::{DOCTYPE, Markup, PreEscaped, html};

pub fn page(title: &str, content: &Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · benchwarden" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                header { a href="/" { "benchwarden" } }
                main { h1 { (title) } (content) }
            }
        }
    }
}
