from draftset.recipe.loading import load_recipe
from draftset.recipe.paths import is_hub_id
from tests.rig import ROOT


def test_the_kimi_recipe_takes_88000_prompts_from_ten_licensed_hub_datasets():
    datasets = load_recipe(ROOT / "examples" / "kimi-k2.5-88k.yaml").datasets
    assert list(datasets)[:3] == ["B1_glaive", "B2_opencodeinstruct", "B3_magicoder"]
    assert (len(datasets), sum(dataset.limit for dataset in datasets.values())) == (10, 88_000)
    assert all(is_hub_id(dataset.source) and dataset.license for dataset in datasets.values())
