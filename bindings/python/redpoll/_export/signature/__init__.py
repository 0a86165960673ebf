"""What a module takes and gives: example inputs, dynamic axes, outputs, the loss and its targets."""
