import re

import torchfeat

WORDS = ["codebook.n_clusters=8", "reduce.n_components=8", "split.train=5"]


def test_lowers_the_loss_moves_only_what_is_trainable_and_refits_the_classifier(program):
    before = torchfeat.load(program(*WORDS).output / "model.safetensors").state_dict()
    program(*WORDS, "+codebook.trainable=true", "finetune.epochs=6")
    losses = [float(each) for each in re.findall(r"loss ([\d.]+)", program.printed.err)]
    assert len(losses) == 6
    assert losses[-1] < losses[0]
    after = torchfeat.load(program.output / "model.safetensors").state_dict()
    changed = {name for name in before if not before[name].equal(after[name])}
    assert {name for name in changed if not name.startswith("classifier")} == {"words.encoder.codebook.centers"}
    assert any(name.startswith("classifier") for name in changed)


def test_a_pipeline_that_cannot_train_is_named(program, stripes):
    arguments = *WORDS, f"data.root={stripes}", "finetune.epochs=1"
    assert "+codebook.trainable=true" in program.error(*arguments)
    assert "encoder=soft" in program.error(*arguments, "+codebook.trainable=true", "encoder=hard")
    assert not (program.output / "model.safetensors").exists()
