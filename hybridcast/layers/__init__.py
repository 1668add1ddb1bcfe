"""The transformer's parts. They import torch and einops only, so they can be lifted into other code."""
