"""The stages of inference, which `ray_micro.model.inference.InferencePipeline` calls in order."""
