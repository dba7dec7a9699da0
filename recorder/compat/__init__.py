"""The calls of the five older recorders, so that their users switch by changing an import."""

from recorder.compat._monitor import load_results
from recorder.compat._rollouts import Rollout, load_rollouts
from recorder.compat._traces import TraceRecordingReader, scan_recorded_traces
from recorder.compat._training import LumpRecorder, RNDRecorder

__all__ = [
    "LumpRecorder",
    "RNDRecorder",
    "Rollout",
    "TraceRecordingReader",
    "load_results",
    "load_rollouts",
    "scan_recorded_traces",
]
