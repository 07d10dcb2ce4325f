name: encoder_decoder
