"""Solves regions exactly by recursive minimum cuts, reusing the flow from cut to cut.

A region is a range of `state.nodes`. Arcs that leave it are frozen: they keep their flow, and lie
after `live_end` in their node's list. Work on a region touches only its own nodes, live edges and
ranges of `nodes` and `layers`, so different threads can solve different regions.

Each cut is found by Hochbaum's pseudoflow algorithm, highest label first. The nodes form trees
whose roots hold all the excess or deficit. A tree is active if its root has `sign * excess > 0`.

In every function, `tree` has shape (n_nodes,) and `layers` is the task's slice of `state.layers`,
of shape (task.stop - task.start,). `State` gives the other shapes.
"""

from typing import Any

import numpy as np

from sharpfit._core.jit import jit, jit_internal
from sharpfit._core.simd import prefetch
from sharpfit.fused.losses import Observations, balance_component
from sharpfit.fused.state import ABOVE, BELOW, NONE, RELATIVE_ERROR, State

_MAX_SINGLE_PASS_SIZE = 64  # a second pass removes the rounding error of a longer sum
_MAX_WEIGHT_RATIO = 1024.0  # between any node of a region and its root
_PREFETCH_DISTANCE = 3
_DISCONNECTED = NONE - 1  # the label of a node that can reach no sink

#: A region and the progress of its cut. `sign` is 1 if excess moves to deficits, -1 if deficits
#: move to excess, and 0 if the range is waiting to be split by `side`. Earlier cuts keep its
#: values between `low` and `high`; `level` is where it is being cut. With `is_final`, the two
#: sides of the cut are not solved.
TASK = np.dtype(
    [(name, np.int64) for name in ("start", "stop", "sign", "top_label", "sink_count", "is_final")]
    + [(name, np.float64) for name in ("low", "level", "high")]
)

_jit_step = jit_internal(_nrt=False)
_jit_inline = jit_internal(_nrt=False, forceinline=True)


@_jit_inline
def _get_direction(node: int, target: int) -> float:
    """Return 1 if positive flow runs from `node` to `target`, else -1, without a branch."""
    return np.copysign(1.0, np.float64(np.int64(target) - np.int64(node)))


@_jit_inline
def _push_flow(state: State, node: int, target: int, edge: int, sign: float) -> float:
    """Push as much of `node`'s excess along `edge` as its capacity allows; return the amount."""
    direction = sign * _get_direction(node, target)
    capacity = state.capacity[edge * state.capacity_stride]
    flow = direction * state.flow[edge]
    excess = sign * state.excess[node]
    amount = min(excess, capacity - flow)
    # A saturated edge holds its capacity exactly, whatever the rounding.
    state.flow[edge] = direction * (min(flow + amount, capacity) if amount == excess else capacity)
    state.excess[node] -= sign * amount
    state.excess[target] += sign * amount
    return amount


@_jit_inline
def _append_node(tree: np.ndarray, first: int, node: int) -> int:
    """Append `node` to the circular list that starts at `first`, and return the new start."""
    if first == NONE:
        tree[node].next = tree[node].previous = node
        return node
    last = tree[first].previous
    tree[node].next = first
    tree[node].previous = last
    tree[last].next = tree[first].previous = node
    return first


@_jit_inline
def _remove_node(tree: np.ndarray, first: int, node: int) -> int | np.uint32:
    """Remove `node` from the circular list that starts at `first`, and return the new start."""
    following = tree[node].next
    previous = tree[node].previous
    tree[previous].next = following
    tree[following].previous = previous
    if following == node:
        return np.uint32(NONE)
    return following if first == node else first


@_jit_step
def _gather_component(state: State, root: int, start: int) -> tuple[int, int]:
    """Write `root`'s component to `queue[start:]`, breadth first, and sum its excess.

    Excess is recomputed from the flow and relative to `y[root]`, so neither earlier cuts nor an
    offset in y leave rounding errors in it. `level[root]` receives the excess per unit weight.
    Return the end in `queue`, and the heaviest node.
    """
    queue = state.queue
    tree = state.tree
    arcs = state.arcs
    side = state.side
    rank = state.label
    queue[start] = root
    rank[root] = 0
    position = start
    stop = start + 1
    total = total_weight = magnitude = 0.0
    heaviest = root
    while position < stop:
        node = queue[position]
        upcoming = queue[np.uint64(min(position + _PREFETCH_DISTANCE, stop - 1))]
        prefetch(arcs, state.first_arc[upcoming])
        prefetch(tree, upcoming)
        prefetch(state.y, upcoming)
        prefetch(state.weight, upcoming)
        supply = state.weight[node] * (state.y[node] - state.y[root])
        magnitude += abs(supply)
        next_live = np.uint64(state.first_arc[node])
        live_end = tree[node].live_end
        # The parent is the neighbour of least rank. The key packs its rank and its edge.
        parent_key = np.uint64(2**64 - 1)
        for arc in range(state.first_arc[node], state.first_arc[node + 1]):
            target = arcs[arc].target
            edge = arcs[arc].edge
            supply -= state.flow[edge] * _get_direction(node, target)
            magnitude += abs(state.flow[edge])
            if arc < live_end and side[target] == side[node]:
                if next_live != arc:
                    arcs[arc].target = arcs[next_live].target
                    arcs[arc].edge = arcs[next_live].edge
                    arcs[next_live].target = target
                    arcs[next_live].edge = edge
                next_live += np.uint64(1)
                # A branch on `is_new` is unpredictable, so old targets go to `node`'s own slot.
                target_rank = rank[target]
                is_new = target_rank == NONE
                rank[target] = min(target_rank, stop - start)
                queue[np.uint64(position + is_new * (stop - position))] = target
                stop += is_new
                parent_key = min(parent_key, np.uint64(target_rank) << 32 | np.uint64(edge))
        queue[position] = node
        position += 1
        tree[node].parent = queue[np.uint64(start) + (parent_key >> 32)] if node != root else NONE
        tree[node].parent_edge = parent_key
        tree[node].live_end = next_live
        state.excess[node] = supply
        total += supply
        total_weight += state.weight[node]
        heaviest = node if state.weight[node] > state.weight[heaviest] else heaviest
        state.region[node] = root
    state.level[root] = total / total_weight
    state.total_weight[root] = total_weight
    state.tolerance[root] = RELATIVE_ERROR * magnitude / total_weight
    return stop, heaviest


@_jit_step
def _balance_squared_loss(state: State, task: np.record) -> None:
    """Set the level at which the excess of `queue[task.start:task.stop]` sums to zero."""
    root = state.queue[task.start]
    correction = state.level[root]
    shift = 0.0
    for _ in range(2 if task.stop - task.start > _MAX_SINGLE_PASS_SIZE else 1):
        total = 0.0
        shift += correction
        for position in range(task.start, task.stop):
            node = state.queue[position]
            state.excess[node] -= state.weight[node] * correction
            total += state.excess[node]
        correction = total / state.total_weight[root]
    state.level[root] = state.y[root] + shift


@_jit_step
def _drain_to_root(state: State, start: int, stop: int) -> bool:
    """Push all excess and deficit in `queue[start:stop]` to the root; return whether it arrived.

    Each node's parent becomes the neighbour that took the last of its excess, if any did.
    """
    tree = state.tree
    arcs = state.arcs
    excess = state.excess
    rank = state.label
    is_routed = True
    for position in range(stop - 1, start, -1):
        node = state.queue[position]
        sign = np.copysign(1.0, excess[node])
        parent = tree[node].parent
        edge = tree[node].parent_edge
        _push_flow(state, node, parent, edge, sign)
        if excess[node] == 0:
            continue
        for arc in range(state.first_arc[node], tree[node].live_end):
            parent = arcs[arc].target
            edge = arcs[arc].edge
            if rank[parent] < rank[node]:
                _push_flow(state, node, parent, edge, sign)
                if excess[node] == 0:
                    break
        tree[node].parent = parent if excess[node] == 0 else NONE
        tree[node].parent_edge = edge
        is_routed &= excess[node] == 0
    return is_routed


@_jit_step
def _initialize_forest(state: State, task: np.record) -> None:
    """Link the trees that `_drain_to_root` left. Active trees get label 1, the others 0."""
    tree = state.tree
    label = state.label
    layers = state.layers[task.start : task.stop]
    # Only active trees are relabelled, so route whichever of excess and deficit has fewer nodes.
    excess_count = 0
    for position in range(task.start, task.stop):
        node = state.queue[position]
        parent = tree[node].parent
        label[node] = state.excess[node] > 0 if parent == NONE else label[parent]
        excess_count += label[node]
    task.sign = 1 if 2 * excess_count <= len(layers) else -1
    task.top_label = 1
    task.sink_count = 0
    for layer in range(len(layers)):
        layers[layer].size = 0
        layers[layer].first_root = NONE
    for position in range(task.start, task.stop):
        node = state.queue[position]
        parent = tree[node].parent
        tree[node].first_child = NONE
        tree[node].next_arc = state.first_arc[node]
        if parent != NONE:
            label[node] = label[parent]
            tree[parent].first_child = _append_node(tree, tree[parent].first_child, node)
        else:
            label[node] = task.sign * state.excess[node] > 0
            task.sink_count += task.sign * state.excess[node] < 0
            if label[node]:
                layers[1].first_root = _append_node(tree, layers[1].first_root, node)
        layers[label[node]].size += 1


@_jit_inline
def _find_merger_arc(state: State, layers: np.ndarray, root: int, sign: float) -> tuple[Any, int]:
    """Find a node of `root`'s label whose next arc is unsaturated and leads one label down.

    Nodes without one are relabelled, children first. Children with their parent's label stay at the
    front of its list. Return the node, or NONE, and the number of nodes visited.
    """
    tree = state.tree
    label = state.label
    node = root
    root_label = label[root]
    visits = 0
    while True:
        for arc in range(tree[node].next_arc, tree[node].live_end):
            target = state.arcs[arc].target
            edge = state.arcs[arc].edge
            flow = sign * _get_direction(node, target) * state.flow[edge]
            capacity = state.capacity[edge * state.capacity_stride]
            if (label[target] + 1 == root_label) & (flow < capacity):
                tree[node].next_arc = arc
                return node, visits
        visits += 1
        child = tree[node].first_child
        if child != NONE and label[child] == root_label:
            tree[node].next_arc = tree[node].live_end
            node = child
            continue
        while True:
            label[node] = root_label + 1
            tree[node].next_arc = state.first_arc[node]
            layers[root_label].size -= 1
            layers[root_label + 1].size += 1
            if node == root:
                return np.uint32(NONE), visits
            parent = tree[node].parent
            sibling = tree[node].next
            tree[parent].first_child = sibling
            if label[sibling] == root_label:
                node = sibling
                break
            node = parent


@_jit_inline
def _merge_tree(state: State, node: int) -> None:
    """Attach `node`'s tree to the target of its next arc, reversing its path to the root."""
    tree = state.tree
    arc = state.arcs[tree[node].next_arc]
    parent = arc.target
    edge = arc.edge
    while node != NONE:
        old_parent = tree[node].parent
        old_edge = tree[node].parent_edge
        if old_parent != NONE:
            tree[old_parent].first_child = _remove_node(tree, tree[old_parent].first_child, node)
        tree[node].parent = parent
        tree[node].parent_edge = edge
        first = _append_node(tree, tree[parent].first_child, node)
        tree[parent].first_child = node if state.label[node] == state.label[parent] else first
        parent = node
        edge = old_edge
        node = old_parent


@_jit_inline
def _push_to_root(state: State, task: np.record, layers: np.ndarray, node: int) -> int:
    """Push `node`'s excess to its root, splitting the tree at saturated edges; count the steps."""
    tree = state.tree
    excess = state.excess
    sign = float(task.sign)
    previous_excess = 0.0
    visits = 0
    while True:
        parent = tree[node].parent
        amount = 0.0
        parent_excess = 0.0
        if parent != NONE:
            parent_excess = sign * excess[parent]
            amount = _push_flow(state, node, parent, tree[node].parent_edge, sign)
        if previous_excess < 0 and sign * excess[node] >= 0:
            task.sink_count -= 1
        if sign * excess[node] > 0 and previous_excess <= 0:
            if parent != NONE:
                tree[parent].first_child = _remove_node(tree, tree[parent].first_child, node)
                tree[node].parent = NONE
            layer = layers[state.label[node]]
            layer.first_root = _append_node(tree, layer.first_root, node)
            task.top_label = max(task.top_label, state.label[node])
        if amount == 0:
            return visits
        node = parent
        previous_excess = parent_excess
        visits = visits + 1


@_jit_inline
def _disconnect_tree(state: State, layers: np.ndarray, root: int) -> None:
    """Give every node of `root`'s tree the label `_DISCONNECTED`."""
    tree = state.tree
    label = state.label
    node = root
    while True:
        if label[node] != _DISCONNECTED:
            layers[label[node]].size -= 1
            label[node] = _DISCONNECTED
        child = tree[node].first_child
        if child != NONE and label[child] != _DISCONNECTED:
            tree[node].first_child = tree[child].next
            node = child
        elif node == root:
            return
        else:
            node = tree[node].parent


@_jit_step
def _route_excess(state: State, task: np.record, budget: int) -> int:
    """Route excess to sinks until none can arrive or `budget` is spent; return the remainder."""
    layers = state.layers[task.start : task.stop]
    while task.top_label >= 0 and task.sink_count > 0 and budget > 0:
        top_label = task.top_label
        root = layers[top_label].first_root
        if root == NONE:
            task.top_label -= 1
            continue
        layers[top_label].first_root = _remove_node(state.tree, root, root)
        # No path to a sink crosses an empty layer, or is longer than the region.
        if (top_label > 0 and layers[top_label - 1].size == 0) or top_label + 1 == len(layers):
            _disconnect_tree(state, layers, root)
            continue
        node, visits = _find_merger_arc(state, layers, root, float(task.sign))
        if node != NONE:
            _merge_tree(state, node)
        budget -= 1 + visits + _push_to_root(state, task, layers, root)
    return budget


@_jit_step
def _mark_sides(state: State, task: np.record) -> bool:
    """Set each node's side of the cut; return whether the unrouted excess exceeds rounding."""
    above = below = 0.0
    for position in range(task.start, task.stop):
        node = state.nodes[position]
        above += max(state.excess[node], 0.0)
        below -= min(state.excess[node], 0.0)
        state.side[node] = (
            ABOVE if (state.label[node] == _DISCONNECTED) == (task.sign > 0) else BELOW
        )
        state.label[node] = NONE
    root = state.nodes[task.start]
    return min(above, below) > state.tolerance[root] * state.total_weight[root]


@_jit_step
def _split_task(
    state: State, tasks: np.ndarray, n_tasks: int, rows: Observations | None, active: Any
) -> int:
    """Replace the top of `tasks` with a task for each unsolved component; return the count."""
    n_tasks -= 1
    task = tasks[n_tasks]
    start = task.start
    stop = task.stop
    low = task.low
    cut = task.level
    high = task.high
    is_final = task.is_final
    end = start
    for position in range(start, stop):
        root = state.nodes[position]
        if state.label[root] != NONE:
            continue
        begin = end
        while True:
            end, heaviest = _gather_component(state, root, begin)
            # Sums are relative to y[root], so a much heavier node would magnify rounding errors.
            if state.weight[heaviest] <= _MAX_WEIGHT_RATIO * state.weight[root]:
                break
            root = heaviest
            for member in range(begin, end):
                state.label[state.queue[member]] = NONE
        task = tasks[n_tasks]
        task.low = cut if state.side[root] == ABOVE else low
        task.high = cut if state.side[root] == BELOW else high
        task.start = begin
        task.stop = end
        task.is_final = is_final
        if rows is None:
            _balance_squared_loss(state, task)
        else:
            balance_component(state, rows, active, task)
        # Clipping keeps rounding from moving a level past a cut, even at near-zero weight.
        task.level = state.level[root] = min(max(state.level[root], task.low), task.high)
        if not _drain_to_root(state, begin, end):
            _initialize_forest(state, task)
            n_tasks += 1
    for position in range(start, stop):
        state.nodes[position] = state.queue[position]
    return n_tasks


@jit(_nrt=False)
def batch_regions(state: State, unsolved: np.ndarray, batch_size: int, bounds: np.ndarray) -> int:
    """Group the unsolved regions' nodes in `state.nodes`, in batches of whole regions.

    Write the batches' offsets to `bounds` (n_nodes // batch_size + 2,), and return their count.
    """
    cursor = state.queue
    for node in range(len(cursor)):
        cursor[node] = 0
    for root in state.region:
        if unsolved[root]:
            cursor[root] += 1
    bounds[0] = filled = 0
    n_bounds = 1
    for root in range(len(cursor)):
        size = cursor[root]
        cursor[root] = filled
        filled += size
        if filled - bounds[n_bounds - 1] >= batch_size:
            bounds[n_bounds] = filled
            n_bounds += 1
    for node in range(len(cursor)):
        root = state.region[node]
        if unsolved[root]:
            state.nodes[cursor[root]] = node
            cursor[root] += 1
            state.side[node] = root
            state.label[node] = NONE
            state.tree[node].live_end = state.first_arc[node + 1]
    bounds[n_bounds] = filled
    return n_bounds + (filled > bounds[n_bounds - 1])


@jit(_nrt=False)
def process_tasks(
    state: State,
    tasks: np.ndarray,
    n_tasks: int,
    budget: int,
    rows: Observations | None,
    active: np.ndarray | None,
) -> int:
    """Process the stack `tasks[:n_tasks]` for about `budget` node visits; return its new size.

    `tasks` is a vector of `TASK` with capacity for one more task for every two nodes. For
    the squared loss, `rows` and `active` are None. Otherwise `state.y` is zero, and `active` is a
    work array of shape (n_rows,).
    """
    while n_tasks and budget > 0:
        task = tasks[n_tasks - 1]
        if task.sign == 0:
            budget -= 3 * (task.stop - task.start)
            n_tasks = _split_task(state, tasks, n_tasks, rows, active)
        elif task.top_label >= 0 and task.sink_count > 0:
            budget = _route_excess(state, task, budget)
        elif task.sink_count > 0 and _mark_sides(state, task) and not task.is_final:
            task.sign = 0
        else:
            n_tasks -= 1
    return n_tasks
