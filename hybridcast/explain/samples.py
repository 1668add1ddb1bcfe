"""Attention on one sample, by patch or by word, and what the model's answer rests on."""

from dataclasses import replace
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
from hybridcast.inference.hooks import AttentionGroup, attention_layers, mean_weights
from hybridcast.inference.sample_inputs import SampleInputs
from hybridcast.io.collection import Collection
from hybridcast.io.texts import text_collection
from hybridcast.layers.embeddings import patch_grid
from hybridcast.models.text import START
from hybridcast.report.style import short
from hybridcast.tasks.base import without_tf32
from hybridcast.tasks.samples import SampleTask

SHUFFLED_IMAGES = 256
MAX_BARS, MAX_PRINTED = 20, 5
FALL = "fall in the log-probability of the model's answer"


def _answered(task: SampleTask, samples: Collection, answers: list[str]) -> Examples:
    """Return the samples as a batch on the task's device, labelled with these answers."""
    batch = task.examples(replace(samples, table=samples.table.assign(label=answers)))
    return Examples._make(tensor.to(task.device) for tensor in batch)


@torch.no_grad()
@without_tf32()
def explain_sample(inputs: SampleInputs, at: Any, shuffled: int | None) -> Explanation:
    """Explain the sample or text `at`. The importance of bands comes from so many `shuffled` images."""
    task = inputs.task
    samples, position = inputs.explained_samples(at)
    one = samples[[position]]
    name, answer = one.names[0], task.answers(one)[0]
    batch, layers = _answered(task, one, [answer]), attention_layers(task.network)
    means = mean_weights(layers, lambda: task.log_probability(batch), dict.fromkeys(layers, slice(None)))
    weights = {group: values[0] for group, values in means.items()}
    if samples.pixels is None:
        attention, importance = _by_word(task, batch, weights), _word_importance(task, batch, answer)
        figures: Figures = {f"attention_{key}": partial(words_figure, each) for key, each in attention.items()}
        hint = ", and at=TEXT a text of your own"
    else:
        hint = ""
        some = samples[np.random.default_rng(0).permutation(len(samples))[: shuffled or SHUFFLED_IMAGES]]
        attention, importance = _by_patch(task.network, batch.inputs, weights), _band_importance(task, some)
        image = one.images()[0]
        figures = {f"attention_{key}": partial(patches_figure, each, image) for key, each in attention.items()}
    ranked = importance[np.argsort(-importance.to_numpy(), kind="stable")]

    def show() -> None:
        screen = console()
        screen.print(f"Explained: {name}\nThe model's answer: {answer}")
        screen.print(f"\nThe {ranked.attrs['long_name']}:", style="bold")
        for fall in ranked[:MAX_PRINTED]:
            screen.print(f"  {fall.item():z6.2f}  {fall['part'].item()}")
        screen.print(f"\nat=N chooses another sample, counted from 0{hint}. Attention alone is no attribution.")

    attributes = {"title": f"{TITLE} by hybridcast {version('hybridcast')}", "sample": name, "answer": answer}
    datasets = {"importance": importance.to_dataset(name="importance"), "attention": attention}
    datasets = {key: each.assign_attrs(attributes) for key, each in datasets.items()}
    figures = {"importance": partial(answer_figure, ranked[:MAX_BARS]), **figures}
    return Explanation(datasets, {}, figures, f"{short(name, 50)} → {short(answer, 50)}", show)


def _by_word(task: SampleTask, batch: Examples, weights: dict[AttentionGroup, np.ndarray]) -> xr.Dataset:
    """Pool tokens into words: a word attends as its tokens do on average, and gets the sum of what they get.

    A decoder's query is named for the word that it writes, and its key for the word that it was given.
    """
    source, written = batch.inputs[0].tolist(), batch.answers[0].tolist()
    dataset = xr.Dataset()
    for group, values in weights.items():
        query, query_tokens = ("source", source) if group.stack == "encoder" else ("output", written)
        key, key_tokens = ("source", source) if group.source == "encoder" else ("output", [START, *written[:-1]])
        query_words, in_query = task.tokenizer.words(query_tokens)
        key_words, in_key = task.tokenizer.words(key_tokens)
        pooled = (in_query / in_query.sum(axis=1, keepdims=True) @ values @ in_key.T).astype(np.float32)
        words = {f"{query}_query": query_words, f"{key}_key": key_words}
        coords = {f"{dim}_word": (dim, each) for dim, each in words.items()}
        dataset[group.name] = xr.DataArray(pooled, coords, ("layer", "head", *words), attrs={"long_name": group.title})
    return dataset


def _word_importance(task: SampleTask, batch: Examples, answer: str) -> xr.DataArray:
    """Measure each word by leaving it out of the text."""
    words = task.tokenizer.words(batch.inputs[0].tolist())[0][:-1]
    texts = [" ".join(words[:place] + words[place + 1 :]) for place in range(len(words) + 1)]
    chances = task.log_probability(_answered(task, text_collection(texts), [answer] * len(texts))).cpu().numpy()
    attributes = {"long_name": f"{FALL}, with the word left out"}
    return xr.DataArray(chances[-1] - chances[:-1], {"part": ("position", words)}, "position", attrs=attributes)


def _by_patch(network: Any, image: Tensor, weights: dict[AttentionGroup, np.ndarray]) -> xr.Dataset:
    """Return the attention to each patch from what the head reads: the CLS token, or the mean of the patches."""
    variables = {}
    for group, values in weights.items():
        if group.stack == "encoder":
            extra = getattr(network, "extra_tokens", 0)
            queries = values[:, :, :1] if getattr(network, "readout", None) == "cls" else values[:, :, extra:]
            grid = patch_grid((image.shape[2], image.shape[3]), network.embedding.patch)
            by_patch = queries.mean(axis=2)[..., extra:].reshape(*values.shape[:2], *grid)
            variables[group.name] = ("layer", "head", "y", "x"), by_patch, {"long_name": group.title}
    return xr.Dataset(variables)


def _band_importance(task: SampleTask, samples: Collection) -> xr.DataArray:
    """Measure each band by giving every image that band of another. With a single image the result is NaN."""
    batch = _answered(task, samples, task.answers(samples))

    def log_probability(inputs: Tensor) -> float:
        pieces = zip(inputs.split(64), batch.answers.split(64), strict=True)
        return float(torch.cat([task.log_probability(Examples(*piece)) for piece in pieces]).mean())

    bands = ["grey"] if batch.inputs.shape[1] == 1 else ["red", "green", "blue"]
    unshuffled, falls = log_probability(batch.inputs), []
    for band in range(len(bands)):
        mixed = batch.inputs.clone()
        mixed[:, band] = batch.inputs[:, band].roll(1, 0)
        falls.append(unshuffled - log_probability(mixed) if len(samples) > 1 else np.nan)
    attributes = {"long_name": f"{FALL}, with the band shuffled among {len(samples)} images"}
    return xr.DataArray(falls, {"part": ("band", bands)}, "band", attrs=attributes)
