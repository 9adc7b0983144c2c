use std::env;
use std::io::{self, IsTerminal};
use std::sync::LazyLock;

use clap::builder::styling::{AnsiColor, Style};
use jetjobs_core::model::info::State;

static IS_COLOURED: LazyLock<bool> = LazyLock::new(|| {
    io::stdout().is_terminal()
        && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_some_and(|term| term != "dumb")
});

/// Emphasis on standard output, if that is a terminal that wants it.
#[derive(Clone, Copy)]
pub enum Tone {
    Strong,
    Faint,
    Good,
    Pending,
    Bad,
}

impl Tone {
    pub fn of(state: State) -> Self {
        match state {
            State::Succeeded => Self::Good,
            State::Dead | State::Cancelled => Self::Bad,
            _ => Self::Pending,
        }
    }

    /// `text`, made printable, in this tone.
    pub fn paint(self, text: &str) -> String {
        let style = match self {
            _ if !*IS_COLOURED => Style::new(),
            Self::Strong => Style::new().bold(),
            Self::Faint => Style::new().dimmed(),
            Self::Good => AnsiColor::Green.on_default(),
            Self::Pending => AnsiColor::Yellow.on_default(),
            Self::Bad => AnsiColor::Red.on_default(),
        };
        format!("{style}{}{style:#}", super::printable(text))
    }
}
