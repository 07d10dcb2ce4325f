name: decoder
