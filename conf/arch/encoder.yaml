name: encoder
