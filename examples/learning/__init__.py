"""What the training examples share: their flags, an image encoder and a resumable loop."""
