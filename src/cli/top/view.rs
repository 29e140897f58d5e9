//! Drawing `top`, which fits 80 columns.

use std::collections::BTreeMap;

use jiff::Timestamp;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Cell, Paragraph, Row, Table};

use super::poller::LogTail;
use super::state::{Top, Unconfirmed};
use crate::cli::screen::{Tone, between, has_colour, or_dash};
use crate::control::TopRow;
use crate::escape;
use crate::policy::Outcome;
use crate::spec::words::Word;

const KEYS: &str = "j/k move  s start  x stop  r restart  l log  q quit   + clean  x crash  - stop";
const COLUMNS: [(&str, u16); 8] =
    [("STATE", 16), ("CLEAN", 5), ("CRASH", 5), ("OTHER", 5), ("RECENT", 10), ("NEXT", 6), ("CPU", 4), ("MEM", 5)];

pub fn draw(top: &mut Top, frame: &mut Frame<'_>) {
    let log_height = if top.hides_log { 0 } else { frame.area().height / 3 };
    let [head, table, log, foot] = Layout::vertical([
        Constraint::Length(1),
        Constraint::Fill(1),
        Constraint::Length(log_height),
        Constraint::Length(1),
    ])
    .areas(frame.area());

    let mut counts = BTreeMap::new();
    for row in &top.snapshot.rows {
        *counts.entry(row.status.state).or_insert(0) += 1;
    }
    let states =
        counts.iter().map(|(state, count)| Span::styled(format!("  {count} {state}"), style(Tone::of(*state))));
    frame.render_widget(Line::from_iter(["dacapo".bold()].into_iter().chain(states)), head);
    draw_table(top, frame, table);
    draw_log(top, frame, log);
    let footer = match (&top.unconfirmed, &top.snapshot.notice) {
        (Some(Unconfirmed { command, name }), _) => format!("{command} {name}? y/n").bold(),
        (None, Some(notice)) => escape::line(notice.lines().next().unwrap_or_default()).bold(),
        (None, None) => KEYS.into(),
    };
    frame.render_widget(footer, foot);
}

fn draw_table(top: &mut Top, frame: &mut Frame<'_>, area: Rect) {
    let height = usize::from(area.height.saturating_sub(1)).max(1);
    top.offset = top.offset.clamp((top.selected + 1).saturating_sub(height), top.selected);
    let longest = top.snapshot.rows.iter().map(|row| row.status.name.len()).max().unwrap_or_default().max(4);
    let name_width =
        longest.min(usize::from(area.width.saturating_sub(COLUMNS.iter().map(|(_, width)| width + 1).sum())).max(4));
    let now = Timestamp::now();
    let row = |(index, TopRow { status, restarts, recent }): (usize, &TopRow)| {
        let usage = status.pid.and_then(|pid| top.snapshot.usage.get(&pid));
        let marks = Outcome::ALL.iter().map(|outcome| (outcome.mark(), style(Tone::of_outcome(*outcome))));
        let strip = recent
            .chars()
            .filter_map(|mark| marks.clone().find(|(known, _)| *known == mark))
            .map(|(mark, style)| Span::styled(mark.to_string(), style));
        let cells = [
            Cell::from(fit_name(&status.name, name_width)),
            Cell::from(status.state.as_str()).style(style(Tone::of(status.state))),
        ]
        .into_iter()
        .chain(restarts.map(|count| Cell::from(abbreviate(count, 1000))))
        .chain([
            Cell::from(Line::from_iter(strip)),
            Cell::from(or_dash(status.next_start.map(|start| between(now, start)))),
            Cell::from(or_dash(usage.map(|usage| format!("{:.0}%", usage.cores * 100.0)))),
            Cell::from(or_dash(usage.map(|usage| abbreviate(usage.bytes, 1024)))),
        ]);
        if index == top.selected { Row::new(cells).reversed() } else { Row::new(cells) }
    };
    let rows = top.snapshot.rows.iter().enumerate().skip(top.offset).take(height).map(row);
    let columns = || [("NAME", name_width as u16)].into_iter().chain(COLUMNS);
    let table =
        Table::new(rows, columns().map(|(_, width)| width)).header(Row::new(columns().map(|(title, _)| title)).bold());
    frame.render_widget(table, area);
}

fn draw_log(top: &Top, frame: &mut Frame<'_>, area: Rect) {
    let Some(TopRow { status, .. }) = top.current() else { return };
    let reason = status.reason.as_ref().map_or_else(String::new, |reason| format!(" ({reason})"));
    let exit = status.last_exit.as_ref().map_or_else(String::new, |exit| format!(", last exit {}", exit.summary()));
    let block = Block::new().borders(Borders::TOP).title(escape::line(&format!("{}{reason}{exit} ", status.name)));
    let LogTail { process, text } = &top.snapshot.log;
    let lines = text.lines().rev().filter(|_| *process == status.name).take(usize::from(area.height.saturating_sub(1)));
    let mut lines: Vec<Line<'_>> =
        lines.map(|line| escape::line(&line[..line.floor_char_boundary(1000)]).replace('\t', "    ").into()).collect();
    lines.reverse();
    frame.render_widget(Paragraph::new(lines).block(block), area);
}

fn style(tone: Option<Tone>) -> Style {
    tone.filter(|_| has_colour(&std::io::stdout()))
        .map_or(Style::new(), |tone| Style::new().fg(Color::Indexed(tone as u8)))
}

/// Cuts a long name in the middle, since its end may be a replica's index.
fn fit_name(name: &str, width: usize) -> String {
    let tail = width / 3;
    match name.get(..width - tail - 1).zip(name.get(name.len().saturating_sub(tail)..)).filter(|_| name.len() > width) {
        Some((head, tail)) => format!("{head}~{tail}"),
        None => name.to_owned(),
    }
}

/// Writes a number in five characters at most.
fn abbreviate(mut number: u64, base: u64) -> String {
    let mut units = ["", "K", "M", "G", "T", "P", "E"].into_iter().peekable();
    while number >= 10_000 {
        number /= base;
        units.next();
    }
    format!("{number}{}", units.peek().unwrap_or(&""))
}
