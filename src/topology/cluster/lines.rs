//! Getting a connection to each of several primaries before anything is sent.

use std::sync::Arc;
use std::time::Duration;

use crate::error::Result;
use crate::node::{Line, Needs, Node};
use crate::wait::Wait;

/// How long pooled connections are held at first while another node's is waited for. This doubles
/// each time that it is too short, so that a call gets through pools that are only busy.
const FIRST_HOLD: Duration = Duration::from_millis(50);

/// Returns a line for each node, or the failure of one that a later round may get past. Any other
/// failure ends the call.
pub(super) fn open_together<'a>(
    nodes: &'a [(Arc<Node>, Needs)],
    wait: &Wait,
) -> Result<Vec<Result<Line<'a>>>> {
    let sort_out = |line: Result<Line<'a>>| match line {
        Err(error) if !(error.is_connection_failure() || error.is_refusal()) => Err(error),
        line => Ok(line),
    };
    let mut lines = Vec::with_capacity(nodes.len());
    for (node, needs) in nodes {
        lines.push(node.main.try_open(*needs, wait).transpose().map(sort_out).transpose()?);
    }
    let is_held = |line: &Option<Result<Line<'_>>>| matches!(line, Some(Ok(Line::Pooled(_))));
    let mut hold = FIRST_HOLD;
    while let Some(place) = lines.iter().position(Option::is_none) {
        let (node, needs) = &nodes[place];
        if lines.iter().any(is_held) {
            let briefly = wait.for_step().start(Some(hold));
            let line = node.main.open(*needs, &briefly);
            if line.is_ok() || briefly.remaining().is_ok() {
                lines[place] = Some(sort_out(line)?);
                continue;
            }
            hold = hold.saturating_mul(2);
        }
        lines.iter_mut().filter(|line| is_held(line)).for_each(|line| *line = None);
        lines[place] = Some(sort_out(node.main.open(*needs, wait))?);
    }
    Ok(lines.into_iter().flatten().collect())
}
