"""What the two training examples share: an image encoder and a resumable loop."""
