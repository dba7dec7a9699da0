"""`recorder hashes`."""

import json
import sys
from dataclasses import dataclass, field
from pathlib import Path

from tyro.conf import Positional, UseAppendAction

from recorder._base.errors import InputError
from recorder._base.files import write_atomically
from recorder._envs.catalog import EnvChoice, find_spec
from recorder._replay.hashes import PARTS, read_hashes, rollout_hashes


@dataclass(frozen=True, kw_only=True)
class Command:
    """Keep golden hashes of 100 seeded steps of each env, to notice when one changes."""

    file: Positional[Path]
    """The JSON file of hashes. It is made if needed."""
    env: UseAppendAction[list[list[str]]] = field(default_factory=list)
    """Gymnasium ids. The default is those in the file."""
    overwrite: bool = False
    """Replace hashes that have changed."""
    check: bool = False
    """Write nothing, and exit 1 if a hash has changed, is missing or cannot be made."""

    def __call__(self) -> int:
        if self.check and self.overwrite:
            raise InputError("--check and --overwrite are both given: choose one.")
        stored = read_hashes(self.file)
        named = [env_id for group in self.env for env_id in group]
        if not named and not stored:
            raise InputError(f"{self.file} has no hashes yet: name envs, as in --env CartPole-v1.")
        for env_id in named:
            EnvChoice(id=env_id).spec()
        entries, drift = dict(stored), False
        for env_id in dict.fromkeys(named or stored):
            try:
                if not named:
                    find_spec(env_id)  # refuses `module:id`, since the file is data
                hashes = rollout_hashes(env_id)
            except Exception as error:  # an env may raise anything
                print(f"warning: {env_id}: skipped: {error}", file=sys.stderr)
                drift = True
                continue
            if stored.get(env_id) == hashes:
                print(f"{env_id}: unchanged")
                continue
            drift = True
            if env_id in stored:
                parts = ", ".join(part for part in PARTS if stored[env_id][part] != hashes[part])
                action = "replaced" if self.overwrite else "--overwrite replaces the hashes"
                print(f"warning: {env_id}: {parts} changed; {action}", file=sys.stderr)
            else:
                print(f"{env_id}: {'not in the file' if self.check else 'added'}")
            if self.overwrite or env_id not in stored:
                entries[env_id] = hashes
        if self.check:
            return int(drift)
        if entries != stored:
            write_atomically(
                self.file, f"{json.dumps(entries, indent=2, sort_keys=True)}\n".encode()
            )
        return 0
