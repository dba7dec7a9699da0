"""Check the rows of a single env against the columns that it has given so far."""

import itertools
from typing import Any

import numpy as np

from recorder._base.errors import InputError, WarnOnce
from recorder._data.names import ROOM, Flat, dtypes_path, under
from recorder._data.schema import ColumnType, Schema
from recorder._recording.buffers.blocks import schema_drift
from recorder._recording.buffers.blocks.block import Block
from recorder._recording.buffers.measures import Measures

Row = dict[str, Any]
"""Arrays or numpy scalars, by column."""


class RowTypes:
    """The columns of one env, whose keys come and go and whose dtypes drift."""

    def __init__(self, measures: Measures) -> None:
        self.given: dict[str, ColumnType] = {}
        """The columns as the env last gave them."""
        self.schema = Schema({}, ())
        """The columns as they are stored, with their masks."""
        self.tracked: list[str] = []
        self.places: list[str] = []
        """The tracked columns, and `room`."""
        self.takes_floats = False
        """Whether a reward may stay a Python float."""
        self._measures, self._warn = measures, WarnOnce()
        self._spoiled: set[str] = set()
        """The optional columns that have changed between text and numbers in this episode."""

    def forget(self) -> None:
        """Expect another env's columns. Only the tracked ones must keep their shapes."""
        self.schema, self.takes_floats = Schema({}, ()), False
        self.given = {path: self.given[path] for path in self.tracked}

    def end_episode(self) -> None:
        """Trust all columns again."""
        self._spoiled.clear()

    def stop_placing(self, path: str) -> None:
        """Look for no more places in a column."""
        self.places = [each for each in self.places if each != path]

    def fits(self, values: Row) -> bool:
        """Whether these values have the types that their columns last had."""
        for path, array in values.items():
            if self.given.get(path) != (array.dtype, array.shape):
                return False
        return not (self._spoiled and values)

    def admit(self, row: Row, step: int) -> None:
        """Check a row whose columns differ from the last. An optional one that is unfit goes."""
        types, row["rewards"] = dict(self.given), np.asarray(row["rewards"])
        if "rewards" in types:
            row["rewards"] = schema_drift.reshaped(row["rewards"], types["rewards"].shape)
        for path, array in list(row.items()):
            known = types.get(path)
            why = schema_drift.misfit(path, array.dtype, array.shape, types)
            if path.partition("/")[0] in schema_drift.REQUIRED:
                if why := why or schema_drift.not_numbers(path, array):
                    raise InputError(f"{path} cannot be stored at step {step}: {why}.")
            elif why or path in self._spoiled:
                schema_drift.warn_absent(self._warn, path, str(why))
                if known and known.shape == array.shape:  # text and numbers, so trust neither
                    self._spoiled.add(path)
                del row[path]
            elif known and schema_drift.rounds(array.dtype, known.dtype):
                cast, fits = schema_drift.as_integers(path, array[None], known.dtype, self._warn)
                row[path] = cast[0, ...]
                if not fits[0]:
                    del row[path]
            if path in row:
                types[path] = ColumnType(row[path].dtype, row[path].shape)
        if types.keys() != self.given.keys():
            self._measures.check_columns(Schema(types, ()).types)
            self.tracked = self._measures.tracker.paths(types)
            self.places = list(dict.fromkeys([*self.tracked, *under(types, ROOM)]))
        self.given.update(types)
        self.takes_floats = not ("rewards" in self.tracked or types["rewards"].shape)

    def stack(self, rows: list[Row], tuples: tuple[str, ...], *, is_running: bool) -> Block:
        """Rows as a block that agrees with `schema`. `is_running` if earlier rows are packed."""
        block, self.schema = schema_drift.agree(
            _stacked(rows, tuples), None, self.schema, is_running=is_running, warn=self._warn
        )
        return block


def _stacked(rows: list[Row], tuples: tuple[str, ...]) -> Block:
    """The rows as a block of one env."""
    leaves, given = {}, {}
    for path in dict.fromkeys(itertools.chain.from_iterable(rows)):
        present = [row[path] for row in rows if path in row]
        leaves[path] = values = np.array(present)[:, None]
        role = path.partition("/")[0]
        if role not in schema_drift.REQUIRED:
            given[path] = np.array([[path in row] for row in rows])
            blank = schema_drift.absent(values.dtype)
            leaves[path] = np.full((len(rows), *values.shape[1:]), blank, values.dtype)
            leaves[path][given[path][:, 0]] = values
        elif role == "actions" and schema_drift.family(values.dtype) == "number":
            dtypes = [[array.dtype.str] for array in present]
            if dtypes.count(dtypes[0]) < len(dtypes):
                leaves[dtypes_path(path)] = np.array(dtypes, "S4")
    return Block(Flat(leaves, tuples), len(rows), 1, 0, None, given)
