app_name: hybridcast plot
header: ""
footer: ""
template: |
  hybridcast plot checkpoint=RUN [data.path=FILES] [output=FILE] [key=value ...]
  hybridcast plot forecast=FILE [data.path=FILES] [output=FILE] [key=value ...]

  Draws forecasts as maps or as time series. Where the truth is known, it is drawn too, with the error.

    checkpoint=RUN           a run's folder, or its model.ckpt. It forecasts from data.path, or else in its test period
    forecast=FILE            a file that predict wrote. data.path then gives the truth
    output=FILE              ends in .png, .pdf or .svg or, to animate maps, in .gif

  What to draw:

    'variables=[msl,t2m]'    the variables. By default it is the first
    starts=2024-01-21        the forecasts that start in this day, month or year. It may be '[first,last]', last or all
    'leads=[24h,3d]'         the lead times, as lengths of time or numbers of steps, or all
    'sites=[alder,birch]'    the sites. By default they are the first four
    units.t2m=degF           the unit to draw a variable in
    anomaly=true             draw departures from the climatology

  For maps:

    'at=[52.5,13.4]'         draw the time series at this latitude and longitude
    'members=[0,1]'          draw these members of an ensemble, as well as its mean
    contours=msl             draw contour lines of another variable. true draws a map's own, and false draws none
    trajectory=ssp126        draw this run of a climate model
    'data.region.latitude=[30,70]' 'data.region.longitude=[-60,30]'   draw a part of the map

  Other data.* keys say how to read the files, such as data.source, data.names or data.step.
  A model that uses code of your own needs trust_checkpoint=true.
