//! Shows the results that only a pull request's comment still has, as after closing and reopening.

use maud::{Markup, PreEscaped, html};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use crate::report::Carried;

pub fn section(carried: &Carried) -> Markup {
    html! {
        h3 { (carried.stage) }
        p.muted {
            "These figures are from the comment. "
            "Their samples and logs were deleted when the pull request was closed."
        }
        (render(&carried.markdown))
    }
}

/// Anybody with write access can edit a comment, and its links carry keys. So only its text, and
/// the elements that are written here, reach the page.
fn render(markdown: &str) -> Markup {
    let markdown = without_log_link(markdown);
    let mut is_in_head = false;

    let mut out = String::new();
    for event in Parser::new_ext(&markdown, Options::ENABLE_TABLES) {
        match &event {
            Event::Text(text) => out += &html! { (&**text) }.0,
            Event::Code(text) => out += &html! { code { (&**text) } }.0,
            _ => {}
        }

        out += match event {
            Event::SoftBreak | Event::HardBreak => " ",
            Event::Start(Tag::Table(_)) => "<div class=\"scroll\"><table class=\"carried\">",
            Event::End(TagEnd::Table) => "</tbody></table></div>",
            Event::Start(Tag::TableHead) => {
                is_in_head = true;
                "<thead><tr>"
            }
            Event::End(TagEnd::TableHead) => {
                is_in_head = false;
                "</tr></thead><tbody>"
            }
            Event::Start(Tag::TableRow) => "<tr>",
            Event::End(TagEnd::TableRow) => "</tr>",
            Event::Start(Tag::TableCell) if is_in_head => "<th scope=\"col\">",
            Event::End(TagEnd::TableCell) if is_in_head => "</th>",
            Event::Start(Tag::TableCell) => "<td>",
            Event::End(TagEnd::TableCell) => "</td>",
            Event::Start(Tag::Paragraph | Tag::Item) => "<p>",
            Event::End(TagEnd::Paragraph | TagEnd::Item) => "</p>",
            Event::Start(Tag::CodeBlock(_)) => "<pre>",
            Event::End(TagEnd::CodeBlock) => "</pre>",
            _ => "",
        };
    }
    PreEscaped(out)
}

/// A section's first line ends in the link to a log that is gone.
fn without_log_link(markdown: &str) -> String {
    let Some((before, rest)) = markdown.split_once(" · [log](") else {
        return markdown.to_owned();
    };
    let (_, after) = rest.split_once(')').unwrap_or_default();
    format!("{before}{after}")
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_text_and_tables_are_kept_of_an_edited_comment() {
        let markdown = "**perf** · [log](http://a/?key=1)\n\n<script>x</script>\n\n\
            | Name |\n| :-- |\n| `<b>` <img src=x> [trend](http://a/?key=2) |\n";
        assert_eq!(
            super::render(markdown).0,
            "<p>perf</p><div class=\"scroll\"><table class=\"carried\"><thead><tr>\
             <th scope=\"col\">Name</th></tr></thead><tbody><tr>\
             <td><code>&lt;b&gt;</code>  trend</td></tr></tbody></table></div>"
        );
    }
}
