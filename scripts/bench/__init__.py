"""Speed beside peers, as ratios within one run. docs/speed.md has the figures.

python -m scripts.bench [start] [blocks] [path] [loader] [sites] [table] [trees] [neuralhydrology] [neuralforecast]
    [windows] [quarter_degree] [fsdp] [export]

With no part named, all run. Real files are sought under $HYBRIDCAST_DATA, or in data/. Without ERA5 the simulated demo
stands in, and a peer whose files are missing is left out. Run nothing else meanwhile.

The parts memory, upscaling and scaling, which docs/large-data.md describes, run only when they are named.
"""
