# Textures described by 47 words (Cimpoi and others 2014), in thirds to train, validate and test on.
name: dtd
