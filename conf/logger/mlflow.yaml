# Lightning's MLFlowLogger; any other of its arguments takes a plus. It needs hybridcast[mlflow].
kind: mlflow
tracking_uri: null  # null is $MLFLOW_TRACKING_URI, or else mlflow.db in the folder where the run was first started
experiment_name: hybridcast
run_name: null  # null is the folder's
