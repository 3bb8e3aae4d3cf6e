"""What follow-up alone says of the cure fraction, whatever the model."""
