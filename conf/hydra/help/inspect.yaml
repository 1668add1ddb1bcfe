app_name: hybridcast inspect
header: ""
footer: ""
template: |
  hybridcast inspect [data=D] [data.path=P] [key=value ...]

  Says what the files hold and what is wrong with them, and prints a train command that suits them. It trains nothing.

    data.path=P         a file, folder, glob, list or URL
    data.forecasts=G    an archive of forecasts; one in P is recognised, unless data.forecasts=null
    data=D              a preset, such as grid, series or table; by default the one that suits P
    data.KEY=VALUE      as for train: data.targets, data.history, data.region, data.split.test...
