_target_: lab.model.wiring.EmbeddingSkip
