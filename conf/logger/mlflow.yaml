# The curves and scores also go to MLflow. It needs `pip install 'hybridcast[mlflow]'`.
kind: mlflow
#: The MLflow server or database. `null` is `$MLFLOW_TRACKING_URI`, or else `mlflow.db` in the folder where the run was
#: first started.
tracking_uri: null
#: The MLflow experiment.
experiment_name: hybridcast
#: The name of the run. `null` is the name of its folder.
run_name: null
