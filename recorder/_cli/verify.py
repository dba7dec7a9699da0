"""`recorder verify`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from recorder._base.errors import EpisodeGone, FormatError, InputError
from recorder._cli.output import counted, progress
from recorder._storage.journal.pending import Leftover
from recorder._storage.run_index import RunIndex, read_files, with_evaluation


@dataclass(frozen=True, kw_only=True)
class Command:
    """Check the checksum and length of every column. Exits 1 if anything is bad or missing."""

    run: Positional[Path]
    """A run folder, or one rank's file."""

    def __call__(self) -> int:
        problems: list[str] = []
        num_episodes = num_files = 0
        for path in with_evaluation(self.run):
            files, errors = read_files(path)
            problems += map(str, errors)
            if files:
                run = RunIndex(path, files)
                problems += _problems_of(run)
                num_episodes, num_files = num_episodes + run.num_kept, num_files + len(files)
        for problem in problems:
            print(problem)
        checked = f"{counted(num_episodes, 'episode')} in {counted(num_files, 'file')}"
        verdict = counted(len(problems), "problem") if problems else "all good"
        print(f"Checked {checked}: {verdict}.")
        return 1 if problems else 0


def _problems_of(run: RunIndex) -> Iterator[str]:
    for file in run.files.values():
        if file.leftover is not Leftover.NOTHING:
            yield file.leftover.message(file.path)
    for rank in run.missing_ranks():
        yield f"{run.path} is missing rank {rank}."
    scenes = set[tuple[Path, str]]()
    for episode in progress(run.episodes(), "Verifying", run.num_kept):
        try:
            episode.verify()
            if (
                episode.scene
                and (scene := (episode.path, str(episode.scene.get("name")))) not in scenes
            ):
                scenes.add(scene)
                episode.scene_file()
        except EpisodeGone:  # a live run has just been rewritten
            continue
        except (FormatError, InputError, OSError) as error:
            yield str(error)
