# @package _global_
# The default ViT on two surface fields over western Europe.
defaults:
  - /_era5_periods@data.split
  - override /model: vit
  - override /data: era5
