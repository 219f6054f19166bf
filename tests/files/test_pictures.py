"""What pictures show, by their labels, scales and pixels."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.image import imread
from numpy.testing import assert_allclose

from insitu_tune import InputError
from insitu_tune.advection import Crossings, Domain, Plane, PoincareSection, advect, ftle, poincare
from insitu_tune.files import draw_result
from insitu_tune.files.output.results import check_outputs
from tests.files import scenes
from tests.support.flows import sampled, scattered, swirl

GREY = 0.8, 0.8, 0.8
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


class _Picture:
    def __init__(self, figure):
        self.figure, self.axes = figure, figure.axes[0]
        self.legend = [text.get_text() for each in figure.legends for text in each.texts]
        self.labels = self.axes.get_xlabel(), self.axes.get_ylabel()
        self.bar = figure.axes[-1]
        FigureCanvasAgg(figure).draw()
        self.pixels = np.asarray(figure.canvas.buffer_rgba())[::-1, :, :3] / 255

    def near(self, *place, panel=0):
        """The colours within two pixels."""
        x, y = self.figure.axes[panel].transData.transform(place).astype(int)
        return self.pixels[y - 2 : y + 3, x - 2 : x + 3].reshape(-1, 3)

    def has(self, colour, *place, within=0.02):
        return (np.abs(self.near(*place) - colour).max(axis=1) < within).any()

    @property
    def aspect(self):
        """The length on paper of a unit upward, in units across."""
        across, upward = np.diff(self.axes.transData.transform([[0, 0], [1, 1]]), axis=0)[0]
        return upward / across


@pytest.fixture
def draw(tmp_path, monkeypatch):
    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda f, *a, **k: (figures.append(f), save(f, *a, **k)))

    def drawn(result, **options):
        draw_result(tmp_path / "a.png", result, **options)
        return _Picture(figures[-1])

    return drawn


def test_every_kind_of_result_can_be_drawn(tmp_path):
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


def test_an_ocean_is_a_map_with_grey_land_and_true_speeds(draw):
    ocean = scenes.ocean()
    seeds = [[1, 56, -50], [1, 64, -300], [1, 60, -50]]
    picture = draw(advect(ocean, seeds, 600, 3600, record_every=5), domain=ocean)
    assert picture.labels == ("longitude", "latitude")
    assert picture.aspect == pytest.approx(2, rel=0.01)
    assert_allclose(picture.near(10, 60), [GREY] * 25)
    assert_allclose(picture.near(16, 60), 1)  # there is water above the interfaceount
    assert picture.legend == ["the field has no values along the line of sight"]
    assert picture.bar.get_ylabel() == "speed"
    assert_allclose(picture.bar.get_ylim(), (0.45, 0.55))  # a constant, and a tenth either way


def test_ftle_tells_land_from_particles_that_left(draw):
    ocean = scenes.ocean()
    grid = ftle(ocean, (41, 21, 1), 40, 3600, low=(0, 55, -300), high=(20, 65, -300))
    picture = draw(grid, domain=ocean)
    assert picture.aspect == pytest.approx(2, rel=0.01)
    assert picture.has(GREY, 16, 60)
    assert picture.has(to_rgb("lightsteelblue"), 19.5, 57)
    assert [text[:7] for text in picture.legend] == ["no FTLE", "the fie"]
    box = scenes.box()
    assert draw(ftle(box, (5, 5, 3), 4, 0.1), domain=box).legend == []
    picture = draw(ftle(ocean, (5, 5, 3), 4, 3600))
    assert [axes.get_aspect() for axes in picture.figure.axes[1:3]] == ["auto"] * 2


def test_the_first_sample_colours_a_picture_and_names_are_plain_text(draw):
    name, labels = r"$\no_such{$", ["$x^$", "a & b", "z"]
    seeds = [[1.5, 0.5, 0], [2.5, 0.5, 1], [2, 0.5, 1.5]]
    result = advect(scenes.box([name]), seeds, 0, 0.1, sample=[name, "speed"])
    picture = draw(result, axis_names=labels)
    assert (picture.bar.get_ylabel(), picture.bar.get_ylim()) == (name, (0, 7))
    assert (picture.labels, picture.legend) == (("$x^$", "z"), [f"no value of {name}"])
    colours = [*colormaps["viridis"]([0.0, 1.0])[:, :3], to_rgb("tab:red")]
    for (x, _, z), colour in zip(seeds, colours, strict=True):
        assert picture.has(colour, x, z, within=0.2)
    legend = draw(result, colour_by="status").axes.get_legend()
    assert [text.get_text() for text in legend.texts] == ["done", "outside"]


def test_a_wrapped_path_runs_to_the_face_and_not_across_the_picture(draw):
    result = advect(scenes.box(), [[2.5, 0.1, 0.5]], 16, 0.1, record_every=8, sample=["T"])
    picture = draw(result, wrap=True)
    assert picture.axes.get_xlim() == (1, 3)
    ends = sorted(sorted(line.tolist()) for line in picture.axes.collections[0].get_segments())
    expected = [[1, 0.225], [1.3, 0.3]], [[1.3, 0.3], [2.1, 0.5]], [[2.5, 0.1], [3, 0.225]]
    assert_allclose(ends, expected)
    picture = draw(result, colour_by="speed")
    assert picture.axes.get_xlim()[1] > 4.1
    assert_allclose(picture.bar.get_ylim(), np.hypot(1, 0.25) * np.array([0.9, 1.1]))


def test_cylindrical_paths_are_seen_from_the_side_and_from_above(draw):
    tokamak = scenes.tokamak()
    result = advect(tokamak, [[3.5, 0, 0]], 300, 0.05, record_every=20)
    picture = draw(result, domain=tokamak)
    above = picture.figure.axes[1]
    assert (*picture.labels, above.get_xlabel()) == ("R", "Z", "R cos φ")
    assert picture.aspect == pytest.approx(1, rel=0.01)
    middles = np.mean(above.collections[0].get_segments(), axis=1)
    assert np.hypot(*middles.T).min() > 2.49  # no chord cuts across the hole
    assert_allclose(picture.near(0, 0, panel=1), [GREY] * 25)
    assert len(picture.legend) == 1
    assert draw(advect(tokamak, [[3, 0, 0]], 75, 0.05, record_every=40)).axes.get_xlim()[0] < -3


def test_a_section_shows_its_crossings_in_their_plane_with_outlines(draw):
    tokamak = scenes.tokamak()
    section = poincare(tokamak, [[3.3, 0, 0], [3.6, 0, 0]], crossings=30, step_size=0.05)
    wall = [[1.9, 0, -1.1], [4.1, 0, -1.1], [4.1, 0, 1.1]]
    picture = draw(section, outlines=[wall], domain=tokamak)
    assert (picture.labels, picture.aspect) == (("R", "Z"), pytest.approx(1, rel=0.01))
    assert picture.axes.get_title() == "60 crossings of φ = 0, by 2 lines"
    crossings = section.gather()
    for line, (radius, _, height) in zip(crossings.ids, crossings.positions, strict=True):
        assert picture.has(to_rgb(f"C{line}"), radius, height)
    assert picture.has((0, 0, 0), 3, -1.1, within=0.3)
    assert picture.has(GREY, 2.1, 0.9)
    assert picture.legend == ["the field has no values"]
    picture = draw(section, colour_by="q")
    assert (picture.bar.get_ylabel(), picture.bar.get_ylim()) == ("q", (*np.unique(crossings.q),))
    assert picture.has(colormaps["viridis"](1.0)[:3], *crossings.positions[-1, ::2])


@pytest.mark.parametrize("count", [0, 1, 1_000_000])
def test_a_circle_in_an_oblique_plane_is_drawn_as_a_circle(count, draw):
    angle, ids = np.linspace(0, 2 * np.pi, count), np.arange(count) % 100
    circle = np.outer(np.cos(angle), (0.6, -0.8, 0)) + np.outer(np.sin(angle), (0, 0, 1))
    crossings = Crossings(ids, ids, circle, angle, None, {"T": angle})
    lines = advect(Domain([sampled(swirl).block()]), [], 1, 0.1)
    section = PoincareSection(crossings, Plane((0, 0, 0), (4, 3, 0)), lines)
    picture = draw(section)
    assert (picture.labels, picture.aspect) == (("0.6 x - 0.8 y", "z"), pytest.approx(1, rel=0.01))
    assert sum(len(dots.get_xdata()) for dots in picture.axes.lines) == count
    for dots in picture.axes.lines:
        assert_allclose(np.hypot(*dots.get_data()), 1)
    if count == 1:
        section.local = replace(crossings, samples={"T": angle + np.nan})
        assert draw(section).legend == ["no value of T"]


def test_a_hole_through_a_box_shades_the_floor_of_its_view(draw):
    grid = sampled(swirl)
    grid.velocity[9:12, 4:7] = np.nan
    domain = Domain([grid.block()])
    picture = draw(advect(domain, scattered(200), 0, 0.1), domain=domain)
    assert len(picture.axes.collections) == 1 + len(picture.axes.get_legend().texts)
    assert (np.abs(picture.pixels - GREY).max(axis=2) < 0.001).mean() > 0.002


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"colour_by": "salt"}, "by 'salt', only by 'T' or 'status'"),
        ({"axis_names": "xyz"}, "three labels"),
        ({"axis_names": ["R", "Z"]}, "three labels"),
        ({"outlines": np.zeros((4, 3))}, r"one has the shape \(3,\)"),
        ({"outlines": [[[1, 2], [3]]]}, "a list of lines"),
        ({"domain": []}, "must be a Domain"),
    ],
)
def test_bad_arguments_are_named(options, message, tmp_path):
    result = advect(scenes.box(), [[2, 0, 0]], 1, 0.1, sample=["T"])
    with pytest.raises(InputError, match=message):
        draw_result(tmp_path / "a.png", result, **options)
    if options.keys() & {"colour_by", "axis_names"}:
        with pytest.raises(InputError, match=message):
            check_outputs(None, tmp_path / "a.png", False, samples=["T"], **options)
    assert not list(tmp_path.iterdir())
