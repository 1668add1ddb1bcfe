app_name: hybridcast export
header: ""
footer: ""
template: |
  hybridcast export checkpoint=RUN output=FILE

  Writes a trained model to a file that runs without hybridcast. That file takes values in the units of your data, and
  returns the values of predict. The scaling, the bounds and one step of a rollout are inside it.

    checkpoint=RUN           a run's folder, or its model.ckpt
    output=FILE              ends in .pt2, which torch runs, or in .onnx, which onnxruntime runs

  FILE.json is written too, and describes the inputs and outputs. The command first checks the file against the model.
  Writing ONNX needs an extra: pip install 'hybridcast[onnx]'
  A model that uses code of your own needs trust_checkpoint=true.
