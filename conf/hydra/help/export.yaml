app_name: hybridcast export
header: ""
footer: ""
template: |
  hybridcast export checkpoint=C output=F [key=value ...]

  Writes a trained model to a file that runs without hybridcast. Values go in in the files' units, and those of predict
  come out: the scaling, the bounds and one step of a rollout are inside. F.json, beside the file, describes its inputs
  and outputs. The file is checked against the model on an example before it is written.

    checkpoint=C        a run's model.ckpt, or its folder
    output=F            ends in .pt2, which torch runs, or in .onnx, which onnxruntime runs.
                        Writing ONNX needs: pip install 'hybridcast[onnx]'
    trust_checkpoint=true   for a model that uses your own code
