"""`wrap` with its faults raised, so that no test passes over a gap."""

from contextlib import closing, contextmanager
from functools import partial

from recorder import wrap
from support import keep_all

strict_wrap = partial(wrap, on_error="raise")


@contextmanager
def recording(env, folder, keep=keep_all, **options):
    """Keeps what `keep` wants, other than the episodes that still run at the close."""
    is_open = True
    with closing(strict_wrap(env, folder, keep=lambda s: is_open and keep(s), **options)) as env:
        try:
            yield env
        finally:
            is_open = False


def kept_summaries(run):
    return [episode.summary for episode in run]
