//! Writes `report.html`: the page in `page/`, with the results inside it as JSON.
//!
//! Text from tests reaches the page only as that JSON, and the scripts put it only in text nodes.
//! As a second defence, the content security policy allows only our own script and style.

mod data;
mod logs;

use std::io::{self, Write};
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use quick_xml::escape::escape;
use ring::digest::{SHA256, digest};

use self::data::Data;
use crate::{Results, elapsed, printable};

const PAGE: &str = include_str!("page/report.html");
const STYLE: &str = include_str!("page/report.css");
const SCRIPT: &str = concat!(
    "'use strict';\n",
    include_str!("page/data.js"),
    include_str!("page/elements.js"),
    include_str!("page/names.js"),
    include_str!("page/details.js"),
    include_str!("page/list.js"),
    include_str!("page/row.js"),
    include_str!("page/view.js"),
    include_str!("page/tests.js"),
    include_str!("page/spans.js"),
    include_str!("page/timeline.js"),
    include_str!("page/sections.js"),
    include_str!("page/main.js"),
);

/// Writes the page to `file`. `folder` is the results folder, whose logs the page embeds.
pub(crate) fn write(
    results: &Results,
    folder: &Path,
    may_embed: &dyn Fn(&Path) -> bool,
    file: &mut dyn Write,
) -> io::Result<()> {
    // Browsers hash inline code with `\n` line ends, even if git checked it out with `\r\n`.
    let [style, script] = [STYLE, SCRIPT].map(|source| source.replace("\r\n", "\n"));
    let data = serde_json::to_string(&Data::new(results, logs::read(results, folder, may_embed)))?;
    let verdict =
        format!("{}: {} in {}", results.status, results.counts(), elapsed(results.duration));

    // Pieces at odd indices are the placeholders between `{{` and `}}`. The template is split once,
    // so text that fills a placeholder is never taken for another placeholder.
    for (index, piece) in PAGE.split("{{").flat_map(|piece| piece.split("}}")).enumerate() {
        let text = match piece {
            _ if index % 2 == 0 => piece,
            "style" => &style,
            "script" => &script,
            "style-hash" => &hash(&style),
            "script-hash" => &hash(&script),
            "verdict" => &verdict,
            "reason" => &escape(printable(results.reason.as_deref().unwrap_or_default())),
            // Only `<` can end a script element, and JSON has it only in strings.
            "data" => &data.replace('<', r"\u003c"),
            _ => unreachable!("report.html asks for `{piece}`"),
        };
        file.write_all(text.as_bytes())?;
    }
    Ok(())
}

fn hash(source: &str) -> String {
    format!("sha256-{}", BASE64_STANDARD.encode(digest(&SHA256, source.as_bytes())))
}
