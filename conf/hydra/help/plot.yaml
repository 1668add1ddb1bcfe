app_name: hybridcast plot
header: ""
footer: ""
template: |
  hybridcast plot checkpoint=C [data.path=P] [output=F] [key=value ...]
  hybridcast plot forecast=FILE [data.path=P] [output=F] [key=value ...]

  Draws forecasts as maps, plumes or hydrographs, beside the truth and the error where the truth is known.

    checkpoint=C        a run's model.ckpt, or its folder. It forecasts from P, or else in its test period
    forecast=FILE       a file that predict wrote. P is then its truth
    output=F            ends in .png, .pdf or .svg or, to animate maps, .gif
    variables=[A,B]     by default the first
    starts=DATE         one forecast; or those within '[first,last]', a month or a year; or last; or all
    leads=[24h,3d]      lengths of time, or numbers of steps, or all
    sites=[A,B]         by default the first four
    trajectory=LABEL    one of several runs of maps, such as ssp126 or ssp585/r2i1p1f1
    at=[LAT,LON]        a time series at one cell of a map
    members=[0,1]       maps of these members, beside the ensemble's mean
    contours=B          lines of another variable over the map; or true for its own, or false
    anomaly=true        departures from the climatology
    units.A=U           another unit than the everyday one, such as hPa, degC or mm
    data.region.latitude=[S,N] data.region.longitude=[W,E]   a part of the map
    data.KEY=VALUE      how to read P: data.source, data.names.A=B, data.step...
    trust_checkpoint=true   for a model that uses your own code
