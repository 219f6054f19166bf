import shutil

import pytest

from insitu_tune import InputError
from insitu_tune.workflows.time_schedule import TimeSchedule


@pytest.mark.parametrize(
    ("steps", "step_size", "interval", "segments"),
    [
        (None, -0.25, None, [(1, 4, -0.25, 1.0), (0, 2, -0.25, 0.5)]),
        (3, 0.25, None, [(1, 2, 0.25, 0.5), (2, 1, 0.25, 1.0)]),
        (5, 0.1, None, [(1, 5, 0.1, 0.5)]),
        (99, 2.0, 3.0, [(1, 2, 1.5, 3.0), (2, 2, 1.5, 3.0)]),
    ],
)
def test_steps_are_fitted_between_the_levels(levels, steps, step_size, interval, segments):
    schedule = TimeSchedule(["flow.pvd"], steps, step_size, interval=interval, time=(0, -1))
    assert [(each.level.step, *each[1:]) for each in schedule.segments] == segments
    travel = min((steps or 0) * step_size, 2 * interval if interval else 1.5)
    told = [remark.rpartition(", ")[2] for remark in schedule.remarks]
    assert told == [f"so particles travel for {travel:g}"] * bool(steps)


@pytest.mark.parametrize(
    ("sources", "how", "cause"),
    [
        (["0.vti"], {}, "give the number of steps"),
        (["0.vti", "1.vti"], {}, "no times; give their interval"),
        (["0.vti", "tank"], {"interval": 1}, "not on the grid of 0.vti"),
        (["0.vti", "absent.vti"], {"interval": 1}, "absent.vti"),
        (["at-1.vti", "at-0.vtk"], {"interval": 1}, "at 1.5 is followed by at-0.vtk at 1"),
        (["0.vti"], {"time": (0, -1)}, "two time steps or more"),
        (["0.vti", "1.vti"], {"time": (0, 1)}, "one index or all"),
        (["flow.pvd"], {"time": (2, 0)}, "the earlier one first"),
        (["flow.pvd"], {"time": (0, 1), "direction": "both"}, "one way"),
    ],
)
def test_a_schedule_that_cannot_be_travelled_is_refused_before_the_work(
    levels, sources, how, cause
):
    with pytest.raises(InputError, match=cause):
        TimeSchedule(sources, None, 0.1, **how)


def test_files_that_state_their_times_need_no_interval(levels):
    schedule = TimeSchedule(["at-0.vti", "at-1.vtk", "at-2.vti"], None, 1.0)
    assert (schedule.start_time, [each.interval for each in schedule.segments]) == (1.0, [0.5, 1.0])


def test_files_as_a_shell_lists_them_are_travelled_in_order_and_backward_from_the_last(levels):
    shutil.copy("2.vti", "10.vti")
    schedule = TimeSchedule(["0.vti", "0.vti", "1.vti", "10.vti", "2.vti"], None, -1.0, interval=1)
    assert schedule.first.name == "10"
    assert [each.level.source for each in schedule.segments] == ["2.vti", "1.vti", "0.vti"]
    assert schedule.remarks == ["the levels are taken in this order: 0.vti 1.vti 2.vti 10.vti"]
    names = [shutil.copy("0.vti", f"u_{time}.vti") for time in (0.0, 0.25, 0.5, 1.0)]
    schedule = TimeSchedule(names, None, 1.0, interval=1)
    assert [each.level.source for each in schedule.segments] == names[1:]
