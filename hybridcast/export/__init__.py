"""Writing a trained model as a torch.export program or as ONNX, which run without hybridcast."""
