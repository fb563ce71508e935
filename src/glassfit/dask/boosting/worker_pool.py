"""The workers that hold a fit's shards, and the log of trees and commands that keeps those in step.

A round trip carries the log's new entries and a query to each worker, and comes back with the answers of
all that worker's shards added up. A few workers are called directly, which is quickest. With more, and after
any failure, it is one Dask task a worker, which the scheduler runs again elsewhere if that worker dies.
"""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from distributed import Future, Worker, get_worker, wait

from glassfit.dask.boosting.loops import ShardScratch
from glassfit.dask.boosting.shard import Command, LogTail, Losses, Shard, ShardState
from glassfit.dask.tasks import FAN_IN, Tasks
from glassfit.engines.boosting.model.assembly import FittedTree
from glassfit.engines.boosting.model.trees import Tree
from glassfit.engines.reduction import Merge, add
from glassfit.runtime.arrays import Floats, Ints
from glassfit.runtime.threads import map_tasks

Query = Callable[..., Any]  # one of `ShardState`'s


class _Reply(NamedTuple):
    """`answer` is `None` if a shard is behind. `n_bytes` counts the arrays that all workers sent."""

    answer: Any
    n_bytes: int


class WorkerPool:
    """`traffic` counts the round trips, the bytes of their answers, and the replays of the whole log."""

    def __init__(self, tasks: Tasks, shards: list[Future], sizes: list[int]) -> None:
        self.stages: list[list[FittedTree]] = []
        self.traffic = {"round_trips": 0, "bytes": 0, "replays": 0}
        self._tasks, self._shards, self._sizes = tasks, shards, sizes
        self._commands: list[Command] = []
        self._sent = 0, 0
        self._assign()

    def send(self, command: Command) -> None:
        self._commands.append(command)

    def finish(self, stage: list[FittedTree]) -> None:
        self.stages.append(stage)
        self._commands, self._sent = [], (self._sent[0], 0)
        if self._tasks.client.nthreads() != self._threads:  # a worker has come or gone
            self._assign()

    def losses(self) -> Losses:
        losses: Losses = self._query(ShardState.losses, Losses.merged)
        return losses

    def histograms(self, nodes: list[tuple[int, int]]) -> Ints:
        histograms: Ints = self._query(partial(ShardState.histograms, nodes=nodes), np.add)
        return histograms

    def leaf_totals(self, trees: list[Tree], scales: list[Floats]) -> tuple[int, list[Ints]]:
        n_sampled, *totals = self._query(partial(ShardState.leaf_totals, trees=trees, scales=scales), add)
        return n_sampled, totals

    def _assign(self) -> None:
        """Share the rows among the workers by their threads, moving as few shards as that allows."""
        client = self._tasks.client
        client.wait_for_workers(1)
        wait(self._shards)
        self._threads = client.nthreads()
        holders, rows_a_thread = client.who_has(self._shards), sum(self._sizes) / sum(self._threads.values())
        capacity = {worker: rows_a_thread * threads for worker, threads in self._threads.items()}
        homes: dict[int, str] = {}
        for may_move in (False, True):
            for at in sorted({*range(len(self._shards))} - homes.keys(), key=lambda at: -self._sizes[at]):
                held = [worker for worker in holders.get(self._shards[at].key, ()) if worker in capacity]
                worker = max(capacity if may_move else held, key=capacity.__getitem__, default="")
                if may_move or (worker and capacity[worker] >= self._sizes[at] / 2):
                    homes[at], capacity[worker] = worker, capacity[worker] - self._sizes[at]
        self._shares: dict[str, list[Future]] = {}
        for at, worker in homes.items():
            if list(holders.get(self._shards[at].key, ())) != [worker]:
                self._shards[at] = self._tasks.moved(self._shards[at], worker)
            self._shares.setdefault(worker, []).append(self._shards[at])
        wait(self._shards)

    def _query(self, query: Query, merge: Merge) -> Any:
        stage, command = self._sent
        tail = LogTail(stage, self.stages[stage:], command, self._commands[command:])
        send = self._call if len(self._shares) <= FAN_IN else self._submit
        answer = self._round_trip(tail, query, merge, send)
        if answer is None:
            self.traffic["replays"] += 1
            self._assign()
            answer = self._round_trip(LogTail(0, self.stages, 0, self._commands), query, merge, self._submit)
        self._sent = len(self.stages), len(self._commands)
        return answer

    def _round_trip(self, tail: LogTail, query: Query, merge: Merge, send: Callable[..., _Reply]) -> Any:
        reply = send(partial(_answer, tail, query, merge), partial(_merge_replies, merge))
        self.traffic["round_trips"] += 1
        self.traffic["bytes"] += reply.n_bytes
        return reply.answer

    def _submit(self, work: Callable[..., _Reply], merge: Merge) -> _Reply:
        replies = self._tasks.start(
            partial(_as_task, work), [*self._shares.values()], workers=[*self._shares]
        )
        reply: _Reply = self._tasks.total(replies, merge)
        return reply

    def _call(self, work: Callable[..., _Reply], merge: Merge) -> _Reply:
        """Any failure counts as being behind. If it is a true error, the tasks that follow raise it."""
        keys = {worker: [shard.key for shard in shards] for worker, shards in self._shares.items()}
        replies = self._tasks.client.run(_as_call, work, keys, workers=[*keys], on_error="return")
        if not all(isinstance(replies.get(worker), _Reply) for worker in keys):
            return _Reply(None, 0)
        reply: _Reply = reduce(merge, replies.values())
        return reply


def _as_task(work: Callable[..., _Reply], *shards: Shard) -> _Reply:
    return work(shards, get_worker().state.nthreads)


async def _as_call(work: Callable[..., _Reply], keys: dict[str, list[str]], dask_worker: Worker) -> _Reply:
    shards = [dask_worker.data[key] for key in keys[dask_worker.address]]
    loop = asyncio.get_running_loop()  # it must stay free for the worker's heartbeat
    return await loop.run_in_executor(dask_worker.executor, work, shards, dask_worker.state.nthreads)


def _answer(tail: LogTail, query: Query, merge: Merge, shards: Sequence[Shard], threads: int) -> _Reply:
    """On a worker: divide its shards among its threads, longest first."""
    n_threads = min(len(shards), threads)
    ordered = sorted(shards, key=lambda shard: -shard.n_rows)

    def work(thread: int) -> _Reply:
        own = ordered[thread::n_threads]
        scratch, answer = ShardScratch.make(own[0].n_rows), None
        for shard in own:
            if (answer := shard.answer(tail, query, scratch, answer)) is None:
                break
        return _Reply(answer, 0)

    answer = reduce(partial(_merge_replies, merge), map_tasks(work, range(n_threads), n_threads)).answer
    arrays = answer if isinstance(answer, tuple) else (answer,)
    return _Reply(answer, sum(getattr(array, "nbytes", 0) for array in arrays))


def _merge_replies(merge: Merge, first: _Reply, second: _Reply) -> _Reply:
    is_whole = first.answer is not None and second.answer is not None
    return _Reply(merge(first.answer, second.answer) if is_whole else None, first.n_bytes + second.n_bytes)
