"""HTML for a notebook cell: an episode that plays, and a run's table. A run's text stays text."""

from collections.abc import Sequence
from html import escape

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import USER_ERRORS
from recorder._replay.replay import Replayer
from recorder._storage.stored_episode import StoredEpisode
from recorder._storage.summaries.table import SummaryTable, ending
from recorder._video.clips import VideoOptions, fps_of
from recorder._video.encode import SIDE, data_url, plain_text, write_mp4
from recorder._video.images import enlarge

MAX_FRAMES = 1000
"""The video is saved inside the notebook, so a longer episode shows only its start."""

_MAX_SCREENS = 20
_END_ROWS = 10


def episode_html(episode: StoredEpisode, caption: str, replayer: Replayer) -> str:
    """The episode as a video above `caption`, or the reason why there is none."""
    try:
        shown = _embedded(episode, replayer)
    except USER_ERRORS as error:
        shown = _remark(str(error))
    return f"<div>{shown}<p><code>{escape(caption)}</code></p></div>"


def _embedded(episode: StoredEpisode, replayer: Replayer) -> str:
    frames = VideoOptions(stop=MAX_FRAMES).frames(episode, replayer)
    most = _MAX_SCREENS if frames.is_text else MAX_FRAMES
    items = frames.read(0, most)
    if frames.is_text:
        body = "".join(f"<pre>{escape(plain_text(screen))}</pre>" for screen in items)
    else:
        pictures = (enlarge(picture, SIDE) for picture in items)
        source = data_url(lambda path: write_mp4(path, pictures, fps_of(episode)), "video/mp4")
        body = f'<video src="{source}" controls autoplay loop muted playsinline></video>'
    if len(frames) > most:
        body += _remark(f"These are the first {most:,} frames. episode.video(path) writes all.")
    return body + _remark(frames.caption)


def run_html(table: SummaryTable, rows: Array, caption: str) -> str:
    """The episodes in these `rows` below `caption`: all, or the first and last ten."""
    left_out = len(rows) - 2 * _END_ROWS
    if left_out > 0:
        rows = np.concatenate([rows[:_END_ROWS], rows[-_END_ROWS:]])
    records = [
        {
            "id": summary.id,
            "start_step": summary.start_step,
            "length": summary.length,
            "score": _number(summary.score),
            **{name: _number(summary.stats.get(name)) for name in table.stats},
            "rooms": ", ".join(map(str, sorted(summary.rooms))) or None,
            "ending": ending(summary),
            "reason": summary.reason,
        }
        for summary in table.summaries(rows)
    ]
    known = (name for record in records for name, value in record.items() if value is not None)
    names = sorted(set(known), key=list(records[0]).index) if records else []
    lines = [_row("td", [record[name] for name in names]) for record in records]
    if left_out > 0:
        lines.insert(_END_ROWS, f'<tr><td colspan="{len(names)}">{left_out:,} more</td></tr>')
    body = f"<thead>{_row('th', names)}</thead><tbody>{''.join(lines)}</tbody>"
    return f"<div><p><code>{escape(caption)}</code></p><table>{body}</table></div>"


def _number(value: float | None) -> str | None:
    return None if value is None else f"{value:.7g}"


def _row(tag: str, values: Sequence[object]) -> str:
    texts = ("" if value is None else escape(str(value)) for value in values)
    return f"<tr>{''.join(f'<{tag}>{text}</{tag}>' for text in texts)}</tr>"


def _remark(text: str) -> str:
    return f"<p><small>{escape(text)}</small></p>"
