"""Short classes that wire a learner to the training loop."""
