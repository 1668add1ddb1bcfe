from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import sacrebleu
import torch
import xarray as xr
from sklearn import metrics
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import hybridcast
from hybridcast.data.samples import discriminant
from hybridcast.evaluation.samples import ClassificationMetrics
from hybridcast.evaluation.table import validation_score
from hybridcast.io.collection import Collection
from hybridcast.tasks.samples import DocumentClassificationTask, flip_randomly
from tests import synthetic
from tests.running import DOCUMENTS, IMAGES, read_scores, refusal, succeed, train, weights


@pytest.mark.parametrize("run", ["image_run", "document_run", "translation_run"])
def test_it_learns_and_evaluate_gives_the_runs_own_test_scores(run, request, here):
    run = request.getfixturevalue(run)
    succeed(f"evaluate checkpoint={run} output=again")
    scores = read_scores(run)["test"]
    pd.testing.assert_series_equal(read_scores("again")["test"], scores)
    leading = scores[scores.index.get_level_values("metric").isin(["accuracy", "chrf"])].droplevel([1, 2, 3, 4])
    assert leading["model"] > (80 if "copy" in leading else 0.85) > 2 * leading.get("commonest", leading.get("copy"))


def test_scores_follow_from_the_predictions_of_new_images(image_run, here):
    synthetic.pictures(here / "new", 4, size=(20, 28), seed=1)  # Shrunk, their stripes are gone.
    (here / "new/along/0.png").unlink()
    succeed(f"predict checkpoint={image_run} data.path=new output=classes.csv")
    succeed(f"evaluate checkpoint={image_run} data.path=new output=scored")
    table, scores = pd.read_csv("classes.csv"), read_scores("scored")["all", "model", "class", "", 0]
    assert list(table) == ["input", "prediction", "probability_=across", "probability_along", "probability_bright"]
    assert table["input"][0] == "'=across/0.png"
    np.testing.assert_allclose(table.iloc[:, 2:].sum(axis=1), 1, rtol=1e-5)
    pair = table["input"].str.partition("/")[0], table["prediction"]
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(*pair))
    assert scores["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(*pair))
    assert scores["accuracy"] < 1


def test_the_verdict_and_the_validation_score_compare_error_rates_over_all_batches():
    labels = ["hail", "wind"] * 20
    samples = ClassificationMetrics.with_references(
        Collection(pd.DataFrame({"label": labels, "group": range(40)}), "kind")
    )
    answers = {"model": ["wind"] * 20 + labels[20:], "commonest": ["hail"] * 40, "oracle": labels}
    aggregator = ClassificationMetrics(SimpleNamespace(target="kind", classes=("hail", "wind")), "val")
    for start, end in [(0, 7), (7, 40)]:
        aggregator.update(samples[range(start, end)], {name: each[start:end] for name, each in answers.items()})
    assert validation_score(aggregator.compute()) == 0.25 / 0.5
    verdict = aggregator.verdict()
    commonest, oracle = (each.overall for each in verdict.comparisons)
    assert commonest.lower < commonest.value == 0.5 < commonest.upper
    assert oracle is None
    assert verdict.headline("accuracy") == (
        "By accuracy the model loses to the best baseline, oracle, which has no error at all."
    )


def test_chrf_is_sacrebleus_with_all_of_a_sentences_translations(translation_run, here):
    (here / "new.txt").write_text("one two\teins zwo\none two\teins zwei\nsix 雨 four\tsechs Regen vier\n", "utf-8")
    model = hybridcast.load(translation_run)
    answers = model.predict("new.txt")["prediction"].to_numpy().tolist()
    assert answers[:2] == ["eins zwei"] * 2
    expected = sacrebleu.corpus_chrf(answers[1:], [["eins zwo", "sechs Regen vier"], ["eins zwei", None]]).score
    assert model.evaluate("new.txt")["chrf"].sel(forecast="model").item() == pytest.approx(expected)


def test_a_table_without_classes_gets_a_row_for_each_of_its_own(document_run, here):
    (here / "new.csv").write_text("id,remark\n1,big stones on the road\n2,\n3,water near the farm\n")
    succeed(f"predict checkpoint={document_run} data.path=new.csv data.inputs=remark features=[0] output=out.nc")
    result = xr.load_dataset("out.nc")
    assert result["prediction"].to_numpy().tolist() == ["Hail", "", "Flood"]
    assert result["features"].shape == (3, 1, 16)
    assert "overwrite" in refusal(f"predict checkpoint={document_run} data.path=new.csv output=new.csv")
    assert "no time" in refusal(f"predict checkpoint={document_run} horizon=2 output=out.csv")


def test_scoring_the_training_files_is_said_to_flatter(document_run, here):
    assert "will flatter" in succeed(f"evaluate checkpoint={document_run} data.path={document_run.parent}/data.csv").err


def test_explain_finds_the_word_and_the_band_that_tell_the_class(document_run, image_run, here):
    words = hybridcast.load(document_run).explain(at="near the farm gusts was seen")
    importance = words["importance"]["importance"]
    assert importance["part"][importance.argmax("position")] == "gusts"
    np.testing.assert_allclose(words["attention"]["encoder_self"].sum("source_key"), 1, rtol=1e-5)
    succeed(f"explain checkpoint={image_run} at=2 output=why")
    bands = xr.load_dataset("why/importance.nc")["importance"]
    assert bands[0] > 10 * abs(bands[1:]).max()
    assert xr.load_dataset("why/attention.nc")["encoder_self"].shape == (1, 4, 3, 4)
    assert (here / "why/attention_encoder_self.png").is_file()


def test_cross_attention_is_labelled_with_the_words_and_follows_them(translation_run, here):
    succeed(f"explain checkpoint={translation_run} output=why", "at=five one three")
    cross = xr.load_dataset("why/attention.nc")["decoder_cross"]
    assert cross["output_query_word"].to_numpy().tolist() == ["fünf", "eins", "drei", "(end)"]
    assert cross["source_key_word"].to_numpy().tolist() == ["five", "one", "three", "(end)"]
    np.testing.assert_allclose(cross.sum("source_key"), 1, rtol=1e-5)
    assert (here / "why/attention_decoder_cross.png").is_file()


def test_the_reports_have_their_sections(image_run, translation_run):
    pages = [(run / "report.html").read_text(encoding="utf-8") for run in (image_run, translation_run)]
    assert "beats the best baseline" in pages[0]
    assert (image_run / "figures/confusion.png").is_file()
    assert "beats the best baseline, copy" in pages[1]
    assert "references" in pages[1]
    assert "could not be made" not in "".join(pages)


def test_fine_tuning_keeps_the_tokens_and_gives_other_classes_a_new_head(document_run, image_run, here):
    synthetic.reports(seed=1).replace({"Wind": "Storm"}).to_csv("new.csv", index=False)
    outcome = train("run", "new.csv", f"{DOCUMENTS} init_from={document_run} freeze=[embedding]")
    assert "afresh: head" in outcome.err
    name = "network.embedding.weight"
    assert torch.equal(weights("run/model.ckpt")[name], weights(document_run / "model.ckpt")[name])
    assert "data=documents" in refusal(f"train {IMAGES} data.path=new.csv init_from={document_run}")
    assert "alone" in refusal(f"evaluate checkpoint=[{document_run},{image_run}]")


def test_a_shortcut_learns_the_telling_words_and_starts_afresh_for_other_classes(here):
    synthetic.reports().to_csv("old.csv", index=False)
    synthetic.reports().replace({"Wind": "Storm"}).to_csv("new.csv", index=False)
    train("old", "old.csv", f"{DOCUMENTS} model.shortcut=true")
    task = DocumentClassificationTask.load_from_checkpoint("old")
    assert task.network.shortcut(task.tokenizer.encode(["water", "stones", "gusts"])).argmax(1).tolist() == [0, 1, 2]
    assert "afresh: head, shortcut" in train("new", "new.csv", f"{DOCUMENTS} init_from=old", 1).err


def test_the_discriminant_is_scikit_learns():
    random = np.random.default_rng(0)
    classes = random.choice(3, 300, p=[0.6, 0.3, 0.1])
    features = (random.normal(size=(300, 4)) + classes[:, None]) @ random.normal(size=(4, 4)) * [1, 10, 100, 0.1]
    ours = discriminant(features, classes)
    theirs = LinearDiscriminantAnalysis().fit(features, classes).predict(features)
    assert ((features @ ours.weight + ours.bias).argmax(axis=1) == theirs).mean() > 0.97


@pytest.mark.parametrize(("columns", "count"), [(3, 8), (4, 4)])
def test_augmentation_reaches_every_symmetry(columns, count):
    torch.manual_seed(0)
    images = torch.arange(3.0 * columns).reshape(1, 1, 3, columns).expand(200, -1, -1, -1)
    assert len(flip_randomly(images).unique(dim=0)) == count
