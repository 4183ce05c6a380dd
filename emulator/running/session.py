"""One run on a host: its phases, with faults at their times. It lives beside the engine."""

import heapq
import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rackemu import counters
from rackemu.counters import COLUMN
from rackemu.dataplane.engine import NEVER, Outcome, Program
from rackemu.fabric import Fabric
from rackemu.outputs import Draft, open_capture
from rackemu.result import Record
from rackemu.running.actions import Action, RunSettings
from rackemu.running.faults import Fault
from rackemu.running.frame_trace import FrameTrace
from rackemu.running.host import Books, Host
from rackemu.running.meter import Meter, Usage
from rackemu.running.recording import Recorder
from rackemu.running.stall import explain_stall
from rackemu.settings import Values
from rackemu.topologies.errors import RackemuError
from rackemu.topologies.units import US
from rackemu.workloads.base import Phase, Timing

Progress = Callable[[int], None]  # takes the payload bytes delivered so far


class Stall(RackemuError):
    """The run stopped making progress."""


class Plan(NamedTuple):
    fabric: Fabric
    faults: Sequence[Fault] = ()
    payload_bytes: int = 0  # needed only by faults that come at a share of it
    pcap: Path | None = None
    record: bool = False
    trace: tuple[int, int] | None = None  # an XPU, and which of its data frames to follow
    settings: Values | None = None  # for this run alone, on a rack that is already up


class Ending(NamedTuple):
    books: Books
    faults: list[Record]  # each with its time, or None if the run ended first
    lag_ns: tuple[float, float]  # mean and largest, of wall time, on a dilated clock
    timed_ps: int  # the shortest iteration that moved any data
    down: frozenset[int]
    usage: Usage | None = None
    recording: Record | None = None
    trace: Record | None = None


class Session:
    def __init__(self, host: Host, plan: Plan) -> None:
        self._host, self._plan = host, plan
        # The clock, and the bytes delivered, at the start.
        self._origin: tuple[int, int] | None = None
        self._due: list[tuple[int, int, Action | None, int]] = []
        self._order = itertools.count()
        self._by_share = sorted(
            (
                (round(fault.at_share * plan.payload_bytes), index)
                for index, fault in enumerate(plan.faults)
                if fault.at_share is not None
            ),
            reverse=True,
        )
        self._fired: dict[int, int] = {}
        self._tapped: list[int] = []
        self._drafts: list[Draft] = []
        self._shortest_ps = 0
        self._closed = False
        with host.turn():
            host.begin_run(RunSettings(plan.settings or {}, plan.fabric.has_faults))
            host.engine.run(0)
            host.engine.reset_lag()
            self._before = host.books()
            self._meter = Meter(host, self._before.counts)
            self._recorder = Recorder(host, self._meter) if plan.record else None
            self._trace = FrameTrace(host, *plan.trace) if plan.trace else None

    def _open_taps(self, folder: Path) -> None:
        topology = self._host.fabric.topology
        for link in range(len(topology.links)):
            name = f"{topology.port_name(2 * link, plain=True)}.pcap"
            self._drafts.append(open_capture(folder / name))
            self._host.open_tap(link, os.dup(self._drafts[-1].file))
            self._tapped.append(link)

    def _start_clock(self) -> tuple[int, int]:
        if self._origin is None:
            if self._plan.pcap:
                self._open_taps(self._plan.pcap)
            engine = self._host.engine
            self._origin = engine.clock_ps, engine.delivered_bytes
            if self._recorder:
                self._recorder.start(self._origin[0])
            for index, fault in enumerate(self._plan.faults):
                if fault.at_ps is not None:
                    heapq.heappush(
                        self._due, (self._origin[0] + fault.at_ps, next(self._order), None, index)
                    )
        return self._origin

    def _fire(self, index: int, now: int) -> None:
        self._fired[index] = now - self._start_clock()[0]
        for delay, action in self._plan.faults[index].actions:
            heapq.heappush(self._due, (now + delay, next(self._order), action, index))

    def _apply_faults(self) -> tuple[int, int]:
        """Applies those that are due. Returns the time and the bytes at which the next are."""
        engine, (_, first_byte) = self._host.engine, self._start_clock()
        now = engine.clock_ps
        while self._by_share and engine.delivered_bytes >= first_byte + self._by_share[-1][0]:
            self._fire(self._by_share.pop()[1], now)
        while self._due and self._due[0][0] <= now:
            _, _, action, index = heapq.heappop(self._due)
            if action is None:
                self._fire(index, now)
            else:
                self._host.apply(action, by_run=True)
        self._meter.follow_changes()
        return (
            self._due[0][0] if self._due else NEVER,
            first_byte + self._by_share[-1][0] if self._by_share else NEVER,
        )

    def _run_until_done(self, program: Program, progress: Progress) -> tuple[int, int]:
        """Returns the job's number, and the time at which it started."""
        host, engine = self._host, self._host.engine
        with host.turn():
            self._apply_faults()
            host.running_job = True
            start, job = engine.clock_ps, engine.submit(program)
            self._meter.job_started()
        outcome = Outcome.BUDGET
        while outcome != Outcome.DONE:
            with host.turn():
                until_ps, until_bytes = self._apply_faults()
                sample_ps = self._recorder.sample_if_due() if self._recorder else NEVER
                outcome = engine.run(
                    host.slice_budget, until_ps=min(until_ps, sample_ps), until_bytes=until_bytes
                )
                if outcome == Outcome.STALLED:
                    if until_ps == NEVER:
                        raise Stall(explain_stall(host, self._books().counts))
                    engine.expect_quiet(until_ps)  # it may be a repair
                if outcome == Outcome.DONE:
                    self._meter.job_ended()
                delivered = engine.delivered_bytes - self._start_clock()[1]
            progress(delivered)
        host.running_job = False
        return job, start

    def _xpu_bytes(self) -> list[int]:
        """Of payload delivered, and on the wire."""
        with self._host.turn():
            counts = self._host.books().counts[:, [COLUMN["payload_bytes"], COLUMN["wire_bytes"]]]
        return list(map(int, counts[self._host.fabric.at_xpu].sum(axis=0)))

    def execute(self, phase: Phase, progress: Progress) -> Timing:
        fabric, schedule = self._host.fabric, phase.schedule
        tensors = (
            phase.data.allocate(schedule, fabric.topology.nodes, fabric.seed)
            if phase.data
            else None
        )
        before, durations, wrong, program = self._xpu_bytes(), [], None, None
        try:
            for iteration in range(phase.warmup + phase.iterations):
                if tensors or program is None:
                    memory = tensors.prepare(iteration) if tensors else None
                    program = schedule.program(
                        fabric.all_routes.destinations, memory, phase.data_type
                    )
                job, start = self._run_until_done(program, progress)
                with self._host.turn():
                    started, finished = (
                        times.view(np.int64) - start
                        for times in self._host.engine.job_times(job, len(schedule))
                    )
                timed = iteration >= phase.warmup
                if timed:
                    durations.append(int(finished.max(initial=0)))
                if self._recorder:
                    self._recorder.add_job(schedule, start, started, finished, timed)
                if tensors:
                    wrong = tensors.wrong() if wrong is None else np.maximum(wrong, tensors.wrong())
        except BaseException:
            # The engine must let go of the tensors before they are freed.
            with self._host.turn():
                self._host.engine.cancel()
                self._host.running_job = False
                self._meter.job_ended()
            raise
        self._meter.add_phase(schedule, finished, phase.warmup + phase.iterations)
        payload, wire = (
            after - earlier for earlier, after in zip(before, self._xpu_bytes(), strict=True)
        )
        if schedule.payload_bytes():
            self._shortest_ps = min(self._shortest_ps or NEVER, *durations)
        return Timing(durations, started, finished, wrong, payload, wire)

    def _books(self) -> Books:
        before, now = self._before, self._host.books()
        return Books(
            counters.since(before.counts, now.counts),
            now.frames_queued - before.frames_queued,
            now.lost_by_host - before.lost_by_host,
        )

    def end(self) -> Ending:
        with self._host.turn():
            self._host.settle()
            status, books = self._host.engine.status(), self._books()
            down = self._host.fabric.down
            recording = self._recorder.finish() if self._recorder and self._origin else None
            usage = self._meter.usage(books.counts + self._before.counts)
            trace = self._trace.finish() if self._trace else None
        self.close(keep_captures=True)
        faults = [
            Record(
                fault=fault.text, at_us=self._fired[index] / US if index in self._fired else None
            )
            for index, fault in enumerate(self._plan.faults)
        ]
        lag = status.total_lag_ns / max(status.lag_samples, 1), float(status.max_lag_ns)
        return Ending(books, faults, lag, self._shortest_ps, down, usage, recording, trace)

    def close(self, *, keep_captures: bool = False) -> None:
        """Closes the captures, and undoes this run's settings and faults on a rack that stays."""
        if self._closed:
            return
        self._closed = True
        failures = []
        with self._host.turn():
            for link in self._tapped:
                try:
                    self._host.close_tap(link)
                except RackemuError as failure:
                    failures.append(failure)
            self._host.undo_run()
        try:
            if failures:
                raise failures[0]
            for draft in self._drafts if keep_captures else ():
                draft.keep()
        finally:
            for draft in self._drafts:
                draft.close()
