_target_: pytorch_lightning.callbacks.EarlyStopping
monitor: val_loss
