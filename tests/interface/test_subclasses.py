"""What a user's subclass of a recipe can rely on."""

import pickle

import pytest
from PIL import Image

import shardprep
from shardprep.interface.recipe import may_differ_in_a_mix
from tests.recipes.docs.pages import small_recipe


class Darker(shardprep.Naflex):
    name = "darker-naflex"
    mean: float = 0.25
    grid: str = "siglip2"


def test_an_option_with_another_default_is_checked_and_recorded_as_in_its_base():
    assert Darker().options() == shardprep.Naflex(mean=0.25, grid="siglip2").options()
    assert "grid" in may_differ_in_a_mix(Darker())
    with pytest.raises(shardprep.OptionError, match="--grid must be one of"):
        Darker(grid="square")


class Texts(shardprep.FileRecipe):
    name = "texts-for-subclasses"
    suffixes = ".txt"

    def encode(self, data):
        return {"text": data.decode()}


def test_a_mixin_after_the_recipe_checks_its_options():
    class Positive:
        def __post_init__(self):
            if self.size < 1:
                raise ValueError("too small")

    class Sized(Texts, Positive):
        name = "sized-texts"
        size: int = 1

    with pytest.raises(ValueError, match="too small"):
        Sized(size=0)


def test_words_that_only_built_in_recipes_use_are_free_for_options(tmp_path):
    class Counted(Texts):
        name = "counted-texts"
        statistics: bool
        max_member_size: int | None = None

    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.txt").write_text("a")
    with pytest.raises(shardprep.OptionError, match="needs the option 'statistics'"):
        shardprep.prepare(Counted, tmp_path / "in", tmp_path / "out")
    summary = shardprep.prepare(Counted, tmp_path / "in", tmp_path / "out", statistics=True)
    assert summary.samples == 1


def test_preprocess_goes_through_a_subclasss_collator():
    class Marking(shardprep.Naflex().collator()):
        def sample(self, members, slot):
            return {**super().sample(members, slot), "marked": True}

    class Marked(shardprep.Naflex):
        name = "marked-naflex"

        def collator(self):
            return Marking

    assert Marked().preprocess(Image.new("RGB", (32, 32)))["marked"]


def test_an_own_command_takes_an_inherited_list_as_json(monkeypatch):
    class Frames(shardprep.Patches):
        name = "own-frames"

    made = []
    monkeypatch.setattr("shardprep.cli.flags._run", lambda recipe, *_: made.append(recipe))
    with pytest.raises(SystemExit):
        shardprep.command(Frames, ["in", "-o", "out", "--extra", '["depth", "flow"]'])
    assert made[0].extra == ("depth", "flow")


@pytest.mark.parametrize("name", ["naflex", "docs"])
def test_a_collator_can_be_sent_to_a_spawned_worker(tmp_path, name):
    (tmp_path / "in").mkdir()
    Image.new("RGB", (40, 30), "red").save(tmp_path / "in" / "a.png")
    recipe = small_recipe(tmp_path) if name == "docs" else name
    shardprep.prepare(recipe, tmp_path / "in", tmp_path / "out")
    dataset = shardprep.open(tmp_path / "out")
    batch = dataset.collate([dataset[0]])
    sent = pickle.loads(pickle.dumps(dataset))
    again = sent.collate([sent[0]])
    assert list(again) == list(batch)
    assert all(again[key].equal(batch[key]) for key in batch)
