import copy

import numpy as np
import pytest
from omegaconf import OmegaConf

from stable_world import spaces
from stable_world.errors import UsageError


def fits_the_door(values):
    return values["agent"]["radius"] < values["door"]


@pytest.fixture
def space():
    agent = {
        "color": spaces.RGBBox(init_value=(255, 0, 0)),
        "radius": spaces.Box(0, 1, (), init_value=0.25),
        "position": spaces.Box(0, 1, (2,), init_value=(0.5, 0.5)),
    }
    return spaces.Dict(
        {
            "agent": spaces.Dict(agent),
            "door": spaces.Box(0, 2, (), init_value=1.5),
            "shape": spaces.Discrete(4, init_value=0),
            "tiles": spaces.MultiDiscrete([9, 9], init_value=(1, 2)),
        },
        constrain_fn=fits_the_door,
    )


def reset(space, seed=0, defaults=(), **options):
    spaces.reset_variation_space(space, seed, options, defaults)
    return {name: value.tolist() for name, value in spaces.dotted(space.value).items()}


def test_factors_keep_their_order_and_have_dotted_names(space):
    assert space.names() == [
        "agent.color",
        "agent.radius",
        "agent.position",
        "door",
        "shape",
        "tiles",
    ]
    assert space.to_str().splitlines()[:2] == ["agent:", "    color: Box(0, 255, (3,), uint8)"]


def test_sampling_sets_the_value_unless_told_not_to_and_reset_undoes_it(space):
    initial = reset(space)
    space.seed(0)
    assert space.sample(set_value=False) in space
    assert space["agent"]["position"].value.tolist() == initial["agent.position"]
    drawn = space.sample()
    assert space["door"].value == drawn["door"] != initial["door"]
    assert space.check()
    space.reset()
    assert space["door"].value == initial["door"]


def test_changing_a_value_in_place_leaves_the_initial_one(space):
    space["tiles"].value[0] = 7
    space.reset()
    assert space["tiles"].value.tolist() == [1, 2]


def test_values_are_set_by_dotted_name_or_nested(space):
    space.set_value({"agent.radius": 0.5, "agent": {"color": [1, 2, 3]}})
    assert space.value["agent"]["radius"] == 0.5
    assert space.value["agent"]["color"].dtype == np.uint8
    space.set_init_value({"shape": 3})
    assert reset(space)["shape"] == 3


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("agent.color", [256, 0, 0]),
        ("agent.color", [0.5, 0.5, 0.5]),
        ("agent.color", "red"),
        ("agent.position", [0.5]),
        ("agent.position", [0.5, [0.5, 0.5]]),
        ("agent.radius", float("nan")),
        ("agent.radius", None),
        ("shape", 1.5),
        ("shape", 4),
        ("tiles", [9, 0]),
    ],
)
def test_a_value_out_of_range_is_never_cast(space, name, value):
    with pytest.raises(UsageError, match=f"Variation '{name}'.*is not a value"):
        reset(space, variation_values={name: value})


def test_only_named_and_default_factors_are_drawn(space):
    initial = reset(space)

    def changed(**arguments):
        return {name for name, value in reset(space, **arguments).items() if value != initial[name]}

    assert changed(defaults=["tiles"], variation=["agent.color"]) == {"tiles", "agent.color"}
    assert changed(variation=["agent"]) == {"agent.color", "agent.radius", "agent.position"}
    assert changed() == set()


def test_a_factors_value_follows_the_seed_and_its_name_alone(space):
    alone = reset(space, seed=5, variation=["agent.position"])["agent.position"]
    assert reset(space, seed=5, variation=["tiles", "agent"])["agent.position"] == alone
    assert reset(space, seed=6, variation=["agent.position"])["agent.position"] != alone


def test_redrawing_for_a_constraint_leaves_factors_that_it_does_not_read(space):
    for seed in range(30):
        alone = reset(space, seed, variation=["tiles"])["tiles"]
        values = reset(space, seed, variation=["all"])
        assert values["agent.radius"] < values["door"]
        assert values["tiles"] == alone


def test_a_pin_beats_sampling_and_the_rest_is_drawn_to_suit(space):
    for seed in range(10):
        values = reset(space, seed, variation=["all"], variation_values={"door": 0.125})
        assert values["agent.radius"] < values["door"] == 0.125


def test_a_broken_constraint_is_named(space):
    with pytest.raises(UsageError, match="fits_the_door does not hold"):
        reset(space, variation_values={"door": 0.1})
    assert not space.check()
    with pytest.raises(UsageError, match="fits_the_door does not hold for any .* agent.radius"):
        reset(space, variation=["agent.radius"], variation_values={"door": 0})


def test_a_constraint_reads_factors_earlier_in_the_sampling_order():
    low = spaces.Box(0, 0.9, (), init_value=0.1)
    high = spaces.Box(0, 1, (), init_value=0.2, constrain_fn=lambda value: value > low.value)
    space = spaces.Dict({"high": high, "low": low}, sampling_order=["low"])
    for seed in range(20):
        values = reset(space, seed, variation=["all"])
        assert values["high"] > values["low"]
    with pytest.raises(UsageError, match="The value of high does not meet"):
        reset(space, variation_values={"low": 0.5})
    with pytest.raises(UsageError, match="does not meet the constraint"):
        high.set_value(0.05)


def test_a_factor_that_no_draw_suits_is_named():
    space = spaces.Dict({"size": spaces.Discrete(2, 0, constrain_fn=lambda value: False)})
    with pytest.raises(UsageError, match="Variation 'size': None of"):
        reset(space, variation=["size"])


def test_wrong_names_get_a_hint(space):
    with pytest.raises(UsageError, match="Did you mean 'agent.color'"):
        reset(space, variation=["agent.colour"])
    with pytest.raises(UsageError, match="Did you mean 'agent.color'"):
        reset(space, variation_values={"agent.colour": [0, 0, 0]})
    with pytest.raises(UsageError, match=r"write \['all'\]"):
        reset(space, variation="all")
    with pytest.raises(UsageError, match="variation_values.* maps names to values"):
        reset(space, variation_values=["door"])


def test_hydra_containers_work_and_options_are_left_whole(space):
    options = {"variation": ["tiles"], "variation_values": {"agent": {"color": [1, 2, 3]}}}
    before = copy.deepcopy(options)
    assert reset(space, **OmegaConf.create(options)) == reset(space, **options)
    assert options == before
