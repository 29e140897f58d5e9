//! Drawing `top`, which fits 80 columns.

use std::collections::BTreeMap;

use jiff::Timestamp;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph, Row, Table};

use super::poller::{LogTail, Snapshot};
use super::state::{Top, Unconfirmed};
use crate::cli::screen::{Tone, between, has_colour, or_dash};
use crate::control::TopRow;
use crate::escape;
use crate::policy::Outcome;
use crate::spec::words::Word;

const KEYS: &str = "j/k move  s start  x stop  r restart  l log  q quit   + clean  x crash  - stop";
const COLUMNS: [&str; 10] = ["STATE", "CLEAN", "CRASH", "OTHER", "RECENT", "READY", "PID", "UP/NEXT", "CPU", "MEM"];
/// On a narrow screen these columns are left out, in this order, until names have this much room.
/// A cell that was cut instead would show a wrong number.
const DISPENSABLE: [&str; 8] = ["OTHER", "CLEAN", "RECENT", "CPU", "MEM", "CRASH", "UP/NEXT", "PID"];
const ROOM_FOR_NAMES: usize = 10;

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
    let now = Timestamp::now();
    let visible = || top.snapshot.rows.iter().enumerate().skip(top.offset).take(height);
    let cells: Vec<_> = visible().map(|(_, row)| cells(row, &top.snapshot, now)).collect();
    for (column, title) in COLUMNS.into_iter().enumerate() {
        let width = top.widths.entry(title).or_insert(title.len());
        *width = cells.iter().map(|row| row[column].width()).fold(*width, usize::max);
    }

    let longest = top.snapshot.rows.iter().map(|row| row.status.name.len()).max().unwrap_or_default().max(4);
    let room = |titles: &[&str]| {
        usize::from(area.width).saturating_sub(titles.iter().map(|title| top.widths[title] + 1).sum())
    };
    let mut titles = COLUMNS.to_vec();
    for title in DISPENSABLE {
        if room(&titles) < longest.min(ROOM_FOR_NAMES) {
            titles.retain(|other| *other != title);
        }
    }
    let name_width = longest.min(room(&titles).max(4));
    let rows = visible().zip(cells).map(|((index, row), cells)| {
        let shown = cells.into_iter().zip(COLUMNS).filter(|(_, title)| titles.contains(title)).map(|(cell, _)| cell);
        let row = Row::new([Line::from(fit_name(&row.status.name, name_width))].into_iter().chain(shown));
        if index == top.selected { row.reversed() } else { row }
    });
    let widths = [name_width].into_iter().chain(titles.iter().map(|title| top.widths[title]));
    let header = Row::new(["NAME"].into_iter().chain(titles.iter().copied())).bold();
    frame.render_widget(Table::new(rows, widths.map(|width| width as u16)).header(header), area);
}

/// Returns a cell for each of [`COLUMNS`].
fn cells(TopRow { status, restarts, recent }: &TopRow, snapshot: &Snapshot, now: Timestamp) -> [Line<'static>; 10] {
    let usage = status.pid.and_then(|pid| snapshot.usage.get(&pid));
    let marks = Outcome::ALL.iter().map(|outcome| (outcome.mark(), style(Tone::of_outcome(*outcome))));
    let strip = recent
        .chars()
        .filter_map(|mark| marks.clone().find(|(known, _)| *known == mark))
        .map(|(mark, style)| Span::styled(mark.to_string(), style));
    let [clean, crash, other] = restarts.map(|count| Line::from(abbreviate(count, 1000)));
    let uptime = status.pid.and(status.started_at).map(|start| between(start, now));
    let next = status.next_start.map(|start| format!("in {}", between(now, start)));
    [
        Span::styled(status.state.as_str(), style(Tone::of(status.state))).into(),
        clean,
        crash,
        other,
        Line::from_iter(strip),
        if status.ready { "yes" } else { "no" }.into(),
        or_dash(status.pid).into(),
        or_dash(uptime.or(next)).into(),
        or_dash(usage.map(|usage| format!("{:.0}%", usage.cores * 100.0))).into(),
        or_dash(usage.map(|usage| abbreviate(usage.bytes, 1024))).into(),
    ]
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
