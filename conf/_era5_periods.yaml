# @package data.split
train: [1980, 2021]
val: [2022, 2022]
test: [2023, 2024]
