"""What a byte and a flop cost, and how the cost of a byte follows its bits."""
