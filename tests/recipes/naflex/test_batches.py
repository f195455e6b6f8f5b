import pytest
import torch
import transformers
import webdataset
from PIL import Image

import shardprep
from tests.batches import assert_same
from tests.corpora import write_photos


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("naflex")
    write_photos(root / "in", 12)
    recipe = shardprep.Naflex(max_patches=64, grid="siglip2", resize="exact")
    shardprep.prepare(recipe, root / "in", root / "out", workers=1)
    return root


def test_padding_is_zero_and_masked_even_in_reused_memory(root):
    dataset = shardprep.open(root / "out")
    batches = shardprep.loader(dataset, batch_size=3, shuffle=True, with_ids=True)
    for ids, batch in (step for _ in range(4) for step in batches):
        assert list(batch) == ["patches", "attention_mask", "spatial_shapes"]
        patches = [dataset[name]["patches"] for name in ids]
        pad = torch.nn.utils.rnn.pad_sequence
        assert_same(batch["patches"], pad(patches, batch_first=True))
        ones = [torch.ones(len(rows)) for rows in patches]
        assert_same(batch["attention_mask"], pad(ones, batch_first=True))
        assert_same(batch["spatial_shapes"], torch.tensor([dataset[name]["grid"] for name in ids]))


@pytest.mark.parametrize(("layout", "key"), [("default", "patches"), ("siglip2", "pixel_values")])
def test_uint8_batches_normalise_to_the_float_ones(root, layout, key):
    raw = shardprep.loader(root / "out", normalize=False, layout=layout)
    [batch], [expected] = raw, shardprep.loader(root / "out", layout=layout)
    assert batch[key].dtype == torch.uint8
    assert not batch[key][expected[key] == 0].any()
    assert_same(batch, raw.dataset.collate(list(raw.dataset)))
    assert_same(raw.normalize(batch), expected)


def test_the_siglip2_layout_is_what_hugging_faces_processor_gives(root):
    [(ids, batch)] = shardprep.loader(root / "out", layout="siglip2", with_ids=True)
    images = [Image.open(root / "in" / name) for name in ids]
    processor = transformers.Siglip2ImageProcessorPil(max_num_patches=64)
    assert_same(batch, dict(processor(images=images, return_tensors="pt")))


def test_siglip2_trains_on_the_batches_as_they_are(root):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.Siglip2VisionConfig(num_hidden_layers=1, **sizes)
    model = transformers.Siglip2VisionModel(config)
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    batches, losses = shardprep.loader(root / "out", layout="siglip2", shuffle=True), []
    for batch in (step for _ in range(10) for step in batches):
        brightness = batch["pixel_values"].mean((1, 2))
        loss = (model(**batch).pooler_output[:, 0] - brightness).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 2


def test_stock_webdataset_decodes_the_shards_with_no_code_of_ours(root):
    urls = sorted(map(str, (root / "out").glob("shard-*.tar")))
    records = list(webdataset.WebDataset(urls, shardshuffle=False).decode())
    for record, sample in zip(records, shardprep.open(root / "out", normalize=False), strict=True):
        folder = sample["__id__"].partition("/")[0]
        assert record["json"].pop("metadata") == f'{{"folder": "{folder}"}}'
        assert record["json"] == {"id": sample["__id__"], "grid": list(sample["grid"])}
        assert_same(record["patches.npy"], sample["patches"].numpy())


def test_samples_with_and_without_scores_do_not_share_a_batch(root):
    dataset = shardprep.open(root / "out")
    with pytest.raises(shardprep.OptionError, match="all or none"):
        dataset.collate([dataset[0], {**dataset[1], "score": 1.0}])
