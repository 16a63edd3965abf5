"""Time every public stage on untuned inputs, against its best peer or else against the machine's floor."""
