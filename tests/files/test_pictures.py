import numpy as np

from insitu_tune.advection import Domain, advect, ftle
from insitu_tune.files import draw_result
from tests.support.flows import sampled, scattered, swirl


def test_every_kind_of_result_can_be_drawn(tmp_path):
    from matplotlib.image import imread

    domain = Domain([sampled(swirl).block()])
    for result, shows_data in [
        (advect(domain, scattered(300), 9, 0.1), True),
        (advect(domain, scattered(30), 9, 0.1, record_every=1), True),
        (ftle(domain, (6, 5, 4), 2, 0.1), True),
        (ftle(domain, (2, 2, 1), 1, 1e9), False),
        (advect(domain, [[np.nan, 0, 0]], 9, 0.1, record_every=1), False),
        (advect(domain, [], 9, 0.1), False),
    ]:
        draw_result(tmp_path / "a.png", result)
        coloured = (np.ptp(imread(tmp_path / "a.png")[..., :3], axis=-1) > 0.2).mean()
        assert coloured > 0.001 or not shows_data
