import pytest

from insitu_tune import InputError, Settings
from insitu_tune.advection import Domain, advect
from insitu_tune.advection.kernels.viskores import kernel as viskores
from tests.support.flows import rotation, sampled, scattered
from tests.support.jobs import assert_one_line_error, cli

built = pytest.mark.parametrize("kernel", ["viskores"], indirect=True)


@built
def test_the_worklet_takes_the_steps_and_a_block_is_set_up_once(kernel, monkeypatch):
    taken = {}

    class Counting(viskores.ViskoresBlock):
        def advance(self, positions, steps_left):
            before = steps_left.sum()
            super().advance(positions, steps_left)
            taken[self] = taken.get(self, 0) + before - steps_left.sum()

    monkeypatch.setattr(viskores, "ViskoresBlock", Counting)
    blocks, seeds = sampled(rotation).cut((2, 1, 1)), scattered(50, (0.7, 0.3, 0), (1.3, 0.7, 1))
    result = advect(blocks, seeds, 600, 0.02, kernel=kernel, settings=Settings(10))
    assert result.counters.launches == 60
    assert len(taken) == 2
    assert 0.98 * result.counters.steps < sum(taken.values()) < result.counters.steps


@built
def test_the_device_can_be_chosen(kernel):
    domain = Domain([sampled(rotation).block()])
    assert advect(domain, [[1.2, 0.5, 0.5]], 9, 0.1, kernel="viskores:serial").counters.steps == 9
    with pytest.raises(InputError, match="device 'abacus' here, only on: serial"):
        advect(domain, [[1.2, 0.5, 0.5]], 9, 0.1, kernel="viskores:abacus")


def test_without_the_adaptor_the_error_says_how_to_build_it(tmp_path):
    from insitu_tune.core.folders import cache_root

    env = {"INSITU_TUNE_CACHE": str(tmp_path), "NUMBA_CACHE_DIR": str(cache_root())}
    flags = "--steps 5 --step-size 0.01 --particles 5 --kernel viskores"
    done = cli("advect", "tank:8", *flags.split(), "--out", tmp_path / "a.csv", ranks=2, env=env)
    assert_one_line_error(done, "insitu-tune adaptor build viskores")
