"""The method is that of the suite `solver`. Penalties below 0.5 are left out: cut pursuit needs
tens of seconds for each, and our lead there is far larger.
"""

from functools import partial

from benchmarks.suites import solver

PEERS = solver.PEERS


def run(quick):
    problems = [
        ("Jump, d = 2", partial(solver.make_scenario_problem, 1, 10**5, 2), (0.5, 2, 10)),
        ("Smooth, d = 2", partial(solver.make_smooth_problem, 10**5), (0.5, 3)),
        ("Cells, d = 5", partial(solver.make_scenario_problem, 4, 10**5, 5), (0.5, 2)),
        ("Image grid", solver.make_image_problem, (0.5,)),
        ("Smooth, d = 2", partial(solver.make_smooth_problem, 10**6), (0.5,)),
    ]
    yield solver.time_solves(problems[: 1 if quick else None])
