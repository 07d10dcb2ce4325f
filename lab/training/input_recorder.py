"""Record in `origin.json` the data files that a run's plug-ins and callbacks read."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType

lazy import torch

from lab.config import input_files
from lab.config.input_files import (
    NATIVE_SUFFIXES,
    compute_file_digest,
    describe_input,
    is_within,
    normalize_path,
)
from lab.config.schema import RunConfig
from lab.errors import InputError
from lab.plugins import file_reads
from lab.plugins.call_monitor import monitor_calls
from lab.plugins.file_reads import FileAccess, get_stat_signature
from lab.plugins.record import Plugin
from lab.storage.io import load_record, save_record
from lab.storage.schema import (
    CHECKPOINT_FILENAME,
    MIXED_CONTENT,
    PROVENANCE_FILENAME,
    InputFile,
    RunProvenance,
)
from lab.tasks import clear_task_cache
from lab.training.job import Job


def save_provenance(job: Job) -> None:
    """Store `job.provenance`, with the inputs that the run's checkpoint was trained from."""
    if not job.provenance:
        return
    path = job.run_directory / PROVENANCE_FILENAME
    is_resumed = path.exists() and (job.run_directory / CHECKPOINT_FILENAME).exists()
    inputs = (is_resumed and load_record(RunProvenance, path).inputs) or []
    if changed_path := input_files.find_changed_input(inputs, job.config):
        raise InputError(f"{changed_path} changed after the runs were planned. Run them again.")
    save_record(job.provenance.model_copy(update={"inputs": inputs}), path)


@contextmanager
def record_inputs(job: Job) -> Iterator[Callable[[], None]]:
    """Yield a function that stores the inputs so far. Call it before a checkpoint or a result."""
    if not (job.provenance and (job.config.plugins or job.config.callbacks)):
        yield lambda: None
        return
    file_reads.install_audit_hook()
    monitor_calls(torch.save, _report_torch_save)
    recorder = _load_recorder(job)
    recorder.add_presumed_inputs(job.config)
    file_reads.unload_imported_modules(input_files.list_source_files(recorder.plugins))
    if input_files.find_observed_files(recorder.plugins):
        # Repeat the reads of an import or of a task's constructor, which are cached otherwise.
        file_reads.reload_plugins()
        if job.config.task.plugin:
            clear_task_cache()
    file_reads.listeners.append(recorder.record_access)
    try:
        yield recorder.save_inputs
    finally:
        file_reads.listeners.remove(recorder.record_access)


def _report_torch_save(frame: FrameType) -> None:
    """`torch.save` opens its file in C++. Unreported, a snapshot that a callback saves and then
    loads would count as an input."""
    file_reads.report_access(frame.f_locals.get("f"), "write", frame)


def _load_recorder(job: Job) -> InputRecorder:
    config, provenance_path = job.config, job.run_directory / PROVENANCE_FILENAME
    plugins = input_files.list_deciding_plugins(config)
    loggers = [a.plugin for a in config.integrations if a.group == "logger" and a.plugin]
    source_files = input_files.list_source_files(plugins)
    model_sources = input_files.list_source_files(config.architecture_plugins)
    data_paths = input_files.list_task_data_paths(config)
    stored_inputs = load_record(RunProvenance, provenance_path).inputs or ()
    return InputRecorder(
        provenance_path,
        plugins,
        logger_sources=set(map(str, input_files.list_source_files(loggers) - source_files)),
        training_sources=set(map(str, source_files - model_sources)),
        has_model_plugin=bool(model_sources),
        excluded_paths=[job.run_directory, *source_files, *data_paths],
        inputs={Path(file.path): file for file in stored_inputs},
    )


@dataclass
class InputRecorder:
    provenance_path: Path
    plugins: list[Plugin]
    logger_sources: set[str]
    training_sources: set[str]
    has_model_plugin: bool
    excluded_paths: list[Path]
    inputs: dict[Path, InputFile]
    written_paths: set[Path] = field(default_factory=set)
    listed_directories: set[Path] = field(default_factory=set)
    presumed_inputs: dict[Path, file_reads.StatSignature] = field(default_factory=dict)

    def add_presumed_inputs(self, config: RunConfig) -> None:
        """Add the likely inputs, since a native reader or `exists()` raises no audit event."""
        for for_inference, plugins in ((True, config.architecture_plugins), (False, self.plugins)):
            arguments = input_files.find_argument_paths(config, for_inference)
            paths = input_files.find_literal_paths(plugins)
            paths |= {file for path in arguments if path.is_dir() for file in path.glob("*.*")}
            # An unreferenced sibling may be unrelated, so `lab.load` does not require it.
            if for_inference:
                paths |= input_files.find_referenced_siblings(plugins)
            else:
                paths |= input_files.find_native_siblings(plugins)
            paths = {
                p for p in paths if p.name.endswith(NATIVE_SUFFIXES) or not compute_file_digest(p)
            }
            for path in sorted(paths | arguments):
                path = normalize_path(path) if path.is_absolute() else path
                if not (
                    path in self.inputs or path.is_dir() or is_within(path, self.excluded_paths)
                ):
                    self._add_input(path, for_inference)
                    self.presumed_inputs[path] = get_stat_signature(path)

    def record_access(self, access: FileAccess) -> None:
        path = access.path
        if access.mode == "write":
            self.written_paths.add(normalize_path(path))
        elif access.source_files <= self.logger_sources:
            return
        elif access.mode == "list" or path.is_dir():
            self.listed_directories.add(normalize_path(path))
        elif normalize_path(path) not in self.written_paths:
            is_training_code = access.source_files <= self.training_sources
            for presumed_path in [p for p in self.presumed_inputs if p.name == path.name]:
                del self.presumed_inputs[presumed_path]
                self.inputs.pop(presumed_path, None)
            self._add_input(path, self.has_model_plugin and not is_training_code)

    def save_inputs(self) -> None:
        for path, signature in self.presumed_inputs.items():
            if get_stat_signature(path) != signature:  # the output of a native writer
                self.written_paths.add(normalize_path(path))
        # A new file in a listed directory is a change too, if it has the suffix of an input.
        patterns = {
            path.with_name(f"*{path.suffix}")
            for path in self.inputs.keys() - self.presumed_inputs.keys()
            if normalize_path(path).parent in self.listed_directories
        }
        for pattern in sorted(patterns - self.inputs.keys()):
            self._add_input(pattern, for_inference=False)
        # Observed inputs come first, since the plan names the first input that changed.
        paths = sorted(self.inputs, key=lambda path: path in self.presumed_inputs)
        inputs = [self.inputs[p] for p in paths if normalize_path(p) not in self.written_paths]
        provenance = load_record(RunProvenance, self.provenance_path)
        if inputs != provenance.inputs:
            save_record(provenance.model_copy(update={"inputs": inputs}), self.provenance_path)

    def _add_input(self, path: Path, for_inference: bool) -> None:
        if is_within(path, self.excluded_paths):
            return
        current = describe_input(path, self.plugins, for_inference)
        recorded = self.inputs.setdefault(Path(current.path), current)
        recorded.for_inference |= for_inference
        if recorded.sha256 != current.sha256:
            recorded.sha256 = MIXED_CONTENT
