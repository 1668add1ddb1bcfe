app_name: hybridcast inspect
header: ""
footer: ""
template: |
  hybridcast inspect data.path=FILES [key=value ...]

  Says what your files hold and what is wrong with them, and prints a train command that suits them. It trains nothing.

    data.path=FILES          a file, folder, glob, list or URL
    data=PRESET              how to read them: series, grid, table or another preset. By default the files decide
    data.forecasts=FILES     an archive of a weather model's forecasts. An archive in data.path is found without this
                             key, unless you give data.forecasts=null

  It also takes every key of train, such as data.targets, data.history or data.split.test, and shows their effect.
