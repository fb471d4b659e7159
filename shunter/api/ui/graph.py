"""Lay out tasks from left to right, each after those that it waits for."""

from collections import defaultdict
from dataclasses import dataclass
from graphlib import TopologicalSorter
from statistics import fmean

import sqlalchemy as sql

from shunter.api.browse import RunInfo
from shunter.scheduler.dags.plan import DagPlan
from shunter.scheduler.database import Database
from shunter.scheduler.tables import edges, tasks

#: A larger graph shows less than the table beneath it.
MAX_NODES, MAX_EDGES = 150, 600
WIDTH, HEIGHT = 164, 46
_ACROSS, _DOWN, _MARGIN = WIDTH + 52, HEIGHT + 14, 6


@dataclass
class Node:
    seq: int
    name: str
    state: str | None
    x: int = 0
    y: int = 0


@dataclass
class Graph:
    nodes: list[Node]
    #: SVG paths.
    lines: list[str]
    width: int
    height: int
    box: tuple[int, int] = (WIDTH, HEIGHT)


def of_plan(plan: DagPlan) -> Graph | None:
    seqs = {task.id: seq for seq, task in enumerate(plan.tasks)}
    links = [(seqs[name], seqs[task.id]) for task in plan.tasks for name in task.after]
    return _lay_out([Node(seq, str(name), None) for name, seq in seqs.items()], links)


def of_run(database: Database, run: RunInfo) -> Graph | None:
    """A task that fans out stands for all its copies, whose rows come last."""
    found = sql.select(tasks.c.seq, tasks.c.name, tasks.c.state).where(tasks.c.run_id == run.id).order_by(tasks.c.seq)
    with database.read() as connection:
        rows = connection.execute(found.limit(MAX_NODES + 1))
        nodes = [Node(*row) for row in rows if not (run.dag_id and row.name.endswith("]"))]
        last = nodes[-1].seq if nodes else 0
        among = sql.select(edges.c.upstream, edges.c.downstream).where(edges.c.run_id == run.id)
        among = among.where(edges.c.upstream <= last, edges.c.downstream <= last).limit(MAX_EDGES + 1)
        links = [] if len(nodes) > MAX_NODES else [(row[0], row[1]) for row in connection.execute(among)]
    return _lay_out(nodes, links)


def _lay_out(nodes: list[Node], links: list[tuple[int, int]]) -> Graph | None:
    if not links or len(nodes) > MAX_NODES or len(links) > MAX_EDGES:
        return None
    by_seq = {node.seq: node for node in nodes}
    before: dict[int, list[int]] = {node.seq: [] for node in nodes}
    for upstream, downstream in links:
        before[downstream].append(upstream)
    depth: dict[int, int] = {}
    columns: dict[int, list[Node]] = defaultdict(list)
    for seq in TopologicalSorter(before).static_order():
        depth[seq] = max((depth[each] + 1 for each in before[seq]), default=0)
        columns[depth[seq]].append(by_seq[seq])
    tallest = max(map(len, columns.values()))
    for index, column in sorted(columns.items()):
        # Level with what comes before it, so that few lines cross.
        column.sort(key=lambda node: (fmean([by_seq[each].y for each in before[node.seq]] or [0]), node.seq))
        for row, node in enumerate(column):
            node.x, node.y = _MARGIN + index * _ACROSS, _MARGIN + row * _DOWN + (tallest - len(column)) * _DOWN // 2
    lines = [_line(by_seq[upstream], by_seq[downstream]) for upstream, downstream in links]
    width, height = (len(columns) - 1) * _ACROSS + WIDTH, (tallest - 1) * _DOWN + HEIGHT
    return Graph(sorted(nodes, key=lambda node: (node.x, node.y)), lines, width + 2 * _MARGIN, height + 2 * _MARGIN)


def _line(start: Node, end: Node) -> str:
    """One that skips a column runs between two rows, so that it does not seem to end at a task on its way."""
    x, y, to_y = start.x + WIDTH, start.y + HEIGHT // 2, end.y + HEIGHT // 2
    gap = _ACROSS - WIDTH
    if end.x - x == gap:
        return f"M{x} {y}C{x + gap // 2} {y} {x + gap // 2} {to_y} {end.x} {to_y}"
    lane, turn = max(2, start.y - (_DOWN - HEIGHT) // 2), end.x - gap
    leave = f"M{x} {y}C{x + gap // 2} {y} {x + gap // 2} {lane} {x + gap} {lane}"
    return f"{leave}H{turn}C{turn + gap // 2} {lane} {turn + gap // 2} {to_y} {end.x} {to_y}"
