"""Attention on one sample, by patch or by word, and what the model's answer rests on."""

from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from hybridcast.core.terminal import console
from hybridcast.data.samples import Examples
from hybridcast.explain.attention_figures import patches_figure, words_figure
from hybridcast.explain.explanation import TITLE, Explanation, Figures
from hybridcast.explain.figures import answer_figure
from hybridcast.inference.attention_hooks import Part, attention_layers, mean_weights
from hybridcast.inference.sample_inputs import SampleInputs
from hybridcast.io.collection import Collection
from hybridcast.io.texts import text_collection
from hybridcast.layers.embeddings import patch_grid
from hybridcast.models.text import START
from hybridcast.report.style import short
from hybridcast.tasks.base import without_tf32
from hybridcast.tasks.samples import SampleTask

SHUFFLED_IMAGES = 256
MOST_BARS, MOST_PRINTED = 20, 5
FALL = "fall in the log-probability of the model's answer"


@dataclass(frozen=True)
class SampleExplanation(Explanation):
    """The explanation of the model's `answer` for one text or (band, y, x) `image`."""

    name: str
    answer: str
    attention: xr.Dataset
    importance: xr.DataArray
    image: np.ndarray | None

    def datasets(self) -> dict[str, xr.Dataset]:
        title = f"{TITLE} by hybridcast {version('hybridcast')}"
        groups = {"importance": self.importance.to_dataset(name="importance"), "attention": self.attention}
        return {
            key: each.assign_attrs(title=title, sample=self.name, answer=self.answer) for key, each in groups.items()
        }

    def figures(self) -> Figures:
        figures: Figures = {"importance": partial(answer_figure, self._ranked[:MOST_BARS])}
        draw = words_figure if self.image is None else partial(patches_figure, image=self.image)
        return figures | {f"attention_{name}": partial(draw, weights) for name, weights in self.attention.items()}

    @property
    def footnote(self) -> str:
        return f"{short(self.name, 50)} → {short(self.answer, 50)}"

    def show(self) -> None:
        screen, top = console(), self._ranked[:MOST_PRINTED]
        screen.print(f"Explained: {self.name}\nThe model's answer: {self.answer}")
        screen.print(f"\nThe {top.attrs['long_name']}:", style="bold")
        for part, fall in zip(top["part"].to_numpy(), top.to_numpy(), strict=True):
            screen.print(f"  {fall:z6.2f}  {part}")
        hint = ", and at=TEXT a text of your own" if self.image is None else ""
        screen.print(f"\nat=N chooses another sample, counted from 0{hint}. Attention alone is no attribution.")

    @property
    def _ranked(self) -> xr.DataArray:
        return self.importance[np.argsort(-self.importance.to_numpy(), kind="stable")]


def _answered(task: SampleTask, samples: Collection, answers: list[str]) -> Examples:
    """Return the samples as a batch on the task's device, labelled with these answers."""
    batch = task.examples(replace(samples, table=samples.table.assign(label=answers)))
    return Examples._make(part.to(task.device) for part in batch)


@torch.no_grad()
@without_tf32()
def explain_sample(inputs: SampleInputs, at: Any, shuffled: int | None) -> SampleExplanation:
    """Explain the sample or text `at`. The importance of bands comes from so many `shuffled` images."""
    task = inputs.task
    samples, position = inputs.explained_samples(at)
    one = samples[[position]]
    answer = task.answers(one)[0]
    batch, layers = _answered(task, one, [answer]), attention_layers(task.network)
    means = mean_weights(layers, lambda: task.log_probability(batch), dict.fromkeys(layers, slice(None)))
    weights = {part: values[0] for part, values in means.items()}
    if samples.pixels is None:
        attention, importance = _by_word(task, batch, weights), _word_importance(task, batch, answer)
        return SampleExplanation(one.names[0], answer, attention, importance, None)
    some = samples[np.random.default_rng(0).permutation(len(samples))[: shuffled or SHUFFLED_IMAGES]]
    attention = _by_patch(task.network, batch.inputs, weights)
    return SampleExplanation(one.names[0], answer, attention, _band_importance(task, some), one.images()[0])


def _by_word(task: SampleTask, batch: Examples, weights: dict[Part, np.ndarray]) -> xr.Dataset:
    """Pool tokens into words: a word attends as its tokens do on average, and gets the sum of what they get.

    A decoder's query is named for the word that it writes, and its key for the word that it was given.
    """
    source = ("source", *task.tokenizer.words(batch.inputs[0].tolist()))
    variables = {}
    for part, values in weights.items():
        query = key = source
        if part.stack != "encoder":
            written = batch.answers[0].tolist()
            query = ("output", *task.tokenizer.words(written))
            key = source if part.cross else ("output", *task.tokenizer.words([START, *written[:-1]]))
        merged = query[2] / query[2].sum(axis=1, keepdims=True) @ values @ key[2].T
        coordinates = {f"{query[0]}_query": query[1], f"{key[0]}_key": key[1]}
        variables[part.name] = xr.DataArray(
            merged.astype(np.float32),
            {f"{dimension}_word": (dimension, words) for dimension, words in coordinates.items()},
            ("layer", "head", *coordinates),
            attrs={"long_name": part.title},
        )
    return xr.Dataset(variables)


def _word_importance(task: SampleTask, batch: Examples, answer: str) -> xr.DataArray:
    """Measure each word by leaving it out of the text."""
    words = task.tokenizer.words(batch.inputs[0].tolist())[0][:-1]
    texts = [" ".join(words[:place] + words[place + 1 :]) for place in range(len(words) + 1)]
    chances = task.log_probability(_answered(task, text_collection(texts), [answer] * len(texts))).cpu().numpy()
    attributes = {"long_name": f"{FALL}, with the word left out"}
    return xr.DataArray(chances[-1] - chances[:-1], {"part": ("position", words)}, "position", attrs=attributes)


def _by_patch(network: Any, image: Tensor, weights: dict[Part, np.ndarray]) -> xr.Dataset:
    """Return the attention to each patch from what the head reads: the CLS token, or the mean of the patches."""
    variables = {}
    for part, values in weights.items():
        if part.stack == "encoder":
            extra = getattr(network, "extra_tokens", 0)
            queries = values[:, :, :1] if getattr(network, "readout", None) == "cls" else values[:, :, extra:]
            grid = patch_grid((image.shape[2], image.shape[3]), network.embedding.patch)
            by_patch = queries.mean(axis=2)[..., extra:].reshape(*values.shape[:2], *grid)
            variables[part.name] = xr.DataArray(
                by_patch, dims=("layer", "head", "y", "x"), attrs={"long_name": part.title}
            )
    return xr.Dataset(variables)


def _band_importance(task: SampleTask, samples: Collection) -> xr.DataArray:
    """Measure each band by giving every image that band of another. With a single image the result is NaN."""
    batch, falls = _answered(task, samples, task.answers(samples)), []

    def chance(inputs: Tensor) -> float:
        pieces = zip(inputs.split(64), batch.answers.split(64), strict=True)
        return float(torch.cat([task.log_probability(Examples(*piece)) for piece in pieces]).mean())

    whole, bands = chance(batch.inputs), ["grey"] if batch.inputs.shape[1] == 1 else ["red", "green", "blue"]
    for band in range(len(bands)):
        mixed = batch.inputs.clone()
        mixed[:, band] = batch.inputs[:, band].roll(1, 0)
        falls.append(whole - chance(mixed) if len(samples) > 1 else np.nan)
    attributes = {"long_name": f"{FALL}, with the band shuffled among {len(samples)} images"}
    return xr.DataArray(falls, {"part": ("band", bands)}, "band", attrs=attributes)
